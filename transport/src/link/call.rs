//! A call is the two connections that may become a link. After its hello, each names its call and its track.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::hello::Hello;
use super::order::Track;
use crate::secure::HANDSHAKE_TIMEOUT;
use crate::{ClusterKey, SecureStream};

/// A peer's connections that may wait to be looked at, and as many for their other half. Then it has to call again.
const MAX_HALVES: usize = 4;

/// The connections by [`Track`].
pub(super) type Call = [SecureStream; 2];

pub(super) async fn make(key: &ClusterKey, address: &str, hello: &Hello) -> io::Result<Call> {
    let number = fastrand::u64(..);
    let connect = async |track: Track| {
        let mut stream = key.connect(address).await?;
        hello.exchange(&mut stream).await?;
        stream.write_all(&[&number.to_be_bytes()[..], &[track as u8]].concat()).await?;
        stream.flush().await.map(|()| stream)
    };
    tokio::try_join!(connect(Track::Express), connect(Track::Bulk)).map(Into::into)
}

/// One connection of a call that a peer has made.
pub(super) struct Half {
    number: u64,
    is_express: bool,
    stream: SecureStream,
}

impl Half {
    /// Also gives the caller's name.
    pub async fn greet(hello: Hello, mut stream: SecureStream) -> io::Result<(String, Self)> {
        let name = hello.exchange(&mut stream).await?;
        let label = async { io::Result::Ok((stream.read_u64().await?, stream.read_u8().await?)) };
        let (number, track) = timeout(HANDSHAKE_TIMEOUT, label).await??;
        Ok((name, Self { number, is_express: track == Track::Express as u8, stream }))
    }
}

/// The calls of one peer.
pub(super) struct Calls {
    halves: mpsc::Receiver<Half>,
    lone: Vec<Half>,
}

impl Calls {
    pub fn new() -> (mpsc::Sender<Half>, Self) {
        let (sender, halves) = mpsc::channel(MAX_HALVES);
        (sender, Self { halves, lone: Vec::new() })
    }

    /// The next that is whole. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Call> {
        loop {
            let half = self.halves.recv().await?;
            if let Some(other) = self.lone.extract_if(.., |other| other.number == half.number).next() {
                return Some(if half.is_express { [half.stream, other.stream] } else { [other.stream, half.stream] });
            }
            self.lone.insert(0, half);
            self.lone.truncate(MAX_HALVES);
        }
    }
}
