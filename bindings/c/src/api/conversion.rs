//! Handles as integers, for other languages.

use super::prelude::*;

fn to_int<T>(handle: Raw<T>) -> i32 {
    // What is no handle becomes an integer that is none either.
    abi::handle_to_int(handle.0).unwrap_or(0) as i32
}

fn from_int<T>(int: i32) -> Raw<T> {
    Raw::new(abi::handle_from_int(int as u32))
}

#[mpi]
fn comm_toint(comm: Raw<Comm>) -> i32 {
    to_int(comm)
}

#[mpi]
fn comm_fromint(comm: i32) -> Raw<Comm> {
    from_int(comm)
}

#[mpi]
fn errhandler_toint(errhandler: Raw<Errhandler>) -> i32 {
    to_int(errhandler)
}

#[mpi]
fn errhandler_fromint(errhandler: i32) -> Raw<Errhandler> {
    from_int(errhandler)
}

#[mpi]
fn group_toint(group: Raw<Group>) -> i32 {
    to_int(group)
}

#[mpi]
fn group_fromint(group: i32) -> Raw<Group> {
    from_int(group)
}

#[mpi]
fn info_toint(info: Raw<Info>) -> i32 {
    to_int(info)
}

#[mpi]
fn info_fromint(info: i32) -> Raw<Info> {
    from_int(info)
}

#[mpi]
fn message_toint(message: Raw<Message>) -> i32 {
    to_int(message)
}

#[mpi]
fn message_fromint(message: i32) -> Raw<Message> {
    from_int(message)
}

#[mpi]
fn op_toint(op: Raw<Op>) -> i32 {
    to_int(op)
}

#[mpi]
fn op_fromint(op: i32) -> Raw<Op> {
    from_int(op)
}

#[mpi]
fn request_toint(request: Raw<Request>) -> i32 {
    to_int(request)
}

#[mpi]
fn request_fromint(request: i32) -> Raw<Request> {
    from_int(request)
}

#[mpi]
fn type_toint(datatype: Raw<Datatype>) -> i32 {
    to_int(datatype)
}

#[mpi]
fn type_fromint(datatype: i32) -> Raw<Datatype> {
    from_int(datatype)
}

#[mpi]
fn win_toint(win: Raw<Win>) -> i32 {
    to_int(win)
}

#[mpi]
fn win_fromint(win: i32) -> Raw<Win> {
    from_int(win)
}

#[mpi]
fn file_toint(file: Raw<File>) -> i32 {
    to_int(file)
}

#[mpi]
fn file_fromint(file: i32) -> Raw<File> {
    from_int(file)
}

#[mpi]
fn session_toint(session: Raw<Session>) -> i32 {
    to_int(session)
}

#[mpi]
fn session_fromint(session: i32) -> Raw<Session> {
    from_int(session)
}
