//! `polld healthcheck`: a readiness probe for images that have no curl.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(3);

pub fn run(mut address: SocketAddr) -> Result<(), String> {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let ask = || {
        let (mut stream, mut start) = (TcpStream::connect_timeout(&address, TIMEOUT)?, [0; 12]);
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.write_all(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
        stream.read_exact(&mut start).map(|()| start)
    };
    match ask() {
        Ok(start) if start == *b"HTTP/1.1 200" => Ok(()),
        Ok(start) => Err(format!("{address} is not ready: it answers {}", start.escape_ascii())),
        Err(error) => Err(format!("{address} does not answer: {error}")),
    }
}
