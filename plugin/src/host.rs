//! Safe wrappers of the tables through which a plugin calls Convoy, which is the plugin's host.

use std::ffi::{CStr, CString};
use std::mem::offset_of;
use std::ops::RangeInclusive;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{Header, Name, Region, abi};

/// The Convoy library, as a plugin sees it. It must not be used once the transport is dropped.
#[derive(Clone)]
pub struct Host(pub(crate) *const abi::Host);

/// A performance variable. It must not be used once the transport is dropped.
#[derive(Clone)]
pub struct Counter(*mut u64);

/// The callbacks to which a transport reports frames, completions and failures during a poll.
pub struct Sink(pub(crate) *mut abi::Sink);

/// Calls an entry of the table that `$this` points to, which takes that pointer first.
macro_rules! call {
    ($this:ident.$entry:ident($($argument:expr),*)) => {
        // SAFETY: the host keeps its table valid, and the arguments outlive the call.
        unsafe { ((*$this.0).$entry)($this.0, $($argument),*) }
    };
}

impl Host {
    /// Returns the parameter `btl_<plugin>_<name>`. `kind` is `INTEGER`, `SIZE` or `BOOLEAN` of
    /// [`abi`].
    pub fn number(
        &self,
        (name, level, help): (&str, u32, &str),
        kind: u32,
        default: i64,
        range: RangeInclusive<i64>,
    ) -> i64 {
        let (name, help) = (c_text(name), c_text(help));
        let (least, greatest) = range.into_inner();
        let parameter = parameter(&name, level, &help);
        call!(self.number(&abi::Parameter { kind, number: default, least, greatest, ..parameter }))
    }

    pub fn text(&self, (name, level, help): (&str, u32, &str), default: &CStr) -> String {
        let (name, help) = (c_text(name), c_text(help));
        let parameter = abi::Parameter { text: default.as_ptr(), ..parameter(&name, level, &help) };
        let text = call!(self.text(&parameter));
        // SAFETY: the host returns text that lasts until the next call.
        unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
    }

    /// Returns the variable `btl_<plugin>_<name>`. `kind` is `EVENTS`, `SUM` or `LEVEL` of [`abi`].
    pub fn counter(&self, name: &str, kind: u32, help: &str) -> Counter {
        Counter(call!(self.counter(c_text(name).as_ptr(), c_text(help).as_ptr(), kind)))
    }

    pub fn warn(&self, topic: &str, message: &str) {
        call!(self.warn(c_text(topic).as_ptr(), c_text(message).as_ptr()))
    }

    pub(crate) fn explain(&self, reason: &str) {
        call!(self.explain(c_text(reason).as_ptr()))
    }

    /// Returns this process's own peer number.
    pub fn me(&self) -> u32 {
        self.table().me
    }

    /// Returns the number of ranks in the job.
    pub fn ranks(&self) -> u32 {
        self.table().ranks
    }

    /// Returns how many ranks of the job share this host, or 1 if Convoy is too old to say.
    pub fn ranks_on_host(&self) -> u32 {
        self.newer_table().map_or(1, |table| table.ranks_on_host)
    }

    /// Whether the parameter `btl` names this plugin.
    pub fn is_requested(&self) -> bool {
        self.newer_table().is_some_and(|table| table.is_requested)
    }

    /// Whether the job goes on when a peer dies.
    pub fn is_fault_tolerant(&self) -> bool {
        self.newer_table().is_some_and(|table| table.is_fault_tolerant)
    }

    fn newer_table(&self) -> Option<&abi::Host> {
        // SAFETY: the table of every release begins with its size.
        (unsafe { (*self.0).size } > offset_of!(abi::Host, is_requested)).then(|| self.table())
    }

    pub fn my_name(&self) -> Name {
        self.table().my_name
    }

    /// Returns the address that this plugin published in `peer`, if it runs there. The first call
    /// for a peer asks the launcher, and waits if that peer has not started MPI.
    pub fn address_of(&self, peer: u32) -> Option<Vec<u8>> {
        let mut len = 0;
        let bytes = NonNull::new(call!(self.address_of(peer, &mut len)).cast_mut())?;
        // SAFETY: the host returns `len` bytes that last until the next call.
        Some(unsafe { NonNull::slice_from_raw_parts(bytes, len).as_ref() }.into())
    }

