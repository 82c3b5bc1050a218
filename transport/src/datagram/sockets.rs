//! A node's datagram sockets, and the system calls that move many datagrams at once.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::task::{Context, Poll};

use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::{Interest, ReadBuf};
use tokio::net::{UdpSocket, UnixDatagram};

use super::sender::Outlet;
use super::{Medium, Terms};

/// What each socket asks for as its buffers. The kernel grants no more than `net.core.rmem_max` and `wmem_max`.
const BUFFER_BYTES: usize = 8 * 1024 * 1024;

/// The most that one UDP write may hold, and one read can give.
const MAX_WRITE_BYTES: usize = 65_000;
const MAX_READ_BYTES: usize = 65_535;

/// The reads that one system call makes.
const READS_PER_CALL: usize = 8;

/// The sockets that a node needs for some terms, bound and not yet in use.
#[derive(Debug)]
pub struct Sockets {
    /// At the node's own address. It sends all UDP, and receives what is for this node alone.
    own: Option<Socket>,
    groups: Vec<Socket>,
    unix: Option<Socket>,
}

impl Sockets {
    /// Binds them for a node that is known as `address` and listens at `bind`. Groups are joined only if it `receives`.
    pub fn bind(address: &str, bind: SocketAddr, terms: &[Terms], receives: bool) -> io::Result<Self> {
        let mut sockets = Self { own: None, groups: Vec::new(), unix: None };
        let (mut joined, hops) = (Vec::new(), terms.iter().map(|terms| terms.hops).max().unwrap_or(1));
        for terms in terms {
            let (slot, address) = match terms.medium {
                Medium::Unix => (&mut sockets.unix, unix_address(address)?),
                _ => (&mut sockets.own, bind.into()),
            };
            let socket = match slot.take() {
                Some(socket) => socket,
                None => open(address.domain()).and_then(|socket| socket.bind(&address).map(|()| socket))?,
            };
            if let Medium::Multicast(group) = terms.medium {
                let IpAddr::V4(interface) = bind.ip() else {
                    return Err(io::Error::other("multicast needs an IPv4 address"));
                };
                socket.set_multicast_if_v4(&interface)?;
                socket.set_multicast_ttl_v4(hops.into())?;
                if receives && !joined.contains(&group) {
                    joined.push(group);
                    sockets.groups.push(join(group, interface)?);
                }
            }
            *slot = Some(socket);
        }
        Ok(sockets)
    }
}

fn open(domain: Domain) -> io::Result<Socket> {
    let socket = Socket::new(domain, Type::DGRAM.nonblocking(), None)?;
    socket.set_recv_buffer_size(BUFFER_BYTES)?;
    socket.set_send_buffer_size(BUFFER_BYTES)?;
    Ok(socket)
}

fn join(group: SocketAddrV4, interface: Ipv4Addr) -> io::Result<Socket> {
    let socket = open(Domain::IPV4)?;
    socket.set_reuse_address(true)?;
    socket.bind(&group.into())?;
    socket.join_multicast_v4(group.ip(), &interface)?;
    Ok(socket)
}

/// A name in the abstract namespace, which needs no folder and goes with its process.
pub(super) fn unix_address(address: &str) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0warren/{address}"))
}

/// The same, on a shard.
pub(super) struct Ports {
    /// The one that sends comes first.
    udp: Vec<(UdpSocket, UdpSocketState)>,
    unix: Option<UnixDatagram>,
    reads: Vec<u8>,
    write: Vec<u8>,
    /// The last failure to send, so that a lasting one is logged once.
    failure: Option<ErrorKind>,
}

/// Where one stream goes.
pub(super) enum Target {
    Udp(SocketAddr),
    /// Unread datagrams count against their sender's socket, so each receiver is sent to from its own.
    Unix(Socket, SockAddr),
}

impl Target {
    pub fn unix(address: &str) -> io::Result<Self> {
        Ok(Self::Unix(open(Domain::UNIX)?, unix_address(address)?))
    }
}

impl Ports {
    pub fn new(Sockets { own, groups, unix }: Sockets) -> io::Result<Self> {
        let adopt = |socket: Socket| {
            let state = UdpSocketState::new((&socket).into())?;
            io::Result::Ok((UdpSocket::from_std(socket.into())?, state))
        };
        let udp = own.into_iter().chain(groups).map(adopt).collect::<Result<_, _>>()?;
        let unix = unix.map(|socket| UnixDatagram::from_std(socket.into())).transpose()?;
        Ok(Self { udp, unix, reads: vec![0; READS_PER_CALL * MAX_READ_BYTES], write: Vec::new(), failure: None })
    }

