//! Atomics (OpenSHMEM 1.5, "Atomic Memory Operations").

use convoy_shmem_table::Atomic;

use super::prelude::*;
use crate::number::Word;

#[shmem("shmem_[ctx_]{extended_amo}_atomic_fetch")]
#[shmem("shmem_{float,double,old_amo}_fetch", open_mpi = "shmemx_{int32,int64}_fetch", ctx = Ctx::DEFAULT)]
fn fetch<T: Word>(call: Call, ctx: Ctx, source: ConstSymmetric<T>, pe: c_int) -> T {
    call.fetch(source, Atomic::Fetch, ctx.world_pe(call, pe))
}

#[shmem("shmem_[ctx_]{extended_amo}_atomic_fetch_nbi")]
fn fetch_nbi<T: Word>(call: Call, ctx: Ctx, fetch: Out<T>, source: ConstSymmetric<T>, pe: c_int) {
    call.fetch_later(fetch, source, Atomic::Fetch, ctx.world_pe(call, pe));
}

#[shmem("shmem_[ctx_]{extended_amo}_atomic_set")]
#[shmem("shmem_{float,double,old_amo}_set", open_mpi = "shmemx_{int32,int64}_set", ctx = Ctx::DEFAULT)]
fn set<T: Word>(call: Call, ctx: Ctx, dest: Symmetric<T>, value: T, pe: c_int) {
    call.update(dest, Atomic::Set(value.to_word()), ctx.world_pe(call, pe));
}

#[shmem("shmem_[ctx_]{extended_amo}_atomic_swap")]
#[shmem("shmem_{float,double,old_amo}_swap", open_mpi = "shmemx_{int32,int64}_swap", ctx = Ctx::DEFAULT)]
fn swap<T: Word>(call: Call, ctx: Ctx, dest: Symmetric<T>, value: T, pe: c_int) -> T {
    call.fetch(dest, Atomic::Swap(value.to_word()), ctx.world_pe(call, pe))
}

#[shmem("shmem_swap")]
fn swap_long(call: Call, dest: Symmetric<c_long>, value: c_long, pe: c_int) -> c_long {
    swap(call, Ctx::DEFAULT, dest, value, pe)
}

#[shmem("shmem_[ctx_]{extended_amo}_atomic_swap_nbi")]
fn swap_nbi<T: Word>(call: Call, ctx: Ctx, fetch: Out<T>, dest: Symmetric<T>, value: T, pe: c_int) {
    call.fetch_later(fetch, dest, Atomic::Swap(value.to_word()), ctx.world_pe(call, pe));
}

#[shmem("shmem_[ctx_]{standard_amo}_atomic_compare_swap")]
#[shmem("shmem_{old_amo}_cswap", open_mpi = "shmemx_{int32,int64}_cswap", ctx = Ctx::DEFAULT)]
fn compare_swap<T: Word>(
    call: Call,
    ctx: Ctx,
    dest: Symmetric<T>,
    cond: T,
    value: T,
    pe: c_int,
) -> T {
    let atomic = Atomic::CompareSwap { expected: cond.to_word(), new: value.to_word() };
    call.fetch(dest, atomic, ctx.world_pe(call, pe))
}

#[shmem("shmem_[ctx_]{standard_amo}_atomic_compare_swap_nbi")]
fn compare_swap_nbi<T: Word>(
    call: Call,
    ctx: Ctx,
    fetch: Out<T>,
    dest: Symmetric<T>,
    cond: T,
    value: T,
    pe: c_int,
) {
    let atomic = Atomic::CompareSwap { expected: cond.to_word(), new: value.to_word() };
    call.fetch_later(fetch, dest, atomic, ctx.world_pe(call, pe));
}

#[shmem("shmem_[ctx_]{standard_amo}_atomic_inc")]
#[shmem("shmem_{old_amo}_inc", open_mpi = "shmemx_{int32,int64}_inc", ctx = Ctx::DEFAULT)]
fn inc<T: Word>(call: Call, ctx: Ctx, dest: Symmetric<T>, pe: c_int) {
    call.update(dest, Atomic::Add(1), ctx.world_pe(call, pe));
}

#[shmem("shmem_[ctx_]{standard_amo}_atomic_fetch_inc")]
#[shmem("shmem_{old_amo}_finc", open_mpi = "shmemx_{int32,int64}_finc", ctx = Ctx::DEFAULT)]
fn fetch_inc<T: Word>(call: Call, ctx: Ctx, dest: Symmetric<T>, pe: c_int) -> T {
    call.fetch(dest, Atomic::Add(1), ctx.world_pe(call, pe))
}

#[shmem("shmem_[ctx_]{standard_amo}_atomic_fetch_inc_nbi")]
fn fetch_inc_nbi<T: Word>(call: Call, ctx: Ctx, fetch: Out<T>, dest: Symmetric<T>, pe: c_int) {
    call.fetch_later(fetch, dest, Atomic::Add(1), ctx.world_pe(call, pe));
}

#[shmem("shmem_[ctx_]{standard_amo}_atomic_add")]
#[shmem("shmem_{old_amo}_add", open_mpi = "shmemx_{int32,int64}_add", ctx = Ctx::DEFAULT)]
fn add<T: Word>(call: Call, ctx: Ctx, dest: Symmetric<T>, value: T, pe: c_int) {
    call.update(dest, Atomic::Add(value.to_word()), ctx.world_pe(call, pe));
}

