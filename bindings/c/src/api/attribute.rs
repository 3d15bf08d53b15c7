//! Attributes of communicators and datatypes (MPI 5.0, "Caching").

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering};

use super::prelude::*;
use crate::error_codes::ERROR_CODES;

type CommCopyFunction = CopyFunction;
type CommDeleteFunction = DeleteFunction;
type TypeCopyFunction = CopyFunction;
type TypeDeleteFunction = DeleteFunction;

/// Returns the value of a predefined attribute (MPI 5.0, "Environmental Inquiries"). C reads its
/// address, so each has static storage.
fn predefined_attribute(mpi: Mpi, key: c_int) -> Option<AttributeValue> {
    static STORAGE: [AtomicI32; 8] = [const { AtomicI32::new(0) }; 8];
    let (index, value) = match key {
        abi::TAG_UB => (0, c_int::MAX),
        abi::IO => (1, abi::ANY_SOURCE),
        abi::HOST => (2, abi::PROC_NULL),
        abi::WTIME_IS_GLOBAL => (3, 0),
        abi::APPNUM => (4, mpi.rank_info().app_number as c_int),
        abi::UNIVERSE_SIZE => (5, mpi.rank_info().universe_size as c_int),
        abi::LASTUSEDCODE => (6, ERROR_CODES.lock().last_class()),
        abi::ulfm::FT => (7, mpi.is_fault_tolerant().into()),
        _ => return None,
    };
    STORAGE[index].store(value, Ordering::Relaxed);
    Some(AttributeValue::stored_at(&STORAGE[index], value as isize))
}

pub(super) fn store_attribute(
    language: Language,
    value: Option<AttributeValue>,
    attribute_val: Memory,
    flag: Out<bool>,
) -> Result<()> {
    if attribute_val == Memory::NULL {
        return Err(null_pointer("attribute_val"));
    }
    value.as_ref().map_or(Ok(()), |value| value.store(language, attribute_val, "attribute_val"))?;
    flag.set(value.is_some())
}

pub(super) fn free_key(mpi: Mpi, key: InOut<i32>, object_kind: Kind) -> Result<()> {
    mpi.keyvals.free(key.raw(), object_kind)?;
    key.set(abi::KEYVAL_INVALID)
}

#[mpi]
fn comm_create_keyval(
    mpi: Mpi,
    language: Language,
    comm_copy_attr_fn: CommCopyFunction,
    comm_delete_attr_fn: CommDeleteFunction,
    comm_keyval: Out<i32>,
    extra_state: Memory,
) -> Result<()> {
    comm_keyval.set(mpi.keyvals.create(
        Kind::Comm,
        language,
        comm_copy_attr_fn,
        comm_delete_attr_fn,
        extra_state,
    )?)
}

#[mpi]
fn comm_free_keyval(mpi: Mpi, comm_keyval: InOut<i32>) -> Result<()> {
    free_key(mpi, comm_keyval, Kind::Comm)
}

#[mpi]
fn comm_set_attr(
    mpi: Mpi,
    language: Language,
    comm: Comm,
    comm_keyval: i32,
    attribute_val: Memory,
) -> Result<()> {
    comm.attributes.set(
        comm.handle(),
        mpi.keyvals.get(comm_keyval, Kind::Comm)?,
        AttributeValue::from_argument(language, attribute_val)?,
    )
}

#[mpi]
fn comm_get_attr(
    mpi: Mpi,
    language: Language,
    comm: Comm,
    comm_keyval: i32,
    attribute_val: Memory,
    flag: Out<bool>,
) -> Result<()> {
    let value = match predefined_attribute(mpi, language.predefined_key(comm_keyval)) {
        None => comm.attributes.get(&*mpi.keyvals.get(comm_keyval, Kind::Comm)?),
        value => value,
    };
    store_attribute(language, value, attribute_val, flag)
}

#[mpi]
fn comm_delete_attr(mpi: Mpi, comm: Comm, comm_keyval: i32) -> Result<()> {
    comm.attributes.delete(comm.handle(), &*mpi.keyvals.get(comm_keyval, Kind::Comm)?)
}

#[mpi]
fn type_create_keyval(
    mpi: Mpi,
    language: Language,
    type_copy_attr_fn: TypeCopyFunction,
    type_delete_attr_fn: TypeDeleteFunction,
    type_keyval: Out<i32>,
    extra_state: Memory,
) -> Result<()> {
    type_keyval.set(mpi.keyvals.create(
        Kind::Datatype,
        language,
        type_copy_attr_fn,
        type_delete_attr_fn,
        extra_state,
    )?)
}

#[mpi]
fn type_free_keyval(mpi: Mpi, type_keyval: InOut<i32>) -> Result<()> {
    free_key(mpi, type_keyval, Kind::Datatype)
}

#[mpi]
fn type_set_attr(
    mpi: Mpi,
    language: Language,
    datatype: Datatype,
    type_keyval: i32,
    attribute_val: Memory,
) -> Result<()> {
    let keyval = mpi.keyvals.get(type_keyval, Kind::Datatype)?;
    datatype.attributes().set(
        datatype.handle(),
        keyval,
        AttributeValue::from_argument(language, attribute_val)?,
    )
}

#[mpi]
fn type_get_attr(
    mpi: Mpi,
    language: Language,
    datatype: Datatype,
    type_keyval: i32,
    attribute_val: Memory,
    flag: Out<bool>,
) -> Result<()> {
    store_attribute(
        language,
        datatype.attributes().get(&*mpi.keyvals.get(type_keyval, Kind::Datatype)?),
        attribute_val,
        flag,
    )
}

#[mpi]
fn type_delete_attr(mpi: Mpi, datatype: Datatype, type_keyval: i32) -> Result<()> {
    datatype.attributes().delete(datatype.handle(), &*mpi.keyvals.get(type_keyval, Kind::Datatype)?)
}

// The deprecated functions of MPI-1 follow.

#[mpi]
fn keyval_create(
    mpi: Mpi,
    language: Language,
    copy_fn: CommCopyFunction,
    delete_fn: CommDeleteFunction,
    keyval: Out<i32>,
    extra_state: Memory,
) -> Result<()> {
    comm_create_keyval(mpi, language, copy_fn, delete_fn, keyval, extra_state)
}

#[mpi]
fn keyval_free(mpi: Mpi, keyval: InOut<i32>) -> Result<()> {
    comm_free_keyval(mpi, keyval)
}

#[mpi]
fn attr_put(
    mpi: Mpi,
    language: Language,
    comm: Comm,
    keyval: i32,
    attribute_val: Memory,
) -> Result<()> {
    comm_set_attr(mpi, language, comm, keyval, attribute_val)
}

#[mpi]
fn attr_get(
    mpi: Mpi,
    language: Language,
    comm: Comm,
    keyval: i32,
    attribute_val: Memory,
    flag: Out<bool>,
) -> Result<()> {
    comm_get_attr(mpi, language, comm, keyval, attribute_val, flag)
}

#[mpi]
fn attr_delete(mpi: Mpi, comm: Comm, keyval: i32) -> Result<()> {
    comm_delete_attr(mpi, comm, keyval)
}