    pub fn describe(&self, peer: u32) -> String {
        let text = call!(self.describe(peer));
        // SAFETY: the host returns text that lasts until the next call.
        unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
    }

    pub fn find(&self, name: Name) -> Option<u32> {
        let mut peer = 0;
        call!(self.find(&name, &mut peer)).then_some(peer)
    }

    fn table(&self) -> &abi::Host {
        // SAFETY: the host keeps its table valid.
        unsafe { &*self.0 }
    }
}

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.cell().load(Relaxed).wrapping_add(amount));
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.cell().store(value, Relaxed);
    }

    #[inline]
    fn cell(&self) -> &AtomicU64 {
        // SAFETY: the host keeps the word, and reads it atomically.
        unsafe { AtomicU64::from_ptr(self.0) }
    }
}

impl Sink {
    #[inline]
    pub fn deliver(&mut self, from: u32, header: &Header, payload: &[u8]) {
        call!(self.deliver(from, header, payload.as_ptr(), payload.len()))
    }

    /// Asks for the memory into which a payload can be received directly. The transport passes the
    /// returned token to [`Sink::finished`] once the payload is there. If the result is `None`, it
    /// calls [`Sink::deliver`] instead.
    pub fn lend(&mut self, from: u32, header: &Header, len: usize) -> Option<(Region, u64)> {
        let mut token = 0;
        let start = NonNull::new(call!(self.lend(from, header, len, &mut token)))?;
        Some((Region::slice_from_raw_parts(start, len), token))
    }

    pub fn finished(&mut self, token: u64) {
        call!(self.finished(token))
    }

    /// Reports that no more frames will pass to or from `peer`. The transport has stopped using all
    /// memory that it borrowed for that peer, and reports none of those tokens. A host that is too
    /// old for this call ends the job instead.
    pub fn peer_failed(&mut self, peer: u32, message: &str) {
        // SAFETY: the sink of every release begins with its size.
        if unsafe { (*self.0).size } <= offset_of!(abi::Sink, peer_failed) {
            return self.failed(message);
        }
        call!(self.peer_failed(peer, c_text(message).as_ptr()))
    }

    /// Gives back a frame that may not have arrived, right before [`Sink::route_lost`] or
    /// [`Sink::peer_failed`]. It is for a transport that [can reset](crate::Transport::CAN_RESET).
    pub fn undelivered(&mut self, to: u32, header: &Header, payload: &[u8]) {
        if self.knows_lost_routes() {
            call!(self.undelivered(to, header, payload.as_ptr(), payload.len()))
        }
    }

    /// Reports that a connection has ended, and that the next frame begins a new one. There is no
    /// `message` if one of the two ends has chosen to close it. A host that is too old for this call
    /// fails the peer instead.
    pub fn route_lost(&mut self, peer: u32, message: Option<&str>) {
        if !self.knows_lost_routes() {
            return self.peer_failed(peer, message.unwrap_or("a connection was closed"));
        }
        let message = message.map(c_text);
        call!(self.route_lost(peer, message.as_deref().map_or(ptr::null(), CStr::as_ptr)))
    }

    fn knows_lost_routes(&self) -> bool {
        // SAFETY: the sink of every release begins with its size.
        unsafe { (*self.0).size > offset_of!(abi::Sink, route_lost) }
    }

    /// Reports that the transport cannot go on, which ends the job.
    pub fn failed(&mut self, message: &str) {
        call!(self.failed(c_text(message).as_ptr()))
    }
}

fn parameter(name: &CStr, level: u32, help: &CStr) -> abi::Parameter {
    abi::Parameter {
        size: size_of::<abi::Parameter>(),
        name: name.as_ptr(),
        help: help.as_ptr(),
        kind: abi::TEXT,
        level,
        number: 0,
        least: 0,
        greatest: 0,
        text: ptr::null(),
    }
}

pub(crate) fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}
