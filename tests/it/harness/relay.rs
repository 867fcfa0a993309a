//! A TCP relay to one fixed server, which a test can cut.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use super::{RUNTIME, block_on};

pub struct Relay {
    pub address: SocketAddr,
    /// Cancelled while the relay is cut.
    link: Arc<Mutex<CancellationToken>>,
    tunnels: Arc<Mutex<Vec<String>>>,
    trap: Trap,
    acceptor: tokio::task::JoinHandle<()>,
}

/// The text that marks a transaction, until one has been seen.
type Trap = Arc<Mutex<Option<&'static str>>>;

impl Relay {
    pub fn to(server: String) -> Self {
        Self::start(server, false)
    }

    /// An HTTP proxy that leads every `CONNECT` to `server`, whatever host it names.
    pub fn tunnelling_to(server: String) -> Self {
        Self::start(server, true)
    }

    fn start(server: String, expects_connect: bool) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let link = Arc::new(Mutex::new(CancellationToken::new()));
        let tunnels = Arc::new(Mutex::new(Vec::new()));
        let (current_link, heads) = (link.clone(), expects_connect.then(|| tunnels.clone()));
        let trap = Trap::default();
        let current_trap = trap.clone();
        let acceptor = RUNTIME.spawn(async move {
            loop {
                let (client, _) = listener.accept().await.unwrap();
                let link = current_link.lock().unwrap().clone();
                let carried = carry(client, server.clone(), heads.clone(), current_trap.clone());
                tokio::spawn(link.run_until_cancelled_owned(carried));
            }
        });
        Self { address, link, tunnels, trap, acceptor }
    }

    /// Closes every connection, and each new one until [`Relay::mend`].
    pub fn cut(&self) {
        self.link.lock().unwrap().cancel();
    }

    pub fn mend(&self) {
        *self.link.lock().unwrap() = CancellationToken::new();
    }

    /// The next transaction that holds this text is committed, but its connection is closed before the client hears so.
    pub fn lose_reply_to_commit_of(&self, text: &'static str) {
        *self.trap.lock().unwrap() = Some(text);
    }

    pub fn has_seen_that_transaction(&self) -> bool {
        self.trap.lock().unwrap().is_none()
    }

    /// The head of each `CONNECT` request.
    pub fn tunnels(&self) -> Vec<String> {
        self.tunnels.lock().unwrap().clone()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.acceptor.abort();
        self.cut();
    }
}

async fn carry(
    mut client: TcpStream,
    server: String,
    heads: Option<Arc<Mutex<Vec<String>>>>,
    trap: Trap,
) -> io::Result<()> {
    if let Some(heads) = heads {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(client.read_u8().await?.into());
        }
        heads.lock().unwrap().push(head);
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let is_committing = AtomicBool::new(false);
    let up = async {
        let (mut bytes, mut is_marked) = (vec![0; 1 << 16], false);
        while let count @ 1.. = from_client.read(&mut bytes).await? {
            let holds = |text: &str| bytes[..count].windows(text.len()).any(|window| window == text.as_bytes());
            is_marked |= trap.lock().unwrap().take_if(|text| holds(text)).is_some();
            is_committing.store(is_marked && holds("COMMIT"), Relaxed);
            to_server.write_all(&bytes[..count]).await?;
        }
        to_server.shutdown().await
    };
    let down = async {
        let mut bytes = vec![0; 1 << 16];
        while let count @ 1.. = from_server.read(&mut bytes).await? {
            if is_committing.load(Relaxed) {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            to_client.write_all(&bytes[..count]).await?;
        }
        to_client.shutdown().await
    };
    tokio::try_join!(up, down).map(drop)
}
