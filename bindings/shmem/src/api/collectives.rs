//! The collectives that synchronize or move data (OpenSHMEM 1.5, "Collective Routines").
//!
//! Each has a form for a team, and a deprecated one for an active set, which needs no `pSync` here.

use super::prelude::*;
use crate::active_set::active_set;
use crate::collective::{AtRoot, Buffers};

#[shmem("shmem_barrier_all")]
fn barrier_all(call: Call) {
    call.barrier_all();
}

#[shmem("shmem_sync_all")]
fn sync_all(call: Call) {
    call.sync(call.state().world);
}

#[shmem("shmem_team_sync")]
fn team_sync(call: Call, team: Team) -> c_int {
    status(team.get(call).map(|team| call.sync(team.group.comm)))
}

#[shmem("shmem_{rma}_broadcast", "shmem_broadcast{mem}")]
fn broadcast<T>(
    call: Call,
    team: Team,
    dest: Out<T>,
    source: In<T>,
    nelems: usize,
    pe_root: c_int,
) -> c_int {
    let buffers = Buffers::new(call, dest, source, nelems);
    status(team.get(call).map(|team| team.group.broadcast(call, buffers, pe_root, AtRoot::Copy)))
}

#[shmem("shmem_{rma}_collect", "shmem_collect{mem}")]
fn collect<T>(call: Call, team: Team, dest: Out<T>, source: In<T>, nelems: usize) -> c_int {
    let buffers = Buffers::new(call, dest, source, nelems);
    status(team.get(call).map(|team| team.group.collect(call, buffers)))
}

#[shmem("shmem_{rma}_fcollect", "shmem_fcollect{mem}")]
fn fcollect<T>(call: Call, team: Team, dest: Out<T>, source: In<T>, nelems: usize) -> c_int {
    let buffers = Buffers::new(call, dest, source, nelems);
    status(team.get(call).map(|team| team.group.fcollect(call, buffers)))
}

#[shmem("shmem_{rma}_alltoalls", "shmem_alltoalls{mem}")]
#[shmem("shmem_{rma}_alltoall", "shmem_alltoall{mem}", dst = 1, sst = 1)]
fn alltoalls<T>(
    call: Call,
    team: Team,
    dest: Out<T>,
    source: In<T>,
    dst: isize,
    sst: isize,
    nelems: usize,
) -> c_int {
    let buffers = Buffers::new(call, dest, source, nelems);
    status(team.get(call).map(|team| team.group.alltoall(call, buffers, [dst, sst])))
}

#[shmem("shmem_barrier")]
fn barrier_in_set(
    call: Call,
    pe_start: c_int,
    log_pe_stride: c_int,
    pe_size: c_int,
    _p_sync: Out<c_long>,
) {
    call.quiet();
    call.sync(active_set(call, pe_start, log_pe_stride, pe_size).comm);
}

#[shmem("shmem_sync", open_mpi = "shmem_sync_deprecated")]
fn sync_in_set(
    call: Call,
    pe_start: c_int,
    log_pe_stride: c_int,
    pe_size: c_int,
    _p_sync: Out<c_long>,
) {
    call.sync(active_set(call, pe_start, log_pe_stride, pe_size).comm);
}

#[shmem("shmem_broadcast{32,64}")]
fn broadcast_in_set<T>(
    call: Call,
    dest: Out<T>,
    source: In<T>,
    nelems: usize,
    pe_root: c_int,
    pe_start: c_int,
    log_pe_stride: c_int,
    pe_size: c_int,
    _p_sync: Out<c_long>,
) {
    let buffers = Buffers::new(call, dest, source, nelems);
    active_set(call, pe_start, log_pe_stride, pe_size).broadcast(
        call,
        buffers,
        pe_root,
        AtRoot::Leave,
    );
}

#[shmem("shmem_collect{32,64}")]
fn collect_in_set<T>(
    call: Call,
    dest: Out<T>,
    source: In<T>,
    nelems: usize,
    pe_start: c_int,
    log_pe_stride: c_int,
    pe_size: c_int,
    _p_sync: Out<c_long>,
) {
    let buffers = Buffers::new(call, dest, source, nelems);
    active_set(call, pe_start, log_pe_stride, pe_size).collect(call, buffers);
}

#[shmem("shmem_fcollect{32,64}")]
fn fcollect_in_set<T>(
    call: Call,
    dest: Out<T>,
    source: In<T>,
    nelems: usize,
    pe_start: c_int,
    log_pe_stride: c_int,
    pe_size: c_int,
    _p_sync: Out<c_long>,
) {
    let buffers = Buffers::new(call, dest, source, nelems);
    active_set(call, pe_start, log_pe_stride, pe_size).fcollect(call, buffers);
}

#[shmem("shmem_alltoalls{32,64}")]
#[shmem("shmem_alltoall{32,64}", dst = 1, sst = 1)]
fn alltoalls_in_set<T>(
    call: Call,
    dest: Out<T>,
    source: In<T>,
    dst: isize,
    sst: isize,
    nelems: usize,
    pe_start: c_int,
    log_pe_stride: c_int,
    pe_size: c_int,
    _p_sync: Out<c_long>,
) {
    let buffers = Buffers::new(call, dest, source, nelems);
    active_set(call, pe_start, log_pe_stride, pe_size).alltoall(call, buffers, [dst, sst]);
}
