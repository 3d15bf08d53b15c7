//! The byte transfer layer: a BTL moves frames between two processes and knows nothing of MPI.
//!
//! A frame is a [`Header`] and a payload. The frames that one process sends to another arrive once
//! and in order, whichever call sent them. The exception is a frame of *bulk data*, which says where
//! it belongs and may take another link than the rest. No call blocks: a BTL whose buffers are full
//! refuses the frame, and the caller tries again after a later [`Btl::poll`].
//!
//! A *zero-copy* operation (a zero-copy send, a get or a put) works directly on the caller's
//! memory, and may finish after the call has returned. The *layer above* is the pml.

pub mod failover;
mod loopback;

use std::num::NonZeroU64;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

pub use loopback::Loopback;

use crate::accelerator::Dmabuf;
use crate::engine::Progress;
use crate::peer::{Peer, ProcTable};
use crate::{Error, Result, error};

/// The header of a frame. The BTL does not interpret it.
pub type Header = [u64; 4];

/// The id of an unfinished zero-copy operation. The layer above chooses it, and the BTL passes it
/// back to [`Sink::finished`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(pub u64);

/// The key with which a peer can reach a registered region. The layer above does not interpret it.
pub type Key = [u64; 4];

/// Memory that stays valid, and that its owner does not touch, until the operation on it ends.
pub type Region = NonNull<[u8]>;

/// The sizes at which the layer above changes protocol, in bytes of payload.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The eager limit. A longer message goes by rendezvous.
    pub eager: usize,
    /// The eager part of a rendezvous, which keeps the link busy until the CTS comes.
    pub rendezvous_eager: usize,
    /// The longest payload of [`Btl::send`] and [`Btl::send_with`]. It is a multiple of 64.
    pub copied_frame: usize,
    /// The longest payload of [`Btl::send_zero_copy`]. It is a multiple of 64, or 0 if the BTL has
    /// no zero-copy send.
    pub zero_copy_frame: usize,
    /// The shortest payload for which a zero-copy send is cheaper than a copy.
    pub zero_copy_threshold: usize,
    /// The most that one [`Btl::get`] or [`Btl::put`] moves, or 0 if it is not offered.
    pub get: usize,
}

impl Limits {
    /// The most bytes that one zero-copy operation may move. The pml keeps the length in 32 bits of
    /// the operation's [`Token`].
    pub const MAX_ZERO_COPY_LEN: usize = 1 << 30;
}

/// Whether a frame must leave at once, or may be batched with later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Now,
    /// More frames may follow, so the BTL may hold this one back and send them together. It sends
    /// the frame at the next poll or the next urgent frame, and within a bounded time even if the
    /// process never calls the BTL again.
    Burst,
    /// The frame is bulk data. It leaves at once, and may overtake other frames or be overtaken.
    Bulk,
}

/// How soon a zero-copy send should finish, so that the sender can reuse its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BufferRelease {
    /// The send should finish even if the receiver makes no MPI call, as an eager send does.
    Soon,
    /// The send may stay unfinished until the receiver has read the data. A rendezvous uses this,
    /// since it waits for the receiver anyway.
    OnReceive,
    /// The same holds, and the frame is [bulk data](Urgency::Bulk).
    Bulk,
}

/// The BTL has done nothing, and the caller may try again after a later poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refused;

impl Refused {
    /// Returns `Ok` if `is_done`, and otherwise `Err(Refused)`.
    #[inline(always)]
    pub fn unless(is_done: bool) -> Result<(), Self> {
        if is_done { Ok(()) } else { Err(Self) }
    }
}

/// The state in which a zero-copy operation is when the call that starts it returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Outcome {
    /// It is over, and its token will not be reported.
    Done,
    /// [`Sink::finished`] will report its token.
    Pending,
    /// Nothing was done.
    Refused,
}

/// An operation on an aligned 64-bit word of a peer.
#[derive(Clone, Copy, Debug)]
pub enum Atomic {
    FetchAdd(u64),
    CompareSwap { expected: u64, new: u64 },
}

