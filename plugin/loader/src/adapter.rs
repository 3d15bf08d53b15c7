//! Implements Convoy's [`Btl`] trait by calling a plugin's table of C functions, which
//! `convoy_btl.h` documents.

use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::NonNull;
use std::rc::Rc;
use std::slice;
use std::task::Poll;
use std::time::Duration;

use convoy_core::accelerator::Dmabuf;
use convoy_core::btl::{
    Atomic, Btl, BufferRelease, Header, Hint, Key, Limits, Outcome, Refused, Region, Sink, Sleep,
    Token, Urgency,
};
use convoy_core::engine::Progress;
use convoy_core::peer::{Peer, ProcTable};
use convoy_core::{Result, ensure};
use convoy_plugin::abi;

use crate::host::Host;
use crate::sink::SinkAdapter;

pub struct Adapter {
    table: abi::Table,
    instance: abi::Btl,
    host: Rc<Host>,
}

/// Calls an entry on the instance, if the table has it.
macro_rules! call {
    ($this:ident.$entry:ident($($argument:expr),*)) => {
        // SAFETY: the instance is open, and `Btl` asks of its callers all that the header does.
        $this.table.$entry.map(|entry| unsafe { entry($this.instance, $($argument),*) })
    };
}

impl Adapter {
    pub fn open(table: abi::Table, host: Rc<Host>) -> Result<Self> {
        // SAFETY: the host stays where it is until the instance has been destroyed.
        let instance = table.open.map(|open| unsafe { open(host.table()) }).unwrap_or_default();
        ensure!(!instance.is_null(), Other, "{}", host.take_failure_reason());
        let adapter = Self { table, instance, host };
        let Limits { copied_frame, zero_copy_frame, .. } = adapter.limits();
        ensure!(
            copied_frame > 0 && (copied_frame | zero_copy_frame) % 64 == 0,
            Other,
            "its limits on a frame, {copied_frame} and {zero_copy_frame}, are not multiples of 64"
        );
        Ok(adapter)
    }

    #[inline]
    fn try_send<F: FnMut(&mut [u8])>(
        &mut self,
        to: Peer,
        header: &Header,
        len: usize,
        urgency: Urgency,
        mut fill: F,
    ) -> bool {
        unsafe extern "C" fn run<F: FnMut(&mut [u8])>(
            fill: *mut c_void,
            slot: *mut u8,
            len: usize,
        ) {
            // SAFETY: the plugin passes back our closure, and a slot of `len` bytes.
            unsafe {
                let slot = if len == 0 { &mut [] } else { slice::from_raw_parts_mut(slot, len) };
                (*fill.cast::<F>())(slot)
            }
        }
        let flags = if urgency == Urgency::Burst { abi::BURST } else { 0 };
        call!(self.send(to.0, header, len, flags, run::<F>, (&raw mut fill).cast())) == Some(true)
    }

    fn register_region(&mut self, reader: u32, region: Region) -> Option<Key> {
        let mut key = Key::default();
        call!(self.register_memory(reader, base_address(region), region.len(), &mut key))?
            .then_some(key)
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        call!(self.destroy());
    }
}

impl Btl for Adapter {
    fn limits(&self) -> Limits {
        let mut theirs = abi::Limits { size: size_of::<abi::Limits>(), ..Default::default() };
        call!(self.limits(&mut theirs));
        let zero_copy_frame = self.table.send_in_place.map_or(0, |_| theirs.in_place_frame);
        Limits {
            eager: theirs.eager,
            rendezvous_eager: theirs.eager,
            copied_frame: theirs.copied_frame,
            zero_copy_frame: zero_copy_frame.min(Limits::MAX_ZERO_COPY_LEN),
            zero_copy_threshold: theirs.in_place_from,
            get: theirs.get.min(Limits::MAX_ZERO_COPY_LEN),
        }
    }

    fn address(&self) -> Vec<u8> {
        let mut len = 0;
        let bytes = call!(self.address(&mut len)).filter(|bytes| !bytes.is_null());
        // SAFETY: the plugin returned `len` bytes.
        bytes.map_or_else(Vec::new, |bytes| unsafe { slice::from_raw_parts(bytes, len) }.into())
    }

    fn start(&mut self, proc_table: Rc<ProcTable>) -> Result<()> {
        self.host.proc_table.get_or_init(|| proc_table);
        ensure!(call!(self.start()) != Some(false), Other, "{}", self.host.take_failure_reason());
        Ok(())
    }

    fn reaches(&mut self, peer: Peer) -> Result<(), String> {
        let is_foreign = self.host.proc_table.get().is_some_and(|table| table.is_foreign(peer));
        if is_foreign && self.table.forget.is_none() {
            return Err("this plugin serves only the ranks of its own job".into());
        }
        if call!(self.reaches(peer.0)) == Some(true) {
            Ok(())
        } else {
            Err(self.host.take_failure_reason())
        }
    }

    fn send_with(
        &mut self,
        to: Peer,
        header: &Header,
        len: usize,
        urgency: Urgency,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), Refused> {
        Refused::unless(self.try_send(to, header, len, urgency, fill))
    }

    fn send(
        &mut self,
        to: Peer,
        header: &Header,
        payload: &[u8],
        urgency: Urgency,
    ) -> Result<(), Refused> {
        Refused::unless(
            self.try_send(to, header, payload.len(), urgency, |slot| slot.copy_from_slice(payload)),
        )
    }

