//! Bytes in both directions at once, and heartbeats.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};
use warren_amqp::HEARTBEAT;

use crate::Error;

/// Heartbeats go out twice in each agreed period, and a broker is given up after two silent periods.
const TICKS_PER_PERIOD: u32 = 2;
const MAX_SILENT_TICKS: u32 = 2 * TICKS_PER_PERIOD;

/// Connects to a broker, or gives up after `limit`.
pub(crate) async fn dial(host: &str, port: u16, limit: Duration) -> Result<TcpStream, Error> {
    let connect = async {
        let stream = timeout(limit, TcpStream::connect((host.trim_matches(['[', ']']), port))).await??;
        stream.set_nodelay(true)?;
        io::Result::Ok(stream)
    };
    connect.await.map_err(|source| Error::Connect { address: format!("{}:{port}", host.escape_debug()), source })
}

pub(crate) struct Socket {
    from_broker: Box<dyn AsyncRead + Send + Unpin>,
    to_broker: Box<dyn AsyncWrite + Send + Unpin>,
    /// How much of the owner's output has been written.
    written: usize,
    heartbeat: Option<Interval>,
    silent_ticks: u32,
}

impl Socket {
    pub fn new(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (from_broker, to_broker) = tokio::io::split(stream);
        let (from_broker, to_broker) = (Box::new(from_broker), Box::new(to_broker));
        Self { from_broker, to_broker, written: 0, heartbeat: None, silent_ticks: 0 }
    }

    /// A period of zero means no heartbeats.
    pub fn set_heartbeat(&mut self, period: Duration) {
        self.heartbeat = (!period.is_zero()).then(|| {
            let tick = period / TICKS_PER_PERIOD;
            let mut ticks = interval_at(Instant::now() + tick, tick);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks
        });
    }

    /// Writes `output` and heartbeats, and reads nothing, until it is cancelled or the connection fails.
    pub async fn keep_alive(&mut self, output: &mut Vec<u8>) -> Error {
        loop {
            if let Err(error) = write_all(&mut self.to_broker, output, &mut self.written).await {
                return error;
            }
            let Some(ticks) = &mut self.heartbeat else { return std::future::pending().await };
            ticks.tick().await;
            output.extend_from_slice(&HEARTBEAT);
        }
    }

    /// Waits until something has been appended to `input`, or all of `output` has been written and it is empty again.
    pub async fn transfer(&mut self, output: &mut Vec<u8>, input: &mut Vec<u8>) -> Result<(), Error> {
        loop {
            let tick = async { Some((self.heartbeat.as_mut()?.tick().await, self.heartbeat.as_ref()?.period())) };
            let has_output = !output.is_empty();
            tokio::select! {
                written = write_all(&mut self.to_broker, output, &mut self.written), if has_output => return written,
                read = self.from_broker.read_buf(input) => {
                    self.silent_ticks = 0;
                    return if read.map_err(Error::Lost)? == 0 { Err(Error::HungUp) } else { Ok(()) };
                }
                Some((_, tick)) = tick => {
                    self.silent_ticks += 1;
                    if self.silent_ticks > MAX_SILENT_TICKS {
                        return Err(Error::Silent(tick * MAX_SILENT_TICKS));
                    }
                    if output.is_empty() {
                        output.extend_from_slice(&HEARTBEAT);
                    }
                }
            }
        }
    }
}

/// Writes the rest of `output`, and empties it. It may be cancelled at any point.
async fn write_all(to: &mut (impl AsyncWrite + Unpin), output: &mut Vec<u8>, written: &mut usize) -> Result<(), Error> {
    while *written < output.len() {
        *written += to.write(&output[*written..]).await.map_err(Error::Lost)?;
    }
    to.flush().await.map_err(Error::Lost)?;
    *written = 0;
    output.clear();
    Ok(())
}