/// A hint about a region, for a BTL's registration cache.
#[derive(Clone, Copy, Debug)]
pub enum Hint {
    /// The region stays mapped until [`Hint::Invalidate`], so the BTL may cache its registrations.
    Cacheable,
    /// The region may be unmapped soon, so the BTL must drop its cached registrations.
    Invalidate,
}

/// Whether a process may sleep, as far as one BTL is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sleep {
    /// There is work to do, so the process must poll again.
    No,
    AtMost(Duration),
    UntilWoken,
}

/// Names a word of a [shared area](Btl::shared_area), alike in all processes of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WordId(pub NonZeroU64);

/// The words of shared areas for which a process waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AwaitedWords {
    #[default]
    None,
    One(WordId),
    /// A write to any word wakes the process.
    Several,
}

/// The layer above, to which a BTL reports during [`Btl::poll`]. A sink never calls back into the
/// BTL.
pub trait Sink {
    /// Hands over a whole frame.
    fn deliver(&mut self, from: Peer, header: &Header, payload: &[u8]);

    /// Whether no receive is posted and no unexpected message is queued. If so, a BTL may leave the
    /// next frame to the next poll, when looking for that frame would cost a cache miss.
    fn has_nothing_pending(&self) -> bool {
        false
    }

    /// Whether the poll should return before it reads more of a peer's long frames. That is so if
    /// the sink has a CTS to send, or would have to copy the frames as unexpected messages.
    fn should_stop_polling(&self, _from: Peer) -> bool {
        false
    }

    /// Asks where to store the payload, of `len` bytes, of a frame of which only the header has
    /// arrived.
    ///
    /// If the sink returns a region, it has exactly `len` bytes. The BTL fills it, and reports the
    /// token to [`Sink::finished`] before it reports a frame that must follow this one. If the sink
    /// returns `None`, the BTL buffers the payload itself and calls [`Sink::deliver`].
    fn payload_destination(
        &mut self,
        from: Peer,
        header: &Header,
        len: usize,
    ) -> Option<(Region, Token)>;

    /// Reports that the BTL has finished with the memory of a zero-copy send, a get, a put, or a
    /// region from [`Sink::payload_destination`].
    fn finished(&mut self, token: Token);

    /// Reports that frames to or from `peer` were lost, and that no more will pass. The BTL has
    /// stopped using all memory that it borrowed for that peer, and will report none of those
    /// tokens. From now on it refuses the peer's frames. `cause` names the peer.
    fn peer_failed(&mut self, _peer: Peer, cause: Error) {
        self.failed(cause);
    }

    /// Gives back a frame that may not have arrived. A BTL that [can reset](Btl::can_reset) gives back
    /// all such frames, oldest first, right before [`Sink::route_lost`] or [`Sink::peer_failed`].
    fn undelivered(&mut self, _to: Peer, _header: &Header, _payload: &[u8]) {}

    /// Reports that the connection to `peer` has ended, after every frame that it has brought. The
    /// BTL has stopped using all memory that it borrowed for that peer, and will report none of
    /// those tokens. The next frame begins a new connection.
    ///
    /// There is no `cause` if one of the two ends has chosen to close the connection.
    fn route_lost(&mut self, peer: Peer, cause: Option<Error>) {
        self.peer_failed(peer, cause.unwrap_or_else(|| error!(Other, "a connection was closed")));
    }

    /// Reports that the BTL itself cannot go on, or that it cannot tell which peer has failed.
    /// That ends the job.
    fn failed(&mut self, error: Error);

    /// Tells the user of something that the job survives. Of a job's warnings with one topic, only
    /// the first is shown.
    fn warn(&mut self, _topic: &'static str, _message: String) {}
}

pub trait Btl {
    fn limits(&self) -> Limits;

    /// Returns what peers need to reach this process. The modex has it under the component's name.
    fn address(&self) -> Vec<u8>;

    /// Gives the BTL the proc table, in which it looks up its peers' addresses. It is called once,
    /// after this rank has published its own address.
    fn start(&mut self, proc_table: Rc<ProcTable>) -> Result<()>;

    /// Fails with the reason if this BTL cannot serve `peer`. The two ends of a pair must agree.
    ///
    /// The pml asks before its first send to a peer, but that peer's frames may arrive earlier.
    fn reaches(&mut self, peer: Peer) -> Result<(), String>;

