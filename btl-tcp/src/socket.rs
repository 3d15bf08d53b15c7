//! Non-blocking TCP sockets: their options, and the system calls that move bytes.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, SockRef, TcpKeepalive, Type};

use crate::settings::Settings;

/// Keepalive gives up on a silent host after 60 s. A live host's kernel answers the probes whatever
/// its ranks are doing, so they never end a healthy job.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(5))
    .with_retries(6);

/// How long a link may be silent before another is tried. TCP has retransmitted three times by then,
/// and has recovered from an outage of a second.
pub const SILENCE_BEFORE_FAILOVER: Duration = Duration::from_secs(3);

const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);

pub struct Socket(TcpStream);

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Socket {
    /// Starts to connect. A send fails with `WouldBlock` until the connection is established.
    pub fn connect(to: SocketAddr, settings: &Settings) -> io::Result<Self> {
        let socket = new_socket(to, settings)?;
        match socket.connect(&to.into()) {
            Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => Err(error),
            _ => Ok(Self(TcpStream::from_std(socket.into()))),
        }
    }

    pub fn accept(listener: &TcpListener) -> io::Result<Self> {
        open_raising_fd_limit(|| listener.accept()).map(|(stream, _)| Self(stream))
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.register(&mut self.0, token, BOTH_WAYS)
    }

    pub fn reregister(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.reregister(&mut self.0, token, BOTH_WAYS)
    }

    #[inline]
    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::net::send(&self.0, bytes, SendFlags::NOSIGNAL)?)
    }

    /// Sends several slices in one call. With `more`, the kernel holds a short segment back until
    /// the next write (`MSG_MORE`).
    pub fn send_vectored(&self, slices: &[IoSlice<'_>], more: bool) -> io::Result<usize> {
        let flags = SendFlags::NOSIGNAL | if more { SendFlags::MORE } else { SendFlags::empty() };
        Ok(rustix::net::sendmsg(&self.0, slices, &mut SendAncillaryBuffer::default(), flags)?)
    }

    /// Reads from the socket. Fails with `UnexpectedEof` at the end of the stream.
    #[inline]
    pub fn receive(&self, into: &mut [u8]) -> io::Result<usize> {
        fail_at_eof(rustix::net::recv(&self.0, into, RecvFlags::empty())?.0)
    }

    pub fn receive_vectored(&self, first: &mut [u8], second: &mut [u8]) -> io::Result<usize> {
        fail_at_eof(rustix::io::readv(&self.0, &mut [first, second].map(IoSliceMut::new))?)
    }

    /// Returns whether the kernel holds bytes that have not been read.
    pub fn has_input(&self) -> bool {
        rustix::io::ioctl_fionread(self).is_ok_and(|bytes| bytes > 0)
    }

    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    pub fn peer_address(&self) -> io::Result<SocketAddr> {
        self.0.peer_addr()
    }

    /// Returns the time since the last acknowledgement, if the kernel awaits one for data or for a
    /// probe. A peer that does not read still acknowledges those.
    pub fn unanswered_for(&self) -> Option<Duration> {
        // SAFETY: the structure is plain data, of which the kernel fills at most `len` bytes.
        let info = unsafe {
            let (mut info, mut len) =
                (mem::zeroed::<libc::tcp_info>(), size_of::<libc::tcp_info>() as _);
            let (socket, place) = (self.0.as_raw_fd(), (&raw mut info).cast());
            libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut len);
            info
        };
        (info.tcpi_unacked > 0 || info.tcpi_probes > 0)
            .then(|| Duration::from_millis(info.tcpi_last_ack_recv.into()))
    }

    /// Makes the kernel end the connection after a few seconds of silence, or undoes that. It is
    /// only for a handshake, during which the peer's window cannot be full.
    pub fn fail_soon_if_silent(&self, is_wanted: bool) -> io::Result<()> {
        const SECOND: Duration = Duration::from_secs(1);
        let frequent = KEEPALIVE.with_time(SECOND).with_interval(SECOND);
        let socket = SockRef::from(&self.0);
        socket.set_tcp_keepalive(if is_wanted { &frequent } else { &KEEPALIVE })?;
        socket.set_tcp_user_timeout(is_wanted.then_some(SILENCE_BEFORE_FAILOVER))
    }

    pub fn half_close(&self) -> io::Result<()> {
        self.0.shutdown(Shutdown::Write)
    }

    /// Resets the connection. A plain close would go on sending what the kernel holds, which may be
    /// the program's own pages.
    pub fn abort(self) {
        // The socket closes even if the option cannot be set.
        let _ = SockRef::from(&self.0).set_linger(Some(Duration::ZERO));
    }
}

