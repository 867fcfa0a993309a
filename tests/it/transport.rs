//! Servers that misbehave below HTTP: they stop reading an upload, or speak TLS in a way that polld does not.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::channel;

use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned, crypto};

use crate::harness::*;

/// More than the buffers of a loopback connection hold.
const UPLOAD_BYTES: u64 = 24 << 20;

/// Calls `handle` with each connection in turn, and its number. Gives the address.
fn listen(mut handle: impl FnMut(TcpStream, usize) -> io::Result<()> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for (number, connection) in listener.incoming().enumerate() {
            handle(connection.unwrap(), number).ok();
        }
    });
    address
}

/// Reads a request's head, and this much of its body.
fn read_request(connection: impl Read, body_bytes: u64) -> io::Result<()> {
    let mut reader = BufReader::new(connection);
    while reader.read_line(&mut String::new())? > "\r\n".len() {}
    io::copy(&mut reader.take(body_bytes), &mut io::sink()).map(drop)
}

fn answer(mut connection: &TcpStream, code: u16) -> io::Result<()> {
    connection.write_all(format!("HTTP/1.1 {code} X\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").as_bytes())
}

fn uploading(polld: &Api, upstream: &Mock, address: &str) -> Value {
    let file = polld.send("POST", "/v1/files", vec![0; UPLOAD_BYTES as usize]).expect(201).id();
    let submit = json!({"url": format!("http://{address}/"), "file": "input"});
    let fields = json!({"files": {"input": file}, "submit": submit, "retry": {"base_delay_seconds": 0.1}});
    polling(upstream.on("/job", [done()])).with(fields)
}

#[test]
fn an_upload_that_did_not_go_out_whole_is_sent_again() {
    let (polld, upstream) = (polld(), Mock::start());
    let mut left_open = Vec::new();
    let address = listen(move |connection, number| {
        read_request(&connection, if number < 3 { 1000 } else { UPLOAD_BYTES })?;
        match number {
            0 => return Ok(()),
            1 => answer(&connection, 408)?,
            2 => {}
            _ => answer(&connection, 200)?,
        }
        left_open.push(connection);
        Ok(())
    });
    let job = uploading(&polld, &upstream, &address).with(json!({"submit": {"timeout": 3}}));
    let history = polld.history(&polld.run_to("succeeded", &job).id());
    assert!(history[..3].iter().all(|step| step["reason"].text().contains("did not go out whole")), "{history:?}");
}

#[test]
fn an_upload_that_went_out_whole_and_got_no_answer_is_in_doubt() {
    let (polld, upstream) = (polld(), Mock::start());
    let address = listen(|connection, _| read_request(&connection, UPLOAD_BYTES));
    polld.run_to("submit_unknown", &uploading(&polld, &upstream, &address));
}

#[test]
fn an_early_refusal_of_an_upload_is_that_refusal() {
    let (polld, upstream) = (polld(), Mock::start());
    let address = listen(|connection, _| read_request(&connection, 2 << 20).and_then(|()| answer(&connection, 413)));
    let job = uploading(&polld, &upstream, &address).with(json!({"retry": {"max_retries": 0}}));
    polld.assert_all_end(&polld.add_all(vec![job; 20]), "http_error");
}

#[test]
fn an_early_refusal_of_a_large_body_is_that_refusal_in_its_words() {
    let (polld, upstream) = (polld(), Mock::start());
    let address = listen(|mut connection, _| {
        read_request(&connection, 1 << 20)?;
        connection.write_all(b"HTTP/1.1 413 X\r\ncontent-length: 12\r\nconnection: close\r\n\r\nfar too long")
    });
    let submit = json!({"url": format!("http://{address}/"), "text": "x".repeat(8 << 20)});
    let job = polling(upstream.at("/job")).with(json!({"submit": submit, "retry": {"max_retries": 0}}));
    for _ in 0..4 {
        let ended = polld.run_to("http_error", &job);
        assert!(ended["error"]["message"].text().contains("far too long"), "{ended}");
    }
}

#[test]
fn an_upload_goes_through_the_proxy_with_its_password() {
    let (proxy, upstream) = (Mock::start(), Mock::refusing());
    proxy.on("*", [done()]);
    let polld = Site::sqlite().start_with(&["--proxy", &proxy.url.replace("//", "//me:pw@")]);
    let submit = json!({"url": upstream.at("/start"), "text": "x".repeat(1 << 20)});
    polld.run_to("succeeded", &polling(upstream.at("/job")).with(json!({"submit": submit})));
    let sent = proxy.first("/start");
    assert_eq!((sent.header("proxy-authorization"), sent.body.len()), (Some("Basic bWU6cHc="), 1 << 20));
    assert_eq!(sent.header("host"), upstream.url.strip_prefix("http://"));
    assert!(sent.header("user-agent").unwrap().starts_with("polld/"));
}