    unsafe fn send_zero_copy(
        &mut self,
        to: Peer,
        header: &Header,
        payload: Region,
        token: Token,
        _: BufferRelease,
    ) -> Outcome {
        outcome(call!(self.send_in_place(
            to.0,
            header,
            base_address(payload),
            payload.len(),
            token.0
        )))
    }

    fn register(&mut self, reader: Peer, region: Region) -> Option<Key> {
        self.register_region(reader.0, region)
    }

    fn expose(&mut self, region: Region) -> Option<Key> {
        self.register_region(abi::EVERYONE, region)
    }

    fn deregister(&mut self, key: Key) {
        call!(self.deregister_memory(&key));
    }

    unsafe fn get(&mut self, from: Peer, key: &Key, at: usize, into: Region, t: Token) -> Outcome {
        outcome(call!(self.get(from.0, key, at, base_address(into), into.len(), t.0)))
    }

    fn takes_dmabufs(&self) -> bool {
        self.table.register_dmabuf.is_some() && self.table.get_into_dmabuf.is_some()
    }

    fn register_dmabuf(&mut self, dmabuf: &Dmabuf) -> Option<Key> {
        let mut key = Key::default();
        let dmabuf = abi::Dmabuf {
            size: size_of::<abi::Dmabuf>(),
            base: dmabuf.address,
            len: dmabuf.memory.len(),
            descriptor: dmabuf.descriptor.as_raw_fd(),
            vendor: dmabuf.vendor as u32,
            ordinal: dmabuf.ordinal,
        };
        call!(self.register_dmabuf(&dmabuf, &mut key))?.then_some(key)
    }

    unsafe fn get_into_dmabuf(
        &mut self,
        Peer(from): Peer,
        key: &Key,
        at: usize,
        (into, bytes): (&Key, Range<usize>),
        Token(token): Token,
    ) -> Outcome {
        outcome(call!(self.get_into_dmabuf(from, key, at, into, bytes.start, bytes.len(), token)))
    }

    unsafe fn put(&mut self, to: Peer, key: &Key, at: usize, from: Region, t: Token) -> Outcome {
        outcome(call!(self.put(to.0, key, at, base_address(from), from.len(), t.0)))
    }

    unsafe fn atomic(
        &mut self,
        Peer(at): Peer,
        key: &Key,
        offset: usize,
        operation: Atomic,
        previous: NonNull<u64>,
        Token(token): Token,
    ) -> Outcome {
        let (code, operand, expected) = match operation {
            Atomic::FetchAdd(amount) => (abi::FETCH_ADD, amount, 0),
            Atomic::CompareSwap { expected, new } => (abi::COMPARE_SWAP, new, expected),
        };
        let previous = previous.as_ptr();
        outcome(call!(self.atomic(at, key, offset, code, operand, expected, previous, token)))
    }

    fn hint(&mut self, hint: Hint, region: Region) {
        let hint = match hint {
            Hint::Cacheable => abi::LASTING,
            Hint::Invalidate => abi::LEAVING,
        };
        call!(self.hint(hint, base_address(region), region.len()));
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Progress {
        let mut adapter = SinkAdapter::new(sink);
        Progress::made_if(call!(self.poll(adapter.table())) == Some(true))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        let raw = call!(self.descriptor()).filter(|&raw| raw >= 0)?;
        // SAFETY: the plugin keeps it open until it is destroyed.
        Some(unsafe { BorrowedFd::borrow_raw(raw) })
    }

    fn arm(&mut self) -> Sleep {
        match call!(self.arm()).unwrap_or_default() {
            ..0 => Sleep::UntilWoken,
            0 => Sleep::No,
            nanoseconds => Sleep::AtMost(Duration::from_nanos(nanoseconds as u64)),
        }
    }

    fn disarm(&mut self) {
        call!(self.disarm());
    }

    fn path(&mut self, peer: Peer) -> Option<String> {
        let path = call!(self.path(peer.0)).filter(|path| !path.is_null())?;
        // SAFETY: the plugin returned text that lasts until the next call.
        Some(unsafe { crate::host::text(path) })
    }

    fn can_reset(&self) -> bool {
        self.table.reset.is_some() && self.table.probe.is_some()
    }

    fn reset(&mut self, peer: Peer) {
        call!(self.reset(peer.0));
    }

    fn probe(&mut self, peer: Peer) -> bool {
        call!(self.probe(peer.0)) == Some(true)
    }

    fn disconnect(&mut self, peer: Peer) {
        call!(self.disconnect(peer.0));
    }

    fn is_disconnecting(&mut self, peer: Peer) -> bool {
        call!(self.is_disconnecting(peer.0)) == Some(true)
    }

    fn forget(&mut self, peer: Peer) -> Result<(), Refused> {
        Refused::unless(call!(self.forget(peer.0)) != Some(false))
    }

    fn can_evict(&self) -> bool {
        self.table.evict.is_some() || self.can_reset()
    }

    fn evict(&mut self, peer: Peer, _: &mut dyn Sink) -> Poll<()> {
        if call!(self.evict(peer.0)) == Some(false) { Poll::Pending } else { Poll::Ready(()) }
    }

    fn close(&mut self) -> Poll<()> {
        let is_closed = call!(self.close()) == Some(true);
        if is_closed { Poll::Ready(()) } else { Poll::Pending }
    }
}

fn base_address(region: Region) -> *mut u8 {
    region.as_ptr().cast()
}

fn outcome(code: Option<u32>) -> Outcome {
    match code {
        Some(abi::DONE) => Outcome::Done,
        Some(abi::PENDING) => Outcome::Pending,
        _ => Outcome::Refused,
    }
}