    /// Reads each socket once, and gives `take` every datagram and whether it came over UDP. Ready if there were any.
    pub fn poll_read(&mut self, context: &mut Context<'_>, mut take: impl FnMut(&[u8], bool)) -> Poll<()> {
        let mut result = Poll::Pending;
        for (socket, state) in &self.udp {
            while let Poll::Ready(Ok(())) = socket.poll_recv_ready(context) {
                let read = socket.try_io(Interest::READABLE, || read_udp(state, socket, &mut self.reads, &mut take));
                if !read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                    result = Poll::Ready(());
                    break;
                }
            }
        }
        for socket in std::iter::repeat_n(self.unix.as_ref(), READS_PER_CALL).flatten() {
            let mut room = ReadBuf::new(&mut self.reads);
            let Poll::Ready(_) = socket.poll_recv(context, &mut room) else { break };
            take(room.filled(), false);
            result = Poll::Ready(());
        }
        result
    }

    /// What sends to `target`. With none, all is lost.
    pub fn to<'a>(&'a mut self, target: Option<&'a Target>) -> impl Outlet + 'a {
        Aimed(self, target)
    }

    /// Sends the first of `datagrams`, and as many more as one system call takes. Gives their number.
    fn write(&mut self, target: &Target, datagrams: &[&[u8]]) -> (usize, io::Result<()>) {
        let size = datagrams[0].len();
        let (destination, socket, udp) = match (target, self.udp.first()) {
            (Target::Unix(socket, address), _) => return (1, socket.send_to(datagrams[0], address).map(drop)),
            (Target::Udp(address), Some((socket, udp))) => (*address, socket, udp),
            _ => return (datagrams.len(), Err(io::Error::other("this node's topology has no UDP transport"))),
        };
        // The kernel cuts a write into datagrams of one size, but for the last, which may be smaller.
        let most = udp.max_gso_segments().min(MAX_WRITE_BYTES / size).clamp(1, datagrams.len());
        let even = datagrams[..most].iter().take_while(|datagram| datagram.len() == size).count();
        let count = even + usize::from(even < most && datagrams[even].len() < size);
        self.write.clear();
        datagrams[..count].iter().for_each(|datagram| self.write.extend_from_slice(datagram));
        let transmit =
            Transmit { destination, ecn: None, contents: &self.write, segment_size: Some(size), src_ip: None };
        match udp.try_send(socket.into(), &transmit) {
            // The device cannot do that, as the library has now learnt.
            Err(_) if count > udp.max_gso_segments() => (0, Ok(())),
            result => (count, result),
        }
    }
}

fn read_udp(
    udp: &UdpSocketState,
    socket: &UdpSocket,
    room: &mut [u8],
    take: &mut impl FnMut(&[u8], bool),
) -> io::Result<()> {
    let mut chunks = room.chunks_mut(MAX_READ_BYTES);
    let mut buffers: [_; READS_PER_CALL] = std::array::from_fn(|_| IoSliceMut::new(chunks.next().unwrap_or_default()));
    let mut reads = [RecvMeta::default(); READS_PER_CALL];
    let count = udp.recv(socket.into(), &mut buffers, &mut reads)?;
    for (buffer, read) in buffers.iter().zip(&reads[..count]) {
        buffer[..read.len].chunks(read.stride.max(1)).for_each(|datagram| take(datagram, true));
    }
    Ok(())
}

struct Aimed<'a>(&'a mut Ports, Option<&'a Target>);

impl Outlet for Aimed<'_> {
    fn send(&mut self, datagrams: &[&[u8]]) -> usize {
        let (Self(ports, Some(target)), mut sent) = (self, 0) else { return datagrams.len() };
        while sent < datagrams.len() {
            let (count, result) = ports.write(target, &datagrams[sent..]);
            match result {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if ports.failure.replace(error.kind()) != Some(error.kind()) => {
                    tracing::warn!("datagrams to {} are lost: {error}", target.describe());
                }
                _ => {}
            }
            sent += count;
        }
        sent
    }
}

impl Target {
    fn describe(&self) -> String {
        match self {
            Self::Udp(address) => address.to_string(),
            Self::Unix(_, address) => {
                format!("@{}", address.as_abstract_namespace().unwrap_or_default().escape_ascii())
            }
        }
    }
}
