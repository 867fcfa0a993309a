//! polld processes, and the folder and database that they run in.

use std::io::{BufRead, BufReader, Read};
use std::ops::Deref;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use tempfile::TempDir;

use super::postgres::Database;
use super::{Api, Cluster, PATIENCE, Relay, eventually, until};

/// A fresh node in local mode, on SQLite.
pub fn polld() -> Node {
    Site::sqlite().start()
}

pub fn new_secret_key() -> String {
    let output = Site::sqlite().command(&["keygen"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// A temporary folder and a database. Starting a node again on the same site is a restart.
#[derive(Clone)]
pub struct Site {
    folder: Arc<TempDir>,
    database: Option<Arc<Database>>,
    environment: Vec<(String, String)>,
}

impl Site {
    /// The lease of nodes on Postgres, in seconds, unless a test passes `--lease`.
    pub const LEASE: f64 = 4.0;

    pub fn sqlite() -> Self {
        Self { folder: Arc::new(TempDir::with_prefix("polld-test-").unwrap()), database: None, environment: Vec::new() }
    }

    /// `None`, after saying so, where there is no Postgres.
    pub fn postgres() -> Option<Self> {
        Database::on_shared_server().map(Self::on)
    }

    pub fn in_cluster(cluster: &Cluster) -> Self {
        Self::on(Database::create(cluster.url()))
    }

    fn on(database: Database) -> Self {
        let site = Self::sqlite()
            .with_env("POLLD_DATABASE_URL", database.url.as_str())
            .with_env("POLLD_SECRET_KEY", &new_secret_key())
            .with_env("POLLD_LEASE", &Self::LEASE.to_string());
        Self { database: Some(Arc::new(database)), ..site }
    }

    /// The same site, whose processes also get this variable.
    pub fn with_env(&self, name: &str, value: &str) -> Self {
        let mut site = self.clone();
        site.environment.push((name.to_owned(), value.to_owned()));
        site
    }

    /// The same site, whose nodes reach Postgres through a relay that can be cut.
    pub fn behind_relay(&self) -> (Self, Relay) {
        let mut url = self.database().expect("a site on Postgres").url.clone();
        let relay = Relay::to(format!("{}:{}", url.host_str().unwrap(), url.port().unwrap_or(5432)));
        url.set_ip_host(relay.address.ip()).unwrap();
        url.set_port(Some(relay.address.port())).unwrap();
        (self.with_env("POLLD_DATABASE_URL", url.as_str()), relay)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// `None` on SQLite.
    pub fn database(&self) -> Option<&Database> {
        self.database.as_deref()
    }

    /// `polld ARGS` in the site's folder, with none of the developer's own settings.
    pub fn command(&self, args: &[&str]) -> Command {
        let binary = std::env::var_os("POLLD_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_polld").into());
        let mut command = Command::new(std::path::absolute(binary).unwrap());
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if upper.starts_with("POLLD_") || upper.ends_with("_PROXY") {
                command.env_remove(name);
            }
        }
        command.args(args).envs(self.environment.iter().cloned()).current_dir(self.folder()).stdin(Stdio::null());
        command
    }

    /// Starts `polld ARGS` without waiting for it.
    pub fn spawn(&self, args: &[&str]) -> Process {
        let (output, writer) = std::io::pipe().unwrap();
        let child = self.command(args).stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        let log = Arc::default();
        Process { child, reader: Some(collect_lines(output, Arc::clone(&log))), log, _site: self.clone() }
    }

    /// Starts `polld serve FLAGS` on a free port without waiting for it.
    pub fn spawn_server(&self, flags: &[&str]) -> Process {
        self.spawn(&[&["serve", "--listen", "127.0.0.1:0"], flags].concat())
    }

    #[track_caller]
    pub fn start(&self) -> Node {
        self.start_with(&[])
    }

    #[track_caller]
    pub fn start_with(&self, flags: &[&str]) -> Node {
        self.spawn_server(flags).ready()
    }
}

fn collect_lines(output: impl Read + Send + 'static, log: Arc<Mutex<String>>) -> JoinHandle<()> {
    std::thread::spawn(move || {
        for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
            let mut log = log.lock().unwrap();
            log.push_str(&String::from_utf8_lossy(&line));
            log.push('\n');
        }
    })
}

/// Killed when dropped. A failing test prints the end of its output.
pub struct Process {
    child: Child,
    log: Arc<Mutex<String>>,
    reader: Option<JoinHandle<()>>,
    _site: Site,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Stdout and stderr so far.
    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// Such as `TERM`, `STOP` or `CONT`.
    pub fn signal(&self, name: &str) {
        // Through the shell, whose `kill` is there even where procps is not installed.
        let status = Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.pid())]).status().unwrap();
        assert!(status.success());
    }

    #[track_caller]
    pub fn exit_status(&mut self) -> ExitStatus {
        let status = eventually(PATIENCE, || self.child.try_wait().unwrap().ok_or("polld still runs".into()));
        if let Some(reader) = self.reader.take() {
            reader.join().unwrap();
        }
        status
    }

    /// The output of a process that must stop with an error, and not with a panic.
    #[track_caller]
    pub fn refusal(mut self) -> String {
        let (status, log) = (self.exit_status(), self.log());
        assert!(status.code().is_some_and(|code| code != 0) && !log.contains("panicked"), "{status}: {log}");
        log
    }

    /// Waits until the server listens and is ready.
    #[track_caller]
    pub fn ready(mut self) -> Node {
        let pattern = regex::Regex::new(r"listening on (http://[0-9.]+:[0-9]+)").unwrap();
        let url = eventually(PATIENCE, || {
            assert_eq!(self.child.try_wait().unwrap(), None, "polld exited at the start");
            pattern.captures(&self.log()).map(|found| found[1].to_owned()).ok_or("polld does not listen".into())
        });
        let node = Node { api: Api::new(url), process: self };
        node.wait_until_ready();
        node
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            self.reader.take().map(JoinHandle::join);
            let log = self.log();
            let tail: Vec<_> = log.lines().rev().take(25).collect();
            eprintln!("--- the last output of polld, pid {}", self.pid());
            tail.iter().rev().for_each(|line| eprintln!("{line:.400}"));
        }
    }
}

/// A running server. It dereferences to a client that has no key.
pub struct Node {
    api: Api,
    pub process: Process,
}

impl Deref for Node {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Node {
    /// `127.0.0.1:PORT`
    pub fn address(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        until("/readyz is 200", || self.get("/readyz").status == 200);
    }

    /// `kill -9`.
    pub fn kill(self) {}

    /// Sends SIGTERM, expects status 0, and returns all of the output.
    #[track_caller]
    pub fn stop(mut self) -> String {
        self.process.signal("TERM");
        assert_eq!(self.process.exit_status().code(), Some(0));
        self.process.log()
    }
}