#[shmem("shmem_[ctx_]{standard_amo}_atomic_fetch_add")]
#[shmem("shmem_{old_amo}_fadd", open_mpi = "shmemx_{int32,int64}_fadd", ctx = Ctx::DEFAULT)]
fn fetch_add<T: Word>(call: Call, ctx: Ctx, dest: Symmetric<T>, value: T, pe: c_int) -> T {
    call.fetch(dest, Atomic::Add(value.to_word()), ctx.world_pe(call, pe))
}

#[shmem("shmem_[ctx_]{standard_amo}_atomic_fetch_add_nbi")]
fn fetch_add_nbi<T: Word>(
    call: Call,
    ctx: Ctx,
    fetch: Out<T>,
    dest: Symmetric<T>,
    value: T,
    pe: c_int,
) {
    call.fetch_later(fetch, dest, Atomic::Add(value.to_word()), ctx.world_pe(call, pe));
}

#[shmem("shmem_[ctx_]{bitwise_amo}_atomic_and", open_mpi = "shmem_[ctx_]{old_amo}_atomic_and")]
#[shmem(open_mpi = "shmemx_{int32,int64,uint32,uint64}_atomic_and", ctx = Ctx::DEFAULT)]
fn and<T: Word>(call: Call, ctx: Ctx, dest: Symmetric<T>, value: T, pe: c_int) {
    call.update(dest, Atomic::And(value.to_word()), ctx.world_pe(call, pe));
}

#[shmem(
    "shmem_[ctx_]{bitwise_amo}_atomic_fetch_and",
    open_mpi = "shmem_[ctx_]{old_amo}_atomic_fetch_and"
)]
#[shmem(open_mpi = "shmemx_{int32,int64,uint32,uint64}_atomic_fetch_and", ctx = Ctx::DEFAULT)]
fn fetch_and<T: Word>(call: Call, ctx: Ctx, dest: Symmetric<T>, value: T, pe: c_int) -> T {
    call.fetch(dest, Atomic::And(value.to_word()), ctx.world_pe(call, pe))
}

#[shmem("shmem_[ctx_]{bitwise_amo}_atomic_fetch_and_nbi")]
fn fetch_and_nbi<T: Word>(
    call: Call,
    ctx: Ctx,
    fetch: Out<T>,
    dest: Symmetric<T>,
    value: T,
    pe: c_int,
) {
    call.fetch_later(fetch, dest, Atomic::And(value.to_word()), ctx.world_pe(call, pe));
}

#[shmem("shmem_[ctx_]{bitwise_amo}_atomic_or", open_mpi = "shmem_[ctx_]{old_amo}_atomic_or")]
#[shmem(open_mpi = "shmemx_{int32,int64,uint32,uint64}_atomic_or", ctx = Ctx::DEFAULT)]
fn or<T: Word>(call: Call, ctx: Ctx, dest: Symmetric<T>, value: T, pe: c_int) {
    call.update(dest, Atomic::Or(value.to_word()), ctx.world_pe(call, pe));
}

#[shmem(
    "shmem_[ctx_]{bitwise_amo}_atomic_fetch_or",
    open_mpi = "shmem_[ctx_]{old_amo}_atomic_fetch_or"
)]
#[shmem(open_mpi = "shmemx_{int32,int64,uint32,uint64}_atomic_fetch_or", ctx = Ctx::DEFAULT)]
fn fetch_or<T: Word>(call: Call, ctx: Ctx, dest: Symmetric<T>, value: T, pe: c_int) -> T {
    call.fetch(dest, Atomic::Or(value.to_word()), ctx.world_pe(call, pe))
}

#[shmem("shmem_[ctx_]{bitwise_amo}_atomic_fetch_or_nbi")]
fn fetch_or_nbi<T: Word>(
    call: Call,
    ctx: Ctx,
    fetch: Out<T>,
    dest: Symmetric<T>,
    value: T,
    pe: c_int,
) {
    call.fetch_later(fetch, dest, Atomic::Or(value.to_word()), ctx.world_pe(call, pe));
}

#[shmem("shmem_[ctx_]{bitwise_amo}_atomic_xor", open_mpi = "shmem_[ctx_]{old_amo}_atomic_xor")]
#[shmem(open_mpi = "shmemx_{int32,int64,uint32,uint64}_atomic_xor", ctx = Ctx::DEFAULT)]
fn xor<T: Word>(call: Call, ctx: Ctx, dest: Symmetric<T>, value: T, pe: c_int) {
    call.update(dest, Atomic::Xor(value.to_word()), ctx.world_pe(call, pe));
}

#[shmem(
    "shmem_[ctx_]{bitwise_amo}_atomic_fetch_xor",
    open_mpi = "shmem_[ctx_]{old_amo}_atomic_fetch_xor"
)]
#[shmem(open_mpi = "shmemx_{int32,int64,uint32,uint64}_atomic_fetch_xor", ctx = Ctx::DEFAULT)]
fn fetch_xor<T: Word>(call: Call, ctx: Ctx, dest: Symmetric<T>, value: T, pe: c_int) -> T {
    call.fetch(dest, Atomic::Xor(value.to_word()), ctx.world_pe(call, pe))
}

#[shmem("shmem_[ctx_]{bitwise_amo}_atomic_fetch_xor_nbi")]
fn fetch_xor_nbi<T: Word>(
    call: Call,
    ctx: Ctx,
    fetch: Out<T>,
    dest: Symmetric<T>,
    value: T,
    pe: c_int,
) {
    call.fetch_later(fetch, dest, Atomic::Xor(value.to_word()), ctx.world_pe(call, pe));
}
