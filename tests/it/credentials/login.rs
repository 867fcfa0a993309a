//! Credentials that sign in with a call of the API's own.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::harness::*;

const PASSWORD: &str = "open {{ sesame }}";

/// A server on which each sign-in ends the session before it.
struct Server {
    mock: Mock,
    /// The number of the one session that it takes.
    session: Arc<AtomicUsize>,
}

impl Server {
    /// Each job is done at its `polls`th request.
    fn start(polls: usize) -> Server {
        let (mock, session) = (Mock::start(), Arc::new(AtomicUsize::new(0)));
        let (opened, live) = (session.clone(), session.clone());
        mock.answer("POST /signin", move |request, _| match request.json()["password"].text() {
            PASSWORD => Reply::json(json!({"session": {"id": opened.fetch_add(1, SeqCst) + 1}})),
            other => Reply::json(json!({"error": {"message": format!("{other} is not the password")}})).code(401),
        });
        mock.answer("/job/*", move |request, earlier| {
            match request.header("x-session") == Some(&format!("Session {}", live.load(SeqCst))) {
                false => code(401),
                true if earlier + 1 < polls => running(),
                true => done(),
            }
        });
        Server { mock, session }
    }

    fn credential(&self, password: &str) -> Value {
        let request = json!({"url": self.mock.at("/signin"), "json": {"password": password}});
        let login = json!({"request": request, "token": "body.session.id", "header": "X-Session", "value": "Session {{ token }}"});
        json!({"origins": [self.mock.url], "login": login})
    }

    fn job(&self, number: usize) -> Value {
        polling(self.mock.at(&format!("/job/{number}"))).with(json!({"credential": "bi"}))
    }

    fn sign_ins(&self) -> usize {
        self.mock.count("/signin")
    }
}

fn nodes_on(site: &Site) -> Vec<Node> {
    (0..if site.database().is_some() { 2 } else { 1 }).map(|_| site.start()).collect()
}

/// Ten jobs on each node, numbered from `first`.
fn run_on_each(nodes: &[Node], server: &Server, first: usize, expected: &str) -> Vec<String> {
    let add = |(index, node): (usize, &Node)| node.add_all((0..10).map(|n| server.job(first + 10 * index + n)));
    let ids: Vec<_> = nodes.iter().enumerate().flat_map(add).collect();
    nodes[0].assert_all_end(&ids, expected);
    ids
}

on_both_databases!(all_jobs_and_nodes_share_one_session, a_wrong_password_is_sent_three_times_in_all);

fn all_jobs_and_nodes_share_one_session(site: &Site) {
    let (nodes, server) = (nodes_on(site), Server::start(3));
    nodes[0].set_credential("bi", server.credential(PASSWORD));
    run_on_each(&nodes, &server, 0, "succeeded");
    assert_eq!(server.sign_ins(), 1);

    server.session.fetch_add(1, SeqCst);
    run_on_each(&nodes, &server, 100, "succeeded");
    assert_eq!(server.sign_ins(), 2, "a session that has ended is renewed once");

    nodes.into_iter().for_each(|node| drop(node.stop()));
    let nodes = nodes_on(site);
    nodes[0].set_credential("bi", server.credential(PASSWORD));
    run_on_each(&nodes, &server, 200, "succeeded");
    assert_eq!(server.sign_ins(), 2, "it outlasts a restart, and being stored again");
    let shown = nodes[0].get("/v1/credentials/bi").ok();
    assert_eq!(shown["login"], json!({"method": "POST", "url": server.mock.at("/signin"), "header": "x-session"}));
}

fn a_wrong_password_is_sent_three_times_in_all(site: &Site) {
    let (nodes, server) = (nodes_on(site), Server::start(1));
    nodes[0].set_credential("bi", server.credential("hunter2!"));
    let ids = run_on_each(&nodes, &server, 0, "credential_error");
    let message = nodes[0].job(&ids[0])["error"]["message"].clone();
    assert!(message.text().contains("*** is not the password"), "{message}");
    for log in nodes.into_iter().map(Node::stop) {
        assert!(!log.contains("hunter2"), "{log}");
    }

    let nodes = nodes_on(site);
    nodes[0].set_credential("bi", server.credential("hunter2!"));
    run_on_each(&nodes, &server, 100, "credential_error");
    assert_eq!([server.sign_ins(), server.mock.count("/job/*")], [3, 0]);

    nodes[0].set_credential("bi", server.credential(PASSWORD));
    nodes[0].act(&ids[0], "resume").ok();
    nodes[0].assert_ends(&ids[0], "succeeded");
}

#[test]
fn a_session_is_renewed_before_its_lifetime_ends() {
    let (polld, server) = (polld(), Server::start(usize::MAX));
    polld.set_credential("bi", server.credential(PASSWORD).with(json!({"login": {"lifetime": 2}})));
    let id = polld.add(&server.job(0));
    let sign_ins = server.mock.wait_for("/signin", 3);
    assert_apart(sign_ins[0].at, sign_ins[2].at, 1.5);
    assert_eq!(polld.job(&id)["state"], "polling");
}

