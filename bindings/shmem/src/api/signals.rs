//! Puts that signal their arrival (OpenSHMEM 1.5, "Signaling Operations").

use convoy_shmem_table::Completion::{self, AtQuiet, AtReturn};
use convoy_shmem_table::{Access, Atomic, Targets};

use super::prelude::*;
use crate::args::byte_len;
use crate::memory::Place;
use crate::transfer::copy;

const SIGNAL_SET: c_int = 1;
const SIGNAL_ADD: c_int = 2;
/// Data of up to this length travels in order with its signal. Longer data gains more from RDMA than
/// it loses by the round trip that the signal then waits for.
const MAX_ORDERED_BYTES: usize = 32 << 10;

#[shmem("shmem_[ctx_]{rma}_put_signal", "shmem_[ctx_]put{bits,mem}_signal", by = AtReturn)]
#[shmem("shmem_[ctx_]{rma}_put_signal_nbi", "shmem_[ctx_]put{bits,mem}_signal_nbi", by = AtQuiet)]
fn put_signal<T>(
    call: Call,
    ctx: Ctx,
    dest: Symmetric<T>,
    source: In<T>,
    nelems: usize,
    sig_addr: Symmetric<u64>,
    signal: u64,
    sig_op: c_int,
    pe: c_int,
    by: Completion,
) {
    let (len, pe) = (byte_len(call, nelems, size_of::<T>()), ctx.world_pe(call, pe));
    let atomic = match sig_op {
        SIGNAL_SET => Atomic::Set(signal),
        SIGNAL_ADD => Atomic::Add(signal),
        _ => call.fail("sig_op must be SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD"),
    };
    if len > 0 {
        let dest = call.locate(dest.address(), len, pe);
        // SAFETY: the standard has the program keep the source until the put is complete.
        unsafe { put_before_signal(call, dest, source.bytes(call, len), len, sig_addr, by) };
    }
    call.update(sig_addr, atomic, pe);
}

/// Puts data so that it arrives before a later atomic on `signal`.
///
/// # Safety
/// As for [`Call::put`], and `dest` has `len` bytes.
unsafe fn put_before_signal(
    call: Call,
    dest: Place,
    source: *const u8,
    len: usize,
    signal: Symmetric<u64>,
    by: Completion,
) {
    let signal_segment = || call.check_symmetric(signal.address(), size_of::<u64>()).0;
    // SAFETY: as the caller promises.
    unsafe {
        match dest {
            // An atomic on mapped memory releases these stores, and one on other memory is sent
            // through a BTL of this host, which does too.
            Place::Mapped(dest) => copy(source, dest, len),
            Place::Remote(target)
                if len <= MAX_ORDERED_BYTES && target.segment == signal_segment() =>
            {
                call.access(target, Access::OrderedPut { source, len }, by);
            }
            Place::Remote(target) => {
                call.access(target, Access::Put { source, len }, AtQuiet);
                (call.state().host.quiet)(call.0, Targets::One(target.pe));
            }
        }
    }
}

#[shmem("shmem_signal_fetch")]
fn signal_fetch(call: Call, sig_addr: ConstSymmetric<u64>) -> u64 {
    // Programs call this in a loop until the signal comes.
    call.poll();
    call.fetch(sig_addr, Atomic::Fetch, call.state().my_pe as c_int)
}
