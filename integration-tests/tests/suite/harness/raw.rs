//! A client that sends and sees single frames, for what lapin cannot say or does not show.
//!
//! What it sends is held until it next reads, so a sequence of commands reaches the broker in one write.

use std::net::SocketAddr;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame, parse_frame};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

/// Type, channel and size before the payload, and the end marker after it.
const FRAME_OVERHEAD_BYTES: usize = 8;

/// Reads the next method, which must be of this kind, and gives its fields.
#[macro_export]
macro_rules! receive {
    ($raw:expr, $class:ident, $module:ident::$method:ident) => {
        match $raw.method().await {
            AMQPClass::$class($module::AMQPMethod::$method(fields)) => fields,
            other => panic!("expected {}::{}, got {other:?}", stringify!($module), stringify!($method)),
        }
    };
}

/// A frame of any type around any payload.
pub fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &(payload.len() as u32).to_be_bytes(), payload, &[0xCE]].concat()
}

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub struct Raw {
    socket: Box<dyn Socket>,
    unsent: Vec<u8>,
    frame_max: usize,
    /// The channel that it sends on.
    pub channel: u16,
}

macro_rules! senders {
    ($($module:ident: $class:ident),+) => {
        $(pub fn $module(&mut self, method: $module::AMQPMethod) {
            self.frame(&AMQPFrame::Method(self.channel, AMQPClass::$class(method)));
        })+
    };
}

impl Raw {
    senders!(basic: Basic, channel: Channel, confirm: Confirm, connection: Connection);
    senders!(exchange: Exchange, queue: Queue, tx: Tx);

    /// A socket on which nothing has been said.
    pub async fn dial(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Self::over(socket)
    }

    pub fn over(socket: impl Socket + 'static) -> Self {
        Self { socket: Box::new(socket), unsent: Vec::new(), frame_max: 4096, channel: 0 }
    }

    pub async fn connect(address: SocketAddr) -> Self {
        Self::tuned(address, connection::TuneOk { channel_max: 2047, frame_max: 131_072, heartbeat: 0 }).await
    }

    pub async fn tuned(address: SocketAddr, tuning: connection::TuneOk) -> Self {
        let mut raw = Self::dial(address).await;
        raw.log_in("PLAIN", b"\0guest\0guest").await;
        raw.tune(tuning, "/").await;
        receive!(raw, Connection, connection::OpenOk);
        raw.open_channel(1).await;
        raw
    }

    pub async fn log_in(&mut self, mechanism: &str, response: &[u8]) -> connection::Start {
        self.bytes(b"AMQP\0\0\x09\x01");
        let start = receive!(self, Connection, connection::Start);
        let capabilities = table! { "authentication_failure_close" => true, "consumer_cancel_notify" => true };
        self.connection(connection::AMQPMethod::StartOk(connection::StartOk {
            client_properties: table! { "capabilities" => capabilities },
            mechanism: mechanism.into(),
            response: response.to_vec().into(),
            locale: "en_US".into(),
        }));
        start
    }

    pub async fn tune(&mut self, tuning: connection::TuneOk, vhost: &str) {
        receive!(self, Connection, connection::Tune);
        self.frame_max = tuning.frame_max as usize;
        self.connection(connection::AMQPMethod::TuneOk(tuning));
        self.connection(connection::AMQPMethod::Open(connection::Open { virtual_host: vhost.into() }));
    }

    pub async fn open_channel(&mut self, number: u16) {
        self.channel = number;
        self.channel(channel::AMQPMethod::Open(channel::Open {}));
        receive!(self, Channel, channel::OpenOk);
    }

    pub async fn select_confirms(&mut self) {
        self.confirm(confirm::AMQPMethod::Select(confirm::Select { nowait: false }));
        receive!(self, Confirm, confirm::SelectOk);
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.unsent.extend_from_slice(bytes);
    }

    fn frame(&mut self, frame: &AMQPFrame) {
        self.bytes(&gen_frame(frame)(WriteContext::from(Vec::new())).unwrap().write);
    }

    pub fn begin_publish(&mut self, exchange: &str, key: &str, mandatory: bool) {
        let publish =
            basic::Publish { exchange: exchange.into(), routing_key: key.into(), mandatory, immediate: false };
        self.basic(basic::AMQPMethod::Publish(publish));
    }

    pub fn header(&mut self, body_size: u64, properties: BasicProperties) {
        self.frame(&AMQPFrame::Header(self.channel, AMQPContentHeader { class_id: 60, body_size, properties }));
    }

    pub fn body(&mut self, body: &[u8]) {
        for part in body.chunks(self.frame_max - FRAME_OVERHEAD_BYTES) {
            self.bytes(&frame(3, self.channel, part));
        }
    }

