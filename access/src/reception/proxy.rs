//! The PROXY protocol, by which a load balancer says whose connection it carries.

use std::io;
use std::net::SocketAddr;

use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

/// The longest header of version 1, by its specification. A longer one is refused.
const MAX_TEXT_BYTES: usize = 107;
/// What a header of version 2 may carry: room for its addresses and the extensions of any balancer. More is refused.
const MAX_PAYLOAD_BYTES: usize = 4096;
/// Enough to tell the versions apart, and less than an AMQP client sends before it waits.
const START_BYTES: usize = 6;
/// The part of a version 2 header that every one has. It ends with the size of the rest.
const FIXED_BYTES: usize = 16;

/// Reads a header and no byte more. It names no client if the proxy speaks for itself, as in a health check.
pub(super) async fn read_header(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<SocketAddr>> {
    let mut header = Vec::new();
    read_more(stream, &mut header, START_BYTES).await?;
    if header == b"PROXY " {
        while !header.ends_with(b"\r\n") && header.len() < MAX_TEXT_BYTES {
            let count = if header.ends_with(b"\r") { 1 } else { 2 };
            read_more(stream, &mut header, count).await?;
        }
        Ok(match v1::Header::try_from(&header[..]).map_err(malformed)?.addresses {
            v1::Addresses::Tcp4(both) => Some((both.source_address, both.source_port).into()),
            v1::Addresses::Tcp6(both) => Some((both.source_address, both.source_port).into()),
            v1::Addresses::Unknown => None,
        })
    } else if v2::PROTOCOL_PREFIX.starts_with(&header) {
        read_more(stream, &mut header, FIXED_BYTES - START_BYTES).await?;
        let size = usize::from(u16::from_be_bytes([header[FIXED_BYTES - 2], header[FIXED_BYTES - 1]]));
        if size > MAX_PAYLOAD_BYTES {
            return Err(malformed(format_args!("it has {size} bytes, and may have {MAX_PAYLOAD_BYTES}")));
        }
        read_more(stream, &mut header, size).await?;
        let header = v2::Header::try_from(&header[..]).map_err(malformed)?;
        Ok(match header.addresses {
            _ if header.command == v2::Command::Local => None,
            v2::Addresses::IPv4(both) => Some((both.source_address, both.source_port).into()),
            v2::Addresses::IPv6(both) => Some((both.source_address, both.source_port).into()),
            v2::Addresses::Unix(_) | v2::Addresses::Unspecified => None,
        })
    } else {
        let start = header.escape_ascii();
        Err(io::Error::new(io::ErrorKind::InvalidData, format!("it began with \"{start}\", not with a PROXY header")))
    }
}

async fn read_more(stream: &mut (impl AsyncRead + Unpin), header: &mut Vec<u8>, count: usize) -> io::Result<()> {
    let start = header.len();
    header.resize(start + count, 0);
    stream.read_exact(&mut header[start..]).await.map(drop)
}

fn malformed(why: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("its PROXY header is malformed: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads `header` with a protocol's own bytes behind it, which must be left alone.
    async fn read(header: &[u8]) -> String {
        let input = [header, b"AMQP0091"].concat();
        let mut rest = &input[..];
        match read_header(&mut rest).await {
            Ok(client) => {
                assert_eq!(rest, b"AMQP0091");
                client.map_or("the proxy".into(), |client| client.to_string())
            }
            Err(error) => error.to_string(),
        }
    }

    #[tokio::test]
    async fn a_header_of_either_version_names_the_client_and_no_byte_behind_it_is_taken() {
        assert_eq!(read(b"PROXY TCP4 192.0.2.7 10.0.0.1 4711 5672\r\n").await, "192.0.2.7:4711");
        assert_eq!(read(b"PROXY TCP4 192.0.2.70 10.0.0.1 4711 5672\r\n").await, "192.0.2.70:4711");
        assert_eq!(read(b"PROXY TCP6 2001:db8::7 ::1 1 2\r\n").await, "[2001:db8::7]:1");
        assert_eq!(read(b"PROXY UNKNOWN\r\n").await, "the proxy");
        let addresses = [192, 0, 2, 7, 10, 0, 0, 1, 0, 80, 0, 81];
        let binary = |head: [u8; 4], extensions: &[u8]| [v2::PROTOCOL_PREFIX, &head, &addresses, extensions].concat();
        assert_eq!(read(&binary([0x21, 0x11, 0, 16], &[4, 0, 1, 0])).await, "192.0.2.7:80");
        assert_eq!(read(&binary([0x20, 0x11, 0, 12], &[])).await, "the proxy");
        assert!(read(&binary([0x21, 0x11, 0xff, 0xff], &[])).await.contains("65535 bytes"));
    }

    #[tokio::test]
    async fn anything_else_is_refused_with_the_reason() {
        assert_eq!(read(b"").await, "it began with \"AMQP00\", not with a PROXY header");
        assert!(read(b"PROXY TCP4 192.0.2.700 10.0.0.1 1 2\r\n").await.contains("malformed"));
        assert!(read(&[&b"PROXY TCP4 "[..], &[b'1'; 200]].concat()).await.contains("malformed"));
    }
}