#[inline]
fn fail_at_eof(count: usize) -> io::Result<usize> {
    if count == 0 {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "closed by the other end"));
    }
    Ok(count)
}

/// Opens a listening socket. The sockets that it accepts inherit its options.
pub fn listen(on: SocketAddr, settings: &Settings) -> io::Result<TcpListener> {
    let socket = new_socket(on, settings)?;
    if on.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    // A narrow range of ports must not be used up by the last job's closed connections.
    socket.set_reuse_address(on.port() != 0)?;
    socket.bind(&on.into())?;
    // Clients wait in the backlog while this rank computes. The kernel lowers the figure to
    // net.core.somaxconn.
    socket.listen(i32::MAX)?;
    Ok(TcpListener::from_std(socket.into()))
}

fn new_socket(address: SocketAddr, settings: &Settings) -> io::Result<socket2::Socket> {
    let domain = Domain::for_address(address);
    let socket =
        open_raising_fd_limit(|| socket2::Socket::new(domain, Type::STREAM.nonblocking(), None))?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    choose_congestion_control(&socket, &settings.congestion)?;
    if settings.sndbuf > 0 {
        socket.set_send_buffer_size(settings.sndbuf)?;
    }
    if settings.rcvbuf > 0 {
        socket.set_recv_buffer_size(settings.rcvbuf)?;
    }
    Ok(socket)
}

/// Describes each buffer size that the kernel has cut short on a socket with these settings.
pub fn capped_buffer_sizes(socket: &TcpListener, settings: &Settings) -> Vec<String> {
    let socket = SockRef::from(socket);
    let sizes = [
        ("sndbuf", settings.sndbuf, socket.send_buffer_size(), "wmem_max"),
        ("rcvbuf", settings.rcvbuf, socket.recv_buffer_size(), "rmem_max"),
    ];
    let describe = |(name, wanted, reported, limit): (_, usize, io::Result<usize>, _)| {
        // The kernel reports twice the size, since it adds room for its own records (socket(7)).
        let granted = reported.ok().map(|size| size / 2).filter(|&size| size < wanted)?;
        Some(format!(
            "btl_tcp_{name} is {wanted}, but net.core.{limit} holds it to {granted}, which may \
             be slower than leaving the size to the kernel; raise that limit, or unset the parameter"
        ))
    };
    sizes.into_iter().filter_map(describe).collect()
}

/// Returns the size up to which the kernel may grow a send buffer.
pub fn largest_send_buffer(settings: &Settings) -> usize {
    let limits = std::fs::read_to_string("/proc/sys/net/ipv4/tcp_wmem").unwrap_or_default();
    let automatic = limits.split_whitespace().last().and_then(|size| size.parse().ok());
    settings.sndbuf.max(automatic.unwrap_or(0))
}

/// Sets the congestion control. This must precede the connection, because a socket that has begun
/// to pace under bbr goes on pacing under any other algorithm.
fn choose_congestion_control(socket: &socket2::Socket, wanted: &str) -> io::Result<()> {
    if !wanted.is_empty() {
        return socket.set_tcp_congestion(wanted.as_bytes()).map_err(|why| {
            let remedy = "choose from net.ipv4.tcp_allowed_congestion_control";
            io::Error::new(why.kind(), format!("btl_tcp_congestion is {wanted:?}: {why}; {remedy}"))
        });
    }
    if socket.tcp_congestion().is_ok_and(|name| name.starts_with(b"bbr")) {
        // Only root may choose freely. If neither algorithm is allowed, bbr still works.
        let _ = socket.set_tcp_congestion(b"cubic").or_else(|_| socket.set_tcp_congestion(b"reno"));
    }
    Ok(())
}

/// Runs `open`, and raises the soft limit on descriptors if that limit makes it fail.
///
/// When no descriptor is left, it fails with `QuotaExceeded` and a message that names the limit.
pub fn open_raising_fd_limit<T>(mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let errno = |result: &io::Result<T>| result.as_ref().err().and_then(Errno::from_io_error);
    let mut open = || convoy_core::descriptor::with_stdio_reserved(&mut open);
    let mut result = open();
    if errno(&result) == Some(Errno::MFILE) {
        let maximum = getrlimit(Resource::Nofile).maximum;
        if setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).is_ok() {
            result = open();
        }
    }
    let message = match errno(&result) {
        Some(Errno::MFILE) => format!(
            "this process has reached its limit of {} open files, and needs one for each TCP \
             peer; raise the hard limit (ulimit -Hn, RLIMIT_NOFILE)",
            getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
        ),
        Some(Errno::NFILE) => {
            "this host has reached its limit of open files; raise fs.file-max".into()
        }
        _ => return result,
    };
    Err(io::Error::new(ErrorKind::QuotaExceeded, message))
}