    pub fn content(&mut self, body: &[u8]) {
        self.header(body.len() as u64, persistent());
        self.body(body);
    }

    pub fn publish(&mut self, exchange: &str, key: &str, body: &str) {
        self.begin_publish(exchange, key, false);
        self.content(body.as_bytes());
    }

    pub fn get(&mut self, queue: &str) {
        self.basic(basic::AMQPMethod::Get(basic::Get { queue: queue.into(), no_ack: true }));
    }

    pub async fn consume(&mut self, queue: &str, no_ack: bool) {
        self.basic(basic::AMQPMethod::Consume(basic::Consume { queue: queue.into(), no_ack, ..Default::default() }));
        receive!(self, Basic, basic::ConsumeOk);
    }

    pub fn ack(&mut self, delivery_tag: u64) {
        self.basic(basic::AMQPMethod::Ack(basic::Ack { delivery_tag, multiple: false }));
    }

    /// A round trip on this channel, which also shows that nothing else was on its way.
    pub async fn expect_nothing(&mut self) {
        let declare = exchange::Declare { exchange: "amq.direct".into(), passive: true, ..Default::default() };
        self.exchange(exchange::AMQPMethod::Declare(declare));
        receive!(self, Exchange, exchange::DeclareOk);
    }

    /// A broker that refuses something may hang up before it has read it all, so the verdict is left to the next read.
    pub async fn flush(&mut self) {
        let _ = step("the broker to read", self.socket.write_all(&std::mem::take(&mut self.unsent))).await;
        let _ = step("the broker to read", self.socket.flush()).await;
    }

    /// The bytes of the next frame, or `None` if the broker has hung up.
    pub async fn next_frame(&mut self) -> Option<Vec<u8>> {
        self.flush().await;
        let mut frame = vec![0; 7];
        step("a frame", self.socket.read_exact(&mut frame)).await.ok()?;
        let size = u32::from_be_bytes(frame[3..].try_into().unwrap()) as usize + FRAME_OVERHEAD_BYTES;
        assert!(size <= self.frame_max, "a frame of {size} bytes is over the agreed {}", self.frame_max);
        frame.resize(size, 0);
        step("the rest of a frame", self.socket.read_exact(&mut frame[7..])).await.ok()?;
        Some(frame)
    }

    pub async fn method(&mut self) -> AMQPClass {
        loop {
            match parse_frame(&self.next_frame().await.expect("the broker hung up")[..]).unwrap().1 {
                AMQPFrame::Method(_, method) => return method,
                AMQPFrame::Heartbeat => {}
                other => panic!("expected a method, got {other:?}"),
            }
        }
    }

    /// The content that follows a method: its properties as they were sent, and its body.
    pub async fn read_content(&mut self) -> (Vec<u8>, Vec<u8>) {
        let header = self.payload(2).await;
        let size = u64::from_be_bytes(header[4..12].try_into().unwrap()) as usize;
        let mut body = Vec::new();
        while body.len() < size {
            body.extend(self.payload(3).await);
        }
        (header[12..].to_vec(), body)
    }

    async fn payload(&mut self, kind: u8) -> Vec<u8> {
        let frame = self.next_frame().await.expect("the broker hung up");
        assert_eq!(frame[0], kind, "the frame's type");
        frame[7..frame.len() - 1].to_vec()
    }

    pub async fn read_body(&mut self) -> String {
        String::from_utf8(self.read_content().await.1).unwrap()
    }

    pub async fn delivery(&mut self) -> (basic::Deliver, String) {
        (receive!(self, Basic, basic::Deliver), self.read_body().await)
    }

    /// Gives the reply text.
    pub async fn expect_channel_close(&mut self, code: u16) -> String {
        let close = receive!(self, Channel, channel::Close);
        assert_eq!(close.reply_code, code, "{close:?}");
        self.channel(channel::AMQPMethod::CloseOk(channel::CloseOk {}));
        close.reply_text.to_string()
    }

    /// Gives the reply text.
    pub async fn expect_connection_close(&mut self, code: u16) -> String {
        let close = receive!(self, Connection, connection::Close);
        assert_eq!(close.reply_code, code, "{close:?}");
        self.channel = 0;
        self.connection(connection::AMQPMethod::CloseOk(connection::CloseOk {}));
        self.flush().await;
        close.reply_text.to_string()
    }

    /// Whatever the broker sends before it hangs up.
    pub async fn read_to_end(&mut self) -> Vec<u8> {
        self.flush().await;
        let mut rest = Vec::new();
        let _ = step("the broker to hang up", self.socket.read_to_end(&mut rest)).await; // A reset is a hang-up too.
        rest
    }
}