#[test]
fn a_sign_in_that_is_out_or_refuses_once_ends_no_job() {
    let (polld, upstream) = (polld(), Mock::start());
    let granted = code(204).header("set-cookie", "sid=7; HttpOnly");
    let url = upstream.on("/signin", [code(503), code(429), code(401), granted]);
    let request = json!({"url": url, "form": {"user": "a&b"}, "query": {"v": 2}});
    let login = json!({"request": request, "token": "headers['set-cookie'] | split(';') | first", "header": "Cookie"});
    polld.set_credential("bi", json!({"origins": [upstream.url], "login": login}));
    let fields = json!({"credential": "bi", "retry": {"base_delay_seconds": 0.2}});
    polld.run_to("succeeded", &polling(upstream.on("/job", [done()])).with(fields));
    let sign_in = upstream.first("/signin");
    assert_eq!((sign_in.form(), sign_in.query["v"].text()), (json!({"user": "a&b"}), "2"));
    assert_eq!(upstream.first("/job").header("cookie"), Some("sid=7"));
}

#[test]
fn a_node_that_is_killed_while_it_signs_in_leaves_no_lock_for_good() {
    let (site, upstream) = (Site::sqlite(), Mock::start());
    let url = upstream.on("/signin", [Reply::hang(), Reply::text("bare")]);
    let polld = site.start();
    polld.set_credential("bi", json!({"origins": [upstream.url], "login": {"request": {"url": url}, "token": "text"}}));
    let id = polld.add(&polling(upstream.on("/job", [done()])).with(json!({"credential": "bi"})));
    upstream.first("/signin");
    polld.kill();
    site.start().assert_ends(&id, "succeeded");
    assert_eq!(upstream.first("/job").header("authorization"), Some("Bearer bare"));
}

/// The claims of a JWT that this secret must have signed.
fn claims_of(jwt: &str, secret: &str) -> Value {
    let (signed, signature) = jwt.rsplit_once('.').unwrap();
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    hmac::verify(&key, signed.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).unwrap()).expect("the signature holds");
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(signed.split_once('.').unwrap().1).unwrap()).unwrap()
}

#[test]
fn each_sign_in_bears_a_fresh_jwt_where_the_request_says() {
    let (polld, upstream) = (polld(), Mock::start());
    let url = upstream.on("POST /signin", [Reply::json(json!({"token": "session"})).code(201)]);
    let jwt = json!({"algorithm": "HS256", "secret": "hush-hush", "claims": {"iss": "app"}});
    let credential =
        json!({"origins": [upstream.url], "jwt": jwt, "login": {"request": {"url": url}, "token": "body.token"}});
    let job = polling(upstream.on("/job", [code(401), done()])).with(json!({"credential": "app"}));
    polld.set_credential("app", credential.clone());
    polld.run_to("succeeded", &job);
    polld.set_credential("app", credential.with(json!({"login": {"request": {"json": {"jwt": "{{ jwt }}"}}}})));
    polld.run_to("succeeded", &job);

    let sign_ins = upstream.seen("/signin");
    let borne = |n: usize| claims_of(&sign_ins[n].header("authorization").unwrap()["Bearer ".len()..], "hush-hush");
    let (first, second, third) = (borne(0), borne(1), claims_of(sign_ins[2].json()["jwt"].text(), "hush-hush"));
    assert_has(&first, json!({"iss": "app", "exp": first["iat"].number() + 300.0}));
    assert!(first["jti"] != second["jti"] && second["jti"] != third["jti"]);
    assert_eq!([sign_ins[0].header("content-length"), sign_ins[2].header("authorization")], [Some("0"), None]);
    assert_eq!(upstream.first("/job").header("authorization"), Some("Bearer session"));
    assert!(!polld.get("/v1/credentials/app").text().contains("hush"));
}

#[test]
fn a_login_that_can_never_work_is_refused_by_its_field() {
    let (polld, server) = (polld(), Server::start(1));
    let aws = json!({"access_key_id": "ID", "secret_access_key": "key", "region": "r", "service": "s"});
    for (fields, field) in [
        (json!({"login": {"request": {"url": "signin"}}}), "login.request.url"),
        (json!({"login": {"request": {"method": "HEAD"}}}), "login.request.method"),
        (json!({"login": {"request": {"text": "a second body"}}}), "login.request"),
        (json!({"login": {"request": {"headers": {"X-A": "a\nb"}}}}), "login.request.headers.X-A"),
        (json!({"login": {"request": {"json": {"assertion": "{{ jwt }}"}}}}), "jwt"),
        (json!({"login": {"token": "{{ body.id }}"}}), "login.token"),
        (json!({"login": {"token": "'fixed'"}}), "login.token"),
        (json!({"login": {"token": "body[vars.name]"}}), "login.token"),
        (json!({"login": {"value": "Session token"}}), "login.value"),
        (json!({"login": {"value": "{{ token }}\nX-Other: 1"}}), "login.value"),
        (json!({"login": {"value": "{{ token }} {{ job_id }}"}}), "login.value"),
        (json!({"login": {"header": "Content-Length"}}), "login.header"),
        (json!({"login": {"lifetime": 0}}), "login.lifetime"),
        (json!({"aws": aws}), "login"),
        (json!({"jwt": {"secret": "s", "token_url": server.mock.url}}), "jwt.token_url"),
        (json!({"jwt": {"algorithm": "HS256"}}), "jwt.secret"),
        (json!({"jwt": {"algorithm": "RS256", "secret": "s"}}), "jwt.secret"),
        (json!({"jwt": {"algorithm": "HS256", "private_key": "k"}}), "jwt.private_key"),
    ] {
        let refused = polld.put("/v1/credentials/bi", &server.credential(PASSWORD).with(fields.clone()));
        assert_eq!(refused.problem(422, "invalid_field")["field"], field, "{fields}");
        assert!(!refused.text().contains("sesame"));
    }
}
