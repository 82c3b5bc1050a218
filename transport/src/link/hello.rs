//! The first words on a link, in a form that no protocol version changes: the version as a big-endian `u32`, the
//! speaker's name, its cluster's name, and the name of the node that it calls, if it does. Each is behind a length byte.

use std::io::{self, ErrorKind};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use warren_proto::wire::PROTOCOL_VERSION;

use crate::secure::HANDSHAKE_TIMEOUT;

/// Who a node is.
pub(super) struct Hello {
    pub name: String,
    /// Empty if the cluster has no name.
    pub cluster: String,
    /// Whom it calls. Empty if it answers.
    pub to: String,
}

impl Hello {
    /// Greets whoever is at the other end, and gives its name. An answer that rules a link out gives `PermissionDenied`.
    pub async fn exchange(&self, stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<String> {
        let steps = async {
            self.write(stream).await?;
            let (version, name) = (stream.read_u32().await?, read_name(stream).await?);
            let (cluster, to) = (read_name(stream).await?, read_name(stream).await?);
            let cause = if version != PROTOCOL_VERSION {
                format!("it speaks protocol version {version}, and this node speaks {PROTOCOL_VERSION}")
            } else if cluster != self.cluster {
                format!("its cluster is named {cluster:?}, and this node's {:?}", self.cluster)
            } else if to != self.name && name != self.to {
                format!("the node there is {name:?}")
            } else if name == self.name {
                format!("it is named {name:?}, as this node is")
            } else {
                return Ok(name);
            };
            Err(refusal(cause))
        };
        timeout(HANDSHAKE_TIMEOUT, steps).await?
    }

    async fn write(&self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let mut bytes = PROTOCOL_VERSION.to_be_bytes().to_vec();
        for name in [&self.name, &self.cluster, &self.to] {
            bytes.push(name.len().try_into().map_err(|_| refusal(format!("the name {name:?} is over 255 bytes")))?);
            bytes.extend_from_slice(name.as_bytes());
        }
        stream.write_all(&bytes).await?;
        stream.flush().await
    }
}

fn refusal(cause: String) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, cause)
}

async fn read_name(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<String> {
    let mut name = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut name).await?;
    Ok(String::from_utf8_lossy(&name).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hello(name: &str, cluster: &str) -> Hello {
        Hello { name: name.into(), cluster: cluster.into(), to: String::new() }
    }

    /// What `a` of the cluster `blue`, calling for `b`, makes of the node that answers, and whether that node accepts.
    async fn meet(other: Hello) -> (Result<String, String>, bool) {
        let ((mut near, mut far), own) = (tokio::io::duplex(1024), Hello { to: "b".into(), ..hello("a", "blue") });
        let (near, far) = tokio::join!(own.exchange(&mut near), other.exchange(&mut far));
        (near.map_err(|error| error.to_string()), far.is_ok())
    }

    #[tokio::test]
    async fn both_ends_agree_on_whether_they_belong_together() {
        assert_eq!(meet(hello("b", "blue")).await, (Ok("b".into()), true));
        assert_eq!(meet(hello("c", "blue")).await, (Err(r#"the node there is "c""#.into()), false));
        let stranger = r#"its cluster is named "green", and this node's "blue""#;
        assert_eq!(meet(hello("b", "green")).await, (Err(stranger.into()), false));
    }

    #[tokio::test]
    async fn another_protocol_version_is_refused() {
        let (mut near, mut far) = tokio::io::duplex(1024);
        far.write_all(b"\0\0\x01\0\x01b\0\0").await.unwrap();
        let error = hello("a", "").exchange(&mut near).await.unwrap_err();
        assert!(error.to_string().starts_with("it speaks protocol version 256"), "{error}");
    }
}
