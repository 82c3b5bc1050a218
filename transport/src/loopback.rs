//! What is different about a socket whose peer is on this machine.

use std::net::SocketAddr;
use std::os::fd::AsFd;

/// Gives a socket whose `peer` is on loopback a congestion control that does not pace. Others keep the system's.
///
/// Loopback has nothing to congest, but BBR still sets a timer for each segment, which doubles the CPU time of a large
/// message. Reno is always there, and needs no privilege. If it is refused all the same, the socket is only slower.
#[cfg(target_os = "linux")]
pub fn unpace_loopback(socket: &impl AsFd, peer: SocketAddr) {
    if peer.ip().to_canonical().is_loopback() {
        _ = socket2::SockRef::from(socket).set_tcp_congestion(b"reno");
    }
}

/// Only Linux paces loopback.
#[cfg(not(target_os = "linux"))]
pub fn unpace_loopback(_: &impl AsFd, _: SocketAddr) {}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use socket2::{Domain, Socket, Type};

    use super::*;

    #[test]
    fn only_a_peer_on_loopback_changes_the_congestion_control() {
        let new_socket = || Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let after = |peer: &str| {
            let socket = new_socket();
            unpace_loopback(&socket, peer.parse().unwrap());
            socket.tcp_congestion().unwrap()
        };
        for peer in ["127.0.0.9:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(after(peer).starts_with(b"reno"), "{peer}");
        }
        assert_eq!(after("192.0.2.1:1"), new_socket().tcp_congestion().unwrap());
    }
}
