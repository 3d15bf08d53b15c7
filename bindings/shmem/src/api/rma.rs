//! Puts and gets (OpenSHMEM 1.5, "Remote Memory Access Routines").
//!
//! The `unsafe` blocks rely on the program for local buffers as long as the call says, which a
//! nonblocking routine may use until the next quiet.

use convoy_shmem_table::Completion::{self, AtQuiet, AtReturn};
use convoy_shmem_table::Strides;

use super::prelude::*;
use crate::args::byte_len;

#[shmem("shmem_[ctx_]{rma}_put", "shmem_[ctx_]put{bits,mem}", by = AtReturn)]
#[shmem("shmem_[ctx_]{rma}_put_nbi", "shmem_[ctx_]put{bits,mem}_nbi", by = AtQuiet)]
fn put<T>(
    ctx: Ctx,
    dest: Symmetric<T>,
    source: In<T>,
    nelems: usize,
    pe: c_int,
    call: Call,
    by: Completion,
) {
    let (len, pe) = (byte_len(call, nelems, size_of::<T>()), ctx.world_pe(call, pe));
    // SAFETY: see the module's comment.
    unsafe { call.put(dest.address(), source.bytes(call, len), len, pe, by) }
}

#[shmem("shmem_[ctx_]{rma}_get", "shmem_[ctx_]get{bits,mem}", by = AtReturn)]
#[shmem("shmem_[ctx_]{rma}_get_nbi", "shmem_[ctx_]get{bits,mem}_nbi", by = AtQuiet)]
fn get<T>(
    ctx: Ctx,
    dest: Out<T>,
    source: ConstSymmetric<T>,
    nelems: usize,
    pe: c_int,
    call: Call,
    by: Completion,
) {
    let (len, pe) = (byte_len(call, nelems, size_of::<T>()), ctx.world_pe(call, pe));
    // SAFETY: see the module's comment.
    unsafe { call.get(dest.bytes(call, len), source.address(), len, pe, by) }
}

#[shmem("shmem_[ctx_]{rma}_p", open_mpi = "shmemx_{int16,int32,int64}_p")]
fn p<T>(call: Call, ctx: Ctx, dest: Symmetric<T>, value: T, pe: c_int) {
    let (source, pe) = ((&raw const value).cast(), ctx.world_pe(call, pe));
    // SAFETY: the value lasts until the put returns.
    unsafe { call.put(dest.address(), source, size_of::<T>(), pe, AtReturn) }
}

#[shmem("shmem_[ctx_]{rma}_g", open_mpi = "shmemx_{int16,int32,int64}_g")]
fn g<T: Default>(call: Call, ctx: Ctx, source: ConstSymmetric<T>, pe: c_int) -> T {
    let (mut value, pe) = (T::default(), ctx.world_pe(call, pe));
    // SAFETY: the value lasts until the get returns, and any bytes are a number.
    unsafe { call.get((&raw mut value).cast(), source.address(), size_of::<T>(), pe, AtReturn) };
    value
}

#[shmem("shmem_[ctx_]{rma}_iput", "shmem_[ctx_]iput{bits}")]
fn iput<T>(
    call: Call,
    ctx: Ctx,
    dest: Symmetric<T>,
    source: In<T>,
    dst: isize,
    sst: isize,
    nelems: usize,
    pe: c_int,
) {
    let strides = Strides { count: nelems, width: size_of::<T>(), at_origin: sst, at_target: dst };
    let source = source.bytes(call, byte_len(call, nelems, size_of::<T>()));
    // SAFETY: see the module's comment.
    unsafe { call.put_strided(dest.address(), source, strides, ctx.world_pe(call, pe)) }
}

#[shmem("shmem_[ctx_]{rma}_iget", "shmem_[ctx_]iget{bits}")]
fn iget<T>(
    call: Call,
    ctx: Ctx,
    dest: Out<T>,
    source: ConstSymmetric<T>,
    dst: isize,
    sst: isize,
    nelems: usize,
    pe: c_int,
) {
    let strides = Strides { count: nelems, width: size_of::<T>(), at_origin: dst, at_target: sst };
    let dest = dest.bytes(call, byte_len(call, nelems, size_of::<T>()));
    // SAFETY: see the module's comment.
    unsafe { call.get_strided(dest, source.address(), strides, ctx.world_pe(call, pe)) }
}