    /// Names, for the user, the interface or the device by which frames now go to `peer`.
    fn path(&mut self, _peer: Peer) -> Option<String> {
        None
    }

    /// Returns the longest payload for the next frame of bulk data to `to`, which is a multiple of
    /// 64. A BTL that has several links shares short frames out among them.
    fn stripe_len(&mut self, _to: Peer) -> usize {
        usize::MAX
    }

    /// Sends a frame with `len` bytes of payload, which `fill` writes straight into the BTL's
    /// buffer. The frame is refused if the BTL's buffers are full.
    fn send_with(
        &mut self,
        to: Peer,
        header: &Header,
        len: usize,
        urgency: Urgency,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), Refused>;

    /// Sends a copy of `payload`. The frame is refused if the BTL's buffers are full.
    fn send(
        &mut self,
        to: Peer,
        header: &Header,
        payload: &[u8],
        urgency: Urgency,
    ) -> Result<(), Refused> {
        self.send_with(to, header, payload.len(), urgency, &mut |slot| {
            slot.copy_from_slice(payload)
        })
    }

    /// Sends `payload` straight from the caller's memory. The BTL may ignore `release`.
    ///
    /// # Safety
    /// `payload` stays readable until the operation is over.
    unsafe fn send_zero_copy(
        &mut self,
        _to: Peer,
        _header: &Header,
        _payload: Region,
        _token: Token,
        _release: BufferRelease,
    ) -> Outcome {
        Outcome::Refused
    }

    /// Lets `reader` get from `region` until [`Btl::deregister`], if this BTL can.
    fn register(&mut self, _reader: Peer, _region: Region) -> Option<Key> {
        None
    }

    fn deregister(&mut self, _key: Key) {}

    /// Fills `into` from `offset` of a peer's registered region. If the BTL refuses, the layer
    /// above asks the peer to send the remaining bytes in frames.
    ///
    /// # Safety
    /// `into` stays writable until the operation is over.
    unsafe fn get(
        &mut self,
        _from: Peer,
        _key: &Key,
        _offset: usize,
        _into: Region,
        _token: Token,
    ) -> Outcome {
        Outcome::Refused
    }

    /// Whether [`Btl::register_dmabuf`] is worth trying.
    fn takes_dmabufs(&self) -> bool {
        false
    }

    /// Lets every peer get from a GPU's memory, and this process get into it, until
    /// [`Btl::deregister`].
    fn register_dmabuf(&mut self, _dmabuf: &Dmabuf) -> Option<Key> {
        None
    }

    /// Works as [`Btl::get`] does, into some bytes of the dmabuf that has a key.
    ///
    /// # Safety
    /// Those bytes stay allocated and registered until the operation is over.
    unsafe fn get_into_dmabuf(
        &mut self,
        _from: Peer,
        _key: &Key,
        _offset: usize,
        _into: (&Key, Range<usize>),
        _token: Token,
    ) -> Outcome {
        Outcome::Refused
    }

    /// Lets every peer get from `region`, put to it and apply atomics to it, until
    /// [`Btl::deregister`], if this BTL can.
    fn expose(&mut self, _region: Region) -> Option<Key> {
        None
    }

    /// Writes `from` at `offset` of a peer's exposed region. When it is over, the bytes are there.
    /// A BTL may refuse a peer with which it has exchanged no frame.
    ///
    /// # Safety
    /// `from` stays readable until the operation is over.
    unsafe fn put(
        &mut self,
        _to: Peer,
        _key: &Key,
        _offset: usize,
        _from: Region,
        _token: Token,
    ) -> Outcome {
        Outcome::Refused
    }

    /// Changes the word at `offset` of a peer's exposed region, and fetches what it held. It is
    /// atomic only with respect to other calls of this method.
    ///
    /// # Safety
    /// `previous` stays writable until the operation is over.
    unsafe fn atomic(
        &mut self,
        _at: Peer,
        _key: &Key,
        _offset: usize,
        _operation: Atomic,
        _previous: NonNull<u64>,
        _token: Token,
    ) -> Outcome {
        Outcome::Refused
    }

