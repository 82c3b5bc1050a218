//! How TCP sockets are made, and what is different about one whose peer is on this machine.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpSocket, TcpStream, lookup_host};

/// Connections that may wait to be accepted, so that a storm of them waits and is not dropped. The kernel may lower it.
const BACKLOG: i32 = 16_384;

/// A port that is bound, so that a clash shows at once, but that refuses connections until it is opened.
#[derive(Debug)]
pub struct BoundPort(Socket);

impl BoundPort {
    /// Takes the port, also if connections of an earlier run linger on it.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = socket_for(address)?;
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        Ok(Self(socket))
    }

    /// Begins to listen. The listener does not block.
    pub fn open(self) -> io::Result<TcpListener> {
        self.0.listen(BACKLOG)?;
        Ok(self.0.into())
    }
}

/// A socket that does not block, and is never paced on loopback.
fn socket_for(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    unpace_loopback(&socket, address);
    Ok(socket)
}

/// Gives a socket a congestion control that does not pace, if `address` is on loopback. Others keep the system's.
///
/// Loopback has nothing to congest, but BBR still sets a timer for each segment, which doubles the CPU time of a large
/// message. Reno is always there, and needs no privilege. If it is refused all the same, the socket is only slower.
///
/// A [`BoundPort`] on loopback has this done, and passes it on. One on every address needs it for each socket that it
/// accepts, which gains less: once BBR has started on a socket, Linux goes on pacing it, though at a higher rate.
#[cfg(target_os = "linux")]
pub fn unpace_loopback(socket: &impl AsFd, address: SocketAddr) {
    if address.ip().to_canonical().is_loopback() {
        _ = socket2::SockRef::from(socket).set_tcp_congestion(b"reno");
    }
}

/// Only Linux paces loopback.
#[cfg(not(target_os = "linux"))]
pub fn unpace_loopback(_: &impl AsFd, _: SocketAddr) {}

/// Connects to the first address of `HOST:PORT` that answers.
pub(crate) async fn connect(address: &str) -> io::Result<TcpStream> {
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "the host has no address");
    for address in lookup_host(address).await? {
        let attempt = async { TcpSocket::from_std_stream(socket_for(address)?.into()).connect(address).await };
        match attempt.await {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use socket2::SockRef;

    use super::*;

    #[test]
    fn only_an_address_on_loopback_changes_the_congestion_control() {
        let new_socket = || Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let after = |address: &str| {
            let socket = new_socket();
            unpace_loopback(&socket, address.parse().unwrap());
            socket.tcp_congestion().unwrap()
        };
        for address in ["127.0.0.9:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(after(address).starts_with(b"reno"), "{address}");
        }
        assert_eq!(after("192.0.2.1:1"), new_socket().tcp_congestion().unwrap());
    }

    #[tokio::test]
    async fn both_ends_have_it_from_the_start() {
        let listener = BoundPort::bind("127.0.0.1:0".parse().unwrap()).unwrap().open().unwrap();
        let (address, listener) =
            (listener.local_addr().unwrap(), tokio::net::TcpListener::from_std(listener).unwrap());
        let near = connect(&format!("localhost:{}", address.port())).await.unwrap();
        for end in [near, listener.accept().await.unwrap().0] {
            assert!(SockRef::from(&end).tcp_congestion().unwrap().starts_with(b"reno"));
        }
    }
}
