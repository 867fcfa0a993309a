//! A TCP relay to one fixed server, which a test can cut.

use std::io;
use std::net::SocketAddr;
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
    acceptor: tokio::task::JoinHandle<()>,
}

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
        let acceptor = RUNTIME.spawn(async move {
            loop {
                let (client, _) = listener.accept().await.unwrap();
                let link = current_link.lock().unwrap().clone();
                tokio::spawn(link.run_until_cancelled_owned(carry(client, server.clone(), heads.clone())));
            }
        });
        Self { address, link, tunnels, acceptor }
    }

    /// Closes every connection, and each new one until [`Relay::mend`].
    pub fn cut(&self) {
        self.link.lock().unwrap().cancel();
    }

    pub fn mend(&self) {
        *self.link.lock().unwrap() = CancellationToken::new();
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

async fn carry(mut client: TcpStream, server: String, heads: Option<Arc<Mutex<Vec<String>>>>) -> io::Result<()> {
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
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
