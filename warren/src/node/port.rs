use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

use socket2::{Domain, Socket, Type};

use crate::HostPort;
use crate::error::{Context, Error};

/// Connections that may wait to be accepted, so that a storm of them waits and is not dropped. The kernel may lower it.
const BACKLOG: i32 = 16_384;

/// A port that is bound, so that a clash shows at once, but that refuses connections until it is opened.
pub(super) struct Port {
    socket: Socket,
    failure: String,
}

pub(super) fn resolve(address: &HostPort) -> io::Result<SocketAddr> {
    (address.host.as_str(), address.port).to_socket_addrs()?.next().ok_or(io::ErrorKind::AddrNotAvailable.into())
}

impl Port {
    pub(super) fn bind(address: &HostPort, callers: &str) -> Result<Self, Error> {
        let bind = || -> io::Result<Socket> {
            let address = resolve(address)?;
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.bind(&address.into())?;
            Ok(socket)
        };
        let failure = format!("cannot listen for {callers} on {address}");
        Ok(Self { socket: bind().context(&failure)?, failure })
    }

    pub(super) fn open(self) -> Result<TcpListener, Error> {
        self.socket.listen(BACKLOG).and_then(|()| self.socket.set_nonblocking(true)).context(self.failure)?;
        Ok(self.socket.into())
    }
}