    /// Passes a hint to the BTL's registration cache, if it has one.
    fn hint(&mut self, _hint: Hint, _region: Region) {}

    /// Returns the shared memory of a process of this host, which may be this one. Every process
    /// that this BTL reaches can use it. It is aligned to 128 bytes, and lasts as long as the BTL.
    fn shared_area(&self, _owner: Peer) -> Option<Region> {
        None
    }

    /// Says which words the process waits for. The call comes before each [`Btl::arm`], and again
    /// whenever the process begins to wait for another word while the BTL is armed.
    fn set_awaited_words(&mut self, _words: AwaitedWords) {}

    /// Wakes the processes that sleep for a word, after a write to it. No wake-up is lost: a
    /// process that calls [`Btl::arm`] later sees the write, and the descriptor of one that is
    /// armed already becomes readable, or it wakes by the time limit that `arm` returned.
    fn notify(&mut self, _word: WordId) {}

    /// Makes progress, and reports arrivals and completions to `sink`. One call does a bounded
    /// amount of work.
    fn poll(&mut self, sink: &mut dyn Sink) -> Progress;

    /// Returns the descriptor to sleep on, which is the same for the BTL's whole life.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;

    /// Prepares for the process to sleep on the descriptor, and returns how long it may sleep.
    /// Until [`Btl::disarm`], the descriptor becomes readable when a frame arrives, when an
    /// operation finishes, or when the BTL can take a frame that it refused before this call.
    ///
    /// Other threads may send and poll while the BTL is armed. The caller always calls `disarm`
    /// afterwards, even if this returns [`Sleep::No`].
    fn arm(&mut self) -> Sleep;

    /// Ends a sleep. The next poll sees whatever made the descriptor readable.
    fn disarm(&mut self);

    /// Whether the BTL has [`Btl::reset`] and [`Btl::probe`], and gives back the frames of a lost
    /// connection. Such a BTL is used through [`failover`].
    fn can_reset(&self) -> bool {
        false
    }

    /// Ends the connection to a peer at once. A later poll calls [`Sink::route_lost`], even if
    /// there was no connection.
    fn reset(&mut self, _peer: Peer) {}

    /// Returns whether a working connection to the peer exists. If not, the BTL keeps trying to make
    /// one, even to a peer that it has reported as failed, and reports none of the tries that fail.
    /// The poll after it has succeeded makes progress.
    fn probe(&mut self, _peer: Peer) -> bool {
        false
    }

    /// Begins to close the connection to a peer, so that either process can exit without the other
    /// seeing a failure. No frame is lost. Sending another frame opens a new connection.
    fn disconnect(&mut self, _peer: Peer) {}

    /// Whether [`Btl::disconnect`] still waits for the peer, which answers when it polls.
    fn is_disconnecting(&mut self, _peer: Peer) -> bool {
        false
    }

    /// Drops what the BTL keeps for a peer of another job, whose index may then go to another
    /// process. It is refused while the two are still connected.
    fn forget(&mut self, _peer: Peer) -> Result<(), Refused> {
        Ok(())
    }

    /// Whether the BTL reaches only this host, so that a checkpoint saves it as it is.
    fn is_within_host(&self) -> bool {
        false
    }

    /// Whether the BTL has [`Btl::evict`], without which a fault-tolerant job cannot use it.
    fn can_evict(&self) -> bool {
        true
    }

    /// Gives up a peer that is dead, and delivers the frames of its that have arrived. The call is
    /// repeated between polls until it returns `Ready`. The BTL then uses no memory that it borrowed
    /// for that peer, will report none of those tokens, and closes without waiting for that peer.
    fn evict(&mut self, _peer: Peer, _sink: &mut dyn Sink) -> Poll<()> {
        Poll::Ready(())
    }

    /// Advances the shutdown without blocking, and returns `Ready` when it is complete. Every frame
    /// that the BTL has accepted is still delivered.
    ///
    /// The pml calls this repeatedly until it returns `Ready`, and polls or sleeps between the
    /// calls. After the first call, only frames that were given back are sent. Every peer is
    /// shutting down too, or soon will be.
    fn close(&mut self) -> Poll<()>;
}
