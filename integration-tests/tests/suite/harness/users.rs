//! Users, their permissions, and logging in as them. A user's password is its name with `-password` behind it.

use std::net::SocketAddr;

use super::*;

const TUNING: connection::TuneOk = connection::TuneOk { channel_max: 2047, frame_max: 131_072, heartbeat: 0 };

impl Http {
    pub async fn add_user(&self, name: &str, tags: &str) {
        self.put(&format!("/api/users/{name}"), json!({ "password": format!("{name}-password"), "tags": tags })).await;
    }

    pub async fn permit(&self, user: &str, vhost: &str, [configure, write, read]: [&str; 3]) {
        let path = format!("/api/permissions/{}/{user}", vhost.replace('/', "%2F"));
        self.put(&path, json!({ "configure": configure, "write": write, "read": read })).await;
    }
}

impl Raw {
    /// Asks to open a vhost, and leaves the answer unread.
    pub async fn ask_for(address: SocketAddr, user: &str, vhost: &str) -> Self {
        let mut raw = Self::dial(address).await;
        raw.log_in("PLAIN", format!("\0{user}\0{user}-password").as_bytes()).await;
        raw.tune(TUNING, vhost).await;
        raw
    }

    /// With channel 1 open.
    pub async fn connect_as(address: SocketAddr, user: &str, vhost: &str) -> Self {
        let mut raw = Self::ask_for(address, user, vhost).await;
        receive!(raw, Connection, connection::OpenOk);
        raw.open_channel(1).await;
        raw
    }

    /// Logs in, and opens `/` and channel 1.
    pub async fn enter(mut self, mechanism: &str, response: &[u8]) -> Self {
        self.log_in(mechanism, response).await;
        self.tune(TUNING, "/").await;
        receive!(self, Connection, connection::OpenOk);
        self.open_channel(1).await;
        self
    }

    /// Logs in, and says whether that was taken.
    pub async fn gets_in(mut self, mechanism: &str, response: &[u8]) -> bool {
        self.log_in(mechanism, response).await;
        match self.method().await {
            AMQPClass::Connection(connection::AMQPMethod::Tune(_)) => true,
            AMQPClass::Connection(connection::AMQPMethod::Close(close)) if close.reply_code == 403 => false,
            other => panic!("a login was answered with {other:?}"),
        }
    }

    /// `ok` if all that was sent has been taken, or else the reply text. Either way, a fresh channel is open after it.
    pub async fn outcome(&mut self) -> String {
        self.channel(channel::AMQPMethod::Close(Default::default()));
        let mut outcome = String::from("ok");
        loop {
            let frame = self.next_frame().await.expect("the broker hung up");
            match amq_protocol::frame::parse_frame(&frame[..]).unwrap().1 {
                amq_protocol::frame::AMQPFrame::Method(_, AMQPClass::Channel(method)) => match method {
                    channel::AMQPMethod::Close(close) => {
                        self.channel(channel::AMQPMethod::CloseOk(Default::default()));
                        outcome = close.reply_text.to_string();
                    }
                    channel::AMQPMethod::CloseOk(_) => break,
                    _ => {}
                },
                amq_protocol::frame::AMQPFrame::Method(0, method) => panic!("the connection got {method:?}"),
                _ => {}
            }
        }
        self.open_channel(self.channel).await;
        outcome
    }
}
