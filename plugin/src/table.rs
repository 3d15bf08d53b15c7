//! Turns a [`Transport`] into the table of C functions that Convoy, the plugin's host, calls.

use std::ffi::{CStr, CString, c_char};
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};

use crate::abi::{self, Btl, Table};
use crate::host::c_text;
use crate::{Atomic, Header, Host, Key, Limits, Outcome, Region, Remote, Sink, Transport};

struct Instance<T> {
    transport: T,
    host: Host,
    /// The text that the last call of `path` returned.
    path: Option<CString>,
}

impl<T> Instance<T> {
    fn succeeded(&self, result: Result<(), String>) -> bool {
        result.inspect_err(|reason| self.host.explain(reason)).is_ok()
    }
}

fn region(start: *const u8, len: usize) -> Region {
    Region::slice_from_raw_parts(NonNull::new(start.cast_mut()).unwrap_or(NonNull::dangling()), len)
}

/// Makes an entry whose body sees the instance as `$it`.
macro_rules! entry {
    (|$it:ident $(, $name:ident: $type:ty)*| -> $result:ty $body:block) => {{
        unsafe extern "C" fn entry<T: Transport>(btl: Btl, $($name: $type),*) -> $result {
            // SAFETY: the host passes what `open` returned, makes one call at a time, and keeps
            // the promises of `convoy_btl.h` about the other arguments.
            unsafe {
                let $it = &mut *btl.cast::<Instance<T>>();
                $body
            }
        }
        Some(entry::<T>)
    }};
}

unsafe extern "C" fn declare<T: Transport>(host: *const abi::Host) {
    T::declare(&Host(host));
}

unsafe extern "C" fn open<T: Transport>(host: *const abi::Host) -> Btl {
    let host = Host(host);
    match T::open(host.clone()) {
        Ok(transport) => Box::into_raw(Box::new(Instance { transport, host, path: None })).cast(),
        Err(reason) => {
            host.explain(&reason);
            ptr::null_mut()
        }
    }
}

unsafe extern "C" fn destroy<T>(btl: Btl) {
    // SAFETY: the host passes what `open` returned, and never uses it again.
    drop(unsafe { Box::from_raw(btl.cast::<Instance<T>>()) });
}

#[rustfmt::skip]
pub const fn table<T: Transport>() -> Table {
    Table {
        size: size_of::<Table>(),
        version: abi::VERSION,
        priority: T::PRIORITY,
        help: T::HELP.as_ptr(),
        declare: Some(declare::<T>),
        open: Some(open::<T>),
        destroy: Some(destroy::<T>),
        limits: entry!(|it, limits: &mut Limits| -> () { it.transport.limits(limits) }),
        address: entry!(|it, len: &mut usize| -> *const u8 {
            let address = it.transport.address();
            *len = address.len();
            address.as_ptr()
        }),
        start: entry!(|it| -> bool {
            let result = it.transport.start();
            it.succeeded(result)
        }),
        reaches: entry!(|it, peer: u32| -> bool {
            let result = it.transport.reaches(peer);
            it.succeeded(result)
        }),
        send: entry!(|it, to: u32, header: &Header, len: usize, flags: u32, fill: abi::Fill,
                      source: *mut std::ffi::c_void| -> bool {
            let fill = |slot: &mut [u8]| fill(source, slot.as_mut_ptr(), slot.len());
            it.transport.send(to, header, len, flags & abi::BURST != 0, fill)
        }),
        poll: entry!(|it, sink: *mut abi::Sink| -> bool { it.transport.poll(&mut Sink(sink)) }),
        descriptor: entry!(|it| -> i32 { it.transport.descriptor().as_raw_fd() }),
        arm: entry!(|it| -> i64 {
            it.transport.arm().and_then(|time| time.as_nanos().try_into().ok()).unwrap_or(-1)
        }),
        disarm: entry!(|it| -> () { it.transport.disarm() }),
        close: entry!(|it| -> bool { it.transport.close() }),
        send_in_place: entry!(|it, to: u32, header: &Header, start: *const u8, len: usize,
                               token: u64| -> u32 {
            it.transport.send_in_place(to, header, region(start, len), token) as u32
        }),
        register_memory: entry!(|it, reader: u32, start: *mut u8, len: usize,
                                 key: &mut Key| -> bool {
            let reader = (reader != abi::EVERYONE).then_some(reader);
            it.transport.register(reader, region(start, len)).map(|made| *key = made).is_some()
        }),
        deregister_memory: entry!(|it, key: &Key| -> () { it.transport.deregister(key) }),
        get: entry!(|it, peer: u32, key: &Key, offset: usize, start: *mut u8, len: usize,
                     token: u64| -> u32 {
            it.transport.get(Remote { peer, key: *key, offset }, region(start, len), token) as u32
        }),
        put: entry!(|it, peer: u32, key: &Key, offset: usize, start: *mut u8, len: usize,
                     token: u64| -> u32 {
            it.transport.put(Remote { peer, key: *key, offset }, region(start, len), token) as u32
        }),
        atomic: entry!(|it, peer: u32, key: &Key, offset: usize, operation: u32, operand: u64,
                        expected: u64, previous: *mut u64, token: u64| -> u32 {
            let operation = match operation {
                abi::FETCH_ADD => Atomic::FetchAdd(operand),
                abi::COMPARE_SWAP => Atomic::CompareSwap { expected, new: operand },
                _ => return Outcome::Refused as u32,
            };
            let (at, previous) = (Remote { peer, key: *key, offset }, NonNull::new_unchecked(previous));
            it.transport.atomic(at, operation, previous, token) as u32
        }),
        hint: entry!(|it, hint: u32, start: *mut u8, len: usize| -> () {
            match hint {
                abi::LASTING => it.transport.lasting(region(start, len)),
                abi::LEAVING => it.transport.leaving(region(start, len)),
                _ => {}
            }
        }),
        path: entry!(|it, peer: u32| -> *const c_char {
            it.path = it.transport.path(peer).as_deref().map(c_text);
            it.path.as_deref().map_or(ptr::null(), CStr::as_ptr)
        }),
        disconnect: entry!(|it, peer: u32| -> () { it.transport.disconnect(peer) }),
        is_disconnecting: entry!(|it, peer: u32| -> bool { it.transport.is_disconnecting(peer) }),
        forget: match T::CAN_FORGET {
            true => entry!(|it, peer: u32| -> bool { it.transport.forget(peer) }),
            false => None,
        },
        reset: match T::CAN_RESET {
            true => entry!(|it, peer: u32| -> () { it.transport.reset(peer) }),
            false => None,
        },
        probe: entry!(|it, peer: u32| -> bool { it.transport.probe(peer) }),
        evict: match T::CAN_EVICT {
            true => entry!(|it, peer: u32| -> bool { it.transport.evict(peer) }),
            false => None,
        },
        register_dmabuf: match T::TAKES_DMABUFS {
            true => entry!(|it, dmabuf: &abi::Dmabuf, key: &mut Key| -> bool {
                it.transport.register_dmabuf(dmabuf).map(|made| *key = made).is_some()
            }),
            false => None,
        },
        get_into_dmabuf: entry!(|it, peer: u32, key: &Key, offset: usize, into: &Key, start: usize,
                                 len: usize, token: u64| -> u32 {
            let from = Remote { peer, key: *key, offset };
            it.transport.get_into_dmabuf(from, into, start..start + len, token) as u32
        }),
    }
}