#[test]
fn an_upload_may_stall_for_longer_than_the_http_client_would_allow() {
    let (polld, upstream) = (polld(), Mock::start());
    let (resumed, resumption) = channel();
    let address = listen(move |connection, _| {
        sleep(33.0);
        resumed.send(()).ok();
        read_request(&connection, UPLOAD_BYTES).and_then(|()| answer(&connection, 200))
    });
    let patient = json!({"submit": {"timeout": 300}, "retry": {"max_retries": 0}});
    let id = polld.add(&uploading(&polld, &upstream, &address).with(patient));
    resumption.recv().unwrap();
    polld.assert_ends(&id, "succeeded");
}

struct Tls {
    authority: Authority,
    polld: Node,
}

impl Tls {
    fn start() -> Tls {
        let authority = Authority::certifying("127.0.0.1");
        Tls { polld: Site::sqlite().start_with(&["--ca-file", authority.root_file()]), authority }
    }

    fn config(&self, needs_client_certificate: bool) -> ServerConfig {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let certificate = self.authority.certificate.der().clone();
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone()).unwrap();
        let verifier = match needs_client_certificate {
            true => WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap(),
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let key = PrivateKeyDer::Pkcs8(self.authority.key.serialize_der().into());
        builder.with_client_cert_verifier(verifier).with_single_cert(vec![certificate], key).unwrap()
    }
}

/// Gives the URL of a server that sends these bytes, and then closes its socket without TLS's `close_notify`.
fn serve_tls(config: ServerConfig, reply: impl Into<Vec<u8>>) -> String {
    let (config, reply) = (Arc::new(config), reply.into());
    let address = listen(move |connection, _| {
        let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), connection);
        read_request(&mut stream, 0).and_then(|()| stream.write_all(&reply)).ok();
        stream.sock.shutdown(std::net::Shutdown::Write)?;
        io::copy(&mut stream.sock, &mut io::sink()).map(drop)
    });
    format!("https://{address}/")
}

fn once(job: Value) -> Value {
    job.with(json!({"retry": {"max_retries": 0}}))
}

#[test]
fn a_server_that_needs_a_client_certificate_or_http2_is_told_of_in_those_words() {
    let tls = Tls::start();
    let mut only_http2 = tls.config(false);
    only_http2.alpn_protocols = vec![b"h2".to_vec()];
    for (config, words) in [(tls.config(true), "needs a client certificate"), (only_http2, "needs HTTP/2")] {
        let job = tls.polld.run_to("retries_exhausted", &once(job(json!({"submit": {"url": serve_tls(config, "")}}))));
        assert!(job["error"]["message"].text().contains(words), "{job}");
    }
    let settings_frame = b"\0\0\0\x04\0\0\0\0\0";
    let job = tls.polld.run_to("retries_exhausted", &once(polling(serve_tls(tls.config(false), settings_frame))));
    assert!(job["error"]["message"].text().contains("needs HTTP/2"), "{job}");
}

#[test]
fn a_body_that_ends_without_close_notify_counts_only_if_it_shows_that_it_is_whole() {
    let (tls, upstream) = (Tls::start(), Mock::start());
    let serving = |headers: &str, body: &[u8]| {
        serve_tls(tls.config(false), [format!("HTTP/1.0 200 OK\r\n{headers}\r\n").as_bytes(), body].concat())
    };
    let whole = br#"{"status": "done", "access_token": "good"}"#;
    for (headers, body, expected) in [
        ("", &whole[..], "succeeded"),
        ("content-encoding: gzip\r\n", &gzip(whole), "succeeded"),
        ("", &whole[..18], "retries_exhausted"),
        ("", b"", "retries_exhausted"),
        ("content-length: 900\r\n", whole, "retries_exhausted"),
    ] {
        tls.polld.run_to(expected, &once(polling(serving(headers, body))));
    }

    for (body, expected) in [(&whole[..], "succeeded"), (b"a,b\n1,2\n", "fetch_failed")] {
        let fetch = json!({"fetch": [{"name": "file", "request": {"url": serving("", body)}}]});
        tls.polld.run_to(expected, &once(polling(upstream.on("/job", [done()])).with(fetch)));
    }

    let oauth2 = json!({"token_url": serving("", whole), "client_id": "me", "client_secret": "hush"});
    tls.polld.set_credential("vendor", json!({"origins": [upstream.url], "oauth2": oauth2}));
    tls.polld.run_to("succeeded", &polling(upstream.on("/job", [done()])).with(json!({"credential": "vendor"})));
}
