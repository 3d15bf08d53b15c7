//! Starting, ending and querying the library (OpenSHMEM 1.5, "Library Setup, Exit, and Query
//! Routines" and "Thread Support").

use std::ffi::c_char;

use convoy_shmem_table::ThreadLevel;

use super::prelude::*;
use crate::args::Variadic;
use crate::environment::VENDOR;
use crate::state;

#[shmem("shmem_init")]
fn init(call: Call) {
    state::start(call, ThreadLevel::Single);
}

#[shmem("start_pes")]
fn start_pes(call: Call, _npes: c_int) {
    init(call);
}

#[shmem("shmem_init_thread")]
fn init_thread(call: Call, requested: c_int, provided: Out<c_int>) -> c_int {
    use ThreadLevel::{Funneled, Multiple, Serialized, Single};
    let Some(&level) = [Single, Funneled, Serialized, Multiple].get(requested as usize) else {
        call.fail(format_args!("{requested} is no thread level; pass a SHMEM_THREAD_ constant"))
    };
    state::start(call, level);
    query_thread(call, provided);
    0
}

#[shmem("shmem_query_thread")]
fn query_thread(call: Call, provided: Out<c_int>) {
    provided.set(call, call.state().thread_level as c_int);
}

#[shmem("shmem_finalize")]
fn finalize(call: Call) {
    state::end(call);
}

#[shmem("shmem_global_exit", open_mpi = "globalexit")]
fn global_exit(call: Call, status: c_int) -> ! {
    call.end_job(status, &format!("called {} with status {status}", call.0))
}

#[shmem("shmem_my_pe", "_my_pe", open_mpi = "my_pe")]
fn my_pe(call: Call) -> c_int {
    call.state().my_pe as c_int
}

#[shmem("shmem_n_pes", "_num_pes", open_mpi = "num_pes")]
fn n_pes(call: Call) -> c_int {
    call.state().n_pes as c_int
}

#[shmem("shmem_pe_accessible")]
fn pe_accessible(call: Call, pe: c_int) -> c_int {
    ((pe as usize) < call.state().n_pes).into()
}

#[shmem("shmem_addr_accessible")]
fn addr_accessible(call: Call, addr: ConstSymmetric<c_void>, pe: c_int) -> c_int {
    let is_symmetric = call.state().memory.find(addr.address(), 1).is_some();
    c_int::from(is_symmetric) & pe_accessible(call, pe)
}

#[shmem("shmem_ptr")]
fn ptr(call: Call, dest: ConstSymmetric<c_void>, pe: c_int) -> Symmetric<c_void> {
    let mapped = call.state().memory.mapped(dest.address(), 1, pe);
    Symmetric(mapped.unwrap_or_default().cast())
}

#[shmem("shmem_info_get_version")]
fn info_get_version(call: Call, major: Out<c_int>, minor: Out<c_int>) {
    major.set(call, 1);
    minor.set(call, 5);
}

#[shmem("shmem_info_get_name")]
fn info_get_name(call: Call, name: Out<c_char>) {
    for (index, byte) in VENDOR.bytes().chain([0]).enumerate() {
        name.set_at(call, index, byte as c_char);
    }
}

/// The standard has the library itself do nothing here. A profiler replaces the routine.
#[shmem("shmem_pcontrol")]
fn pcontrol(_level: c_int, _rest: Variadic) {}
