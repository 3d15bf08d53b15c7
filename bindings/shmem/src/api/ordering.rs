//! Ordering and completing accesses (OpenSHMEM 1.5, "Memory Ordering Routines").

use std::sync::atomic::{self, Ordering::Release};

use super::prelude::*;

#[shmem("shmem_[ctx_]fence")]
fn fence(call: Call, ctx: Ctx) {
    // RDMA and requests to a server overtake each other, so only completing them orders them.
    match call.state().memory.has_remote_parts {
        true => quiet(call, ctx),
        false => atomic::fence(Release),
    }
}

#[shmem("shmem_[ctx_]quiet")]
fn quiet(call: Call, ctx: Ctx) {
    if ctx.team(call) != Team::INVALID {
        call.quiet();
    }
}

/// The caches of every processor that Convoy runs on are coherent, so there is nothing to do.
#[shmem(open_mpi = "shmem_udcflush", open_mpi = "shmem_udcflush_line")]
#[shmem(open_mpi = "shmem_set_cache_inv", open_mpi = "shmem_set_cache_line_inv")]
#[shmem(open_mpi = "shmem_clear_cache_inv", open_mpi = "shmem_clear_cache_line_inv")]
fn manage_cache() {}
