//! Bytes in both directions at once, and heartbeats.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};
use warren_amqp::HEARTBEAT;

use crate::error::Error;

/// Heartbeats go out twice in each agreed period, and a broker is given up after two silent periods.
const TICKS_PER_PERIOD: u32 = 2;
const MAX_SILENT_TICKS: u32 = 2 * TICKS_PER_PERIOD;

pub struct Socket {
    stream: TcpStream,
    /// How much of the owner's output has been written.
    written: usize,
    heartbeat: Option<Interval>,
    silent_ticks: u32,
}

impl Socket {
    pub async fn connect(host: &str, port: u16, limit: Duration) -> Result<Self, Error> {
        let connect = async {
            let stream = timeout(limit, TcpStream::connect((host, port))).await??;
            stream.set_nodelay(true)?;
            io::Result::Ok(stream)
        };
        let address = || format!("{}:{port}", host.escape_debug());
        let stream = connect.await.map_err(|source| Error::Connect { address: address(), source })?;
        Ok(Self { stream, written: 0, heartbeat: None, silent_ticks: 0 })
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

    /// Waits until something has been appended to `input`, or all of `output` has been written and it is empty again.
    pub async fn transfer(&mut self, output: &mut Vec<u8>, input: &mut Vec<u8>) -> Result<(), Error> {
        let (mut from_broker, mut to_broker) = self.stream.split();
        loop {
            let tick = async { Some((self.heartbeat.as_mut()?.tick().await, self.heartbeat.as_ref()?.period())) };
            tokio::select! {
                written = to_broker.write(&output[self.written..]), if !output.is_empty() => {
                    self.written += written.map_err(Error::Lost)?;
                    if self.written == output.len() {
                        self.written = 0;
                        output.clear();
                        return Ok(());
                    }
                }
                read = from_broker.read_buf(input) => {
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
