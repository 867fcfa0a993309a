//! `polld jobs download` through a connection that breaks.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::harness::*;

const MIB: u64 = 1 << 20;
const WHOLE: u64 = u64::MAX;

/// What a proxy does with the requests for a part.
#[derive(Default)]
struct Cuts {
    /// How many bytes each further reply is cut to, the last first. With none left, nothing is answered.
    planned: Vec<u64>,
    /// The byte at which each request began.
    starts: Vec<u64>,
}

fn forward(mut client: TcpStream, server: &str, cuts: &Mutex<Cuts>) -> io::Result<()> {
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let mut most = WHOLE;
    if head.first().is_some_and(|line| line.contains("/parts/")) {
        let start = head.iter().find_map(|line| line.strip_prefix("range: bytes=")?.trim_end_matches('-').parse().ok());
        let mut cuts = cuts.lock().unwrap();
        cuts.starts.push(start.unwrap_or(0));
        most = cuts.planned.pop().unwrap_or(0);
    }
    let mut server = TcpStream::connect(server)?;
    write!(server, "{}\r\nconnection: close\r\n\r\n", head.join("\r\n"))?;
    io::copy(&mut server.take(most), &mut client).map(drop)
}

/// A failed job with one part, and a laptop that reaches polld through such a proxy.
struct Scene {
    polld: Node,
    laptop: Site,
    upstream: Mock,
    id: String,
    cuts: Arc<Mutex<Cuts>>,
}

fn file(step: u64) -> Vec<u8> {
    (0..3 * MIB).map(|index| (index * step % 251) as u8).collect()
}

impl Scene {
    fn start() -> Scene {
        let (polld, upstream, cuts) = (polld(), Mock::start(), Arc::<Mutex<Cuts>>::default());
        let versions = [1, 2].map(|step| Reply::bytes("application/zip", file(step)));
        let fetch = json!([{"name": "file", "when": "true", "request": {"url": upstream.on("/file", versions)}}]);
        let id = polld.run(&polling(upstream.on("/job", [failed(), done()])).with(json!({"fetch": fetch}))).id();
        let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
        let laptop = Site::sqlite().with_env("POLLD_URL", &format!("http://{}", proxy.local_addr().unwrap()));
        let (server, shared) = (polld.address().to_owned(), cuts.clone());
        std::thread::spawn(move || {
            proxy.incoming().for_each(|client| drop(forward(client.unwrap(), &server, &shared)))
        });
        Scene { polld, laptop, upstream, id, cuts }
    }

    /// Gives whether the command succeeded.
    fn download(&self, cuts: &[u64]) -> bool {
        self.cuts.lock().unwrap().planned = cuts.iter().rev().copied().collect();
        self.laptop.command(&["jobs", "download", &self.id, "-o", "out"]).output().unwrap().status.success()
    }

    fn part(&self) -> PathBuf {
        self.laptop.folder().join(format!("out/{}/0000-file.zip", self.id))
    }
}

#[test]
fn a_file_that_breaks_off_goes_on_at_once_and_in_the_next_command() {
    let scene = Scene::start();
    assert!(!scene.download(&[MIB, MIB]) && !scene.part().exists());
    assert!(scene.download(&[WHOLE]));
    assert!(std::fs::read(scene.part()).unwrap() == file(1));
    let starts = scene.cuts.lock().unwrap().starts.clone();
    assert!(starts[0] == 0 && starts[1] > 0 && starts[2] > starts[1] && starts[3] == starts[2] - 1, "{starts:?}");
    assert_eq!(files_under(&scene.laptop.folder().join("out")).len(), 2, "only the part and the result are left");
}

#[test]
fn a_file_of_another_run_is_never_joined_to_what_was_left() {
    let scene = Scene::start();
    assert!(!scene.download(&[2 * MIB]));
    scene.polld.act(&scene.id, "resume").ok();
    scene.polld.assert_ends(&scene.id, "succeeded");
    assert_eq!(scene.upstream.count("/file"), 2);
    assert!(scene.download(&[WHOLE]));
    assert!(std::fs::read(scene.part()).unwrap() == file(2));
}

#[test]
fn a_url_that_is_no_bucket_is_refused() {
    let scene = Scene::start();
    let ran = scene.laptop.command(&["jobs", "download", &scene.id, "-o", "ftp://host/x"]).output().unwrap();
    assert_eq!(ran.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&ran.stderr).contains("s3://") && !scene.laptop.folder().join("ftp:").exists());
}
