//! The sink: the table of callbacks to which a plugin reports frames and completions during a poll.
//! Each forwards to the pml's [`Sink`], and `convoy_btl.h` documents them.

use std::ffi::c_char;
use std::{ptr, slice};

use convoy_core::btl::{Header, Sink, Token};
use convoy_core::error;
use convoy_core::peer::Peer;
use convoy_plugin::abi;

/// The table comes first, so that a pointer to it is a pointer to the whole.
#[repr(C)]
pub struct SinkAdapter<'a> {
    table: abi::Sink,
    sink: &'a mut dyn Sink,
}

impl<'a> SinkAdapter<'a> {
    #[inline]
    pub fn new(sink: &'a mut dyn Sink) -> Self {
        let size = size_of::<abi::Sink>();
        let table = abi::Sink {
            size,
            deliver,
            lend,
            finished,
            failed,
            peer_failed,
            undelivered,
            route_lost,
        };
        Self { table, sink }
    }

    #[inline]
    pub fn table(&mut self) -> *mut abi::Sink {
        ptr::from_mut(self).cast()
    }
}

/// Defines entries whose bodies see the real sink as `$sink`.
macro_rules! entries {
    ($(fn $entry:ident($sink:ident $(, $name:ident: $type:ty)*) $(-> $result:ty)? $body:block)+) => {$(
        unsafe extern "C" fn $entry(table: *mut abi::Sink, $($name: $type),*) $(-> $result)? {
            // SAFETY: a plugin passes back the table that it was given, with valid arguments.
            unsafe {
                let $sink = &mut *(*table.cast::<SinkAdapter<'_>>()).sink;
                $body
            }
        }
    )+};
}

entries! {
    fn deliver(sink, from: u32, header: &Header, payload: *const u8, len: usize) {
        let payload = if len == 0 { &[] } else { slice::from_raw_parts(payload, len) };
        sink.deliver(Peer(from), header, payload)
    }

    fn lend(sink, from: u32, header: &Header, len: usize, token: &mut u64) -> *mut u8 {
        let Some((region, destination)) = sink.payload_destination(Peer(from), header, len) else {
            return ptr::null_mut();
        };
        *token = destination.0;
        region.as_ptr().cast()
    }

    fn finished(sink, token: u64) {
        sink.finished(Token(token))
    }

    fn failed(sink, message: *const c_char) {
        sink.failed(error!(Other, "{}", crate::host::text(message)))
    }

    fn undelivered(sink, to: u32, header: &Header, payload: *const u8, len: usize) {
        let payload = if len == 0 { &[] } else { slice::from_raw_parts(payload, len) };
        sink.undelivered(Peer(to), header, payload)
    }

    fn route_lost(sink, peer: u32, message: *const c_char) {
        let cause = (!message.is_null()).then(|| error!(Other, "{}", crate::host::text(message)));
        sink.route_lost(Peer(peer), cause)
    }

    fn peer_failed(sink, peer: u32, message: *const c_char) {
        sink.peer_failed(Peer(peer), error!(Other, "{}", crate::host::text(message)))
    }
}
