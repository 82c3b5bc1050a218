//! What is different about a socket whose peer is on this machine.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use tokio::net::{TcpSocket, TcpStream, lookup_host};

/// Gives a socket a congestion control that does not pace, if `address` is on loopback. Others keep the system's.
///
/// Loopback has nothing to congest, but BBR still sets a timer for each segment, which doubles the CPU time of a large
/// message. Reno is always there, and needs no privilege. If it is refused all the same, the socket is only slower.
///
/// This is best done to a listener, or before connecting. Once BBR has started on a socket, Linux goes on pacing it
/// under any other control, though at a higher rate.
#[cfg(target_os = "linux")]
pub fn unpace_loopback(socket: &impl AsFd, address: SocketAddr) {
    if address.ip().to_canonical().is_loopback() {
        _ = socket2::SockRef::from(socket).set_tcp_congestion(b"reno");
    }
}

/// Only Linux paces loopback.
#[cfg(not(target_os = "linux"))]
pub fn unpace_loopback(_: &impl AsFd, _: SocketAddr) {}

/// Connects to the first address of `HOST:PORT` that answers, and is never paced on loopback.
pub(crate) async fn connect(address: &str) -> io::Result<TcpStream> {
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "the host has no address");
    for address in lookup_host(address).await? {
        let attempt = async {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            unpace_loopback(&socket, address);
            socket.connect(address).await
        };
        match attempt.await {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use socket2::{Domain, SockRef, Socket, Type};
    use tokio::net::TcpListener;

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
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        unpace_loopback(&listener, address);
        let near = connect(&format!("localhost:{}", address.port())).await.unwrap();
        for end in [near, listener.accept().await.unwrap().0] {
            assert!(SockRef::from(&end).tcp_congestion().unwrap().starts_with(b"reno"));
        }
    }
}
