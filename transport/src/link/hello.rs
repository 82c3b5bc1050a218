//! The first words on a link, in a form that no protocol version changes: the version as a big-endian `u32`, the
//! speaker's name, and the name that it has for the listener. Each name is behind a length byte.

use std::io::{self, ErrorKind};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use warren_proto::wire::PROTOCOL_VERSION;

use crate::secure::HANDSHAKE_TIMEOUT;

struct Hello {
    version: u32,
    from: String,
    /// Empty in the answer to a caller that is not expected.
    to: String,
}

/// Greets `peer` as `name`. An answer that rules the link out gives `PermissionDenied`.
pub(super) async fn call(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), name: &str, peer: &str) -> io::Result<()> {
    let steps = async {
        write(stream, name, peer).await?;
        let hello = read(stream).await?;
        hello.check_version()?;
        if hello.from != peer {
            return Err(refusal(format!("the node there is {:?}", hello.from)));
        }
        hello.check_addressee(name)
    };
    timeout(HANDSHAKE_TIMEOUT, steps).await?
}

/// Answers a call as `name`, and gives what `find` has for the caller.
pub(super) async fn answer<T>(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    name: &str,
    find: impl FnOnce(&str) -> Option<T>,
) -> io::Result<T> {
    let steps = async {
        let hello = read(stream).await?;
        let caller = find(&hello.from);
        write(stream, name, if caller.is_some() { &hello.from } else { "" }).await?;
        hello.check_version()?;
        hello.check_addressee(name)?;
        caller.ok_or_else(|| refusal(format!("{:?} is not in this node's topology", hello.from)))
    };
    timeout(HANDSHAKE_TIMEOUT, steps).await?
}

impl Hello {
    fn check_version(&self) -> io::Result<()> {
        let error = || format!("it speaks protocol version {}, and this node speaks {PROTOCOL_VERSION}", self.version);
        (self.version == PROTOCOL_VERSION).then_some(()).ok_or_else(|| refusal(error()))
    }

    fn check_addressee(&self, name: &str) -> io::Result<()> {
        (self.to == name).then_some(()).ok_or_else(|| refusal(format!("its topology does not expect {name} here")))
    }
}

fn refusal(cause: String) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, cause)
}

async fn write(stream: &mut (impl AsyncWrite + Unpin), from: &str, to: &str) -> io::Result<()> {
    let mut bytes = PROTOCOL_VERSION.to_be_bytes().to_vec();
    for name in [from, to] {
        bytes.push(name.len().try_into().map_err(|_| refusal("a node's name is over 255 bytes".into()))?);
        bytes.extend_from_slice(name.as_bytes());
    }
    stream.write_all(&bytes).await?;
    stream.flush().await
}

async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Hello> {
    Ok(Hello { version: stream.read_u32().await?, from: read_name(stream).await?, to: read_name(stream).await? })
}

async fn read_name(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<String> {
    let mut name = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut name).await?;
    Ok(String::from_utf8_lossy(&name).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `a`, calling for `b`, makes of the node `name` that expects `caller`; and whether that node accepts.
    async fn meet(name: &str, caller: &str) -> (Result<(), String>, bool) {
        let (mut near, mut far) = tokio::io::duplex(1024);
        let (called, answered) =
            tokio::join!(call(&mut near, "a", "b"), answer(&mut far, name, |from| (from == caller).then_some(())));
        (called.map_err(|error| error.to_string()), answered.is_ok())
    }

    #[tokio::test]
    async fn both_ends_agree_on_whether_they_are_the_right_nodes() {
        assert_eq!(meet("b", "a").await, (Ok(()), true));
        assert_eq!(meet("c", "a").await, (Err("the node there is \"c\"".into()), false));
        assert_eq!(meet("b", "z").await, (Err("its topology does not expect a here".into()), false));
    }

    #[tokio::test]
    async fn another_protocol_version_is_refused() {
        let (mut near, mut far) = tokio::io::duplex(1024);
        far.write_all(b"\0\0\x01\0\x01b\x01a").await.unwrap();
        let error = call(&mut near, "a", "b").await.unwrap_err();
        assert!(error.to_string().starts_with("it speaks protocol version 256"), "{error}");
    }
}
