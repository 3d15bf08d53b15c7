//! Dynamic processes: spawning, ports and names (MPI 5.0, "The Dynamic Process Model").

use std::ffi::OsString;
use std::iter::repeat_n;
use std::os::fd::BorrowedFd;

use convoy_core::{Class, info};
use convoy_runtime::{SpawnCommand, Spawned};

use super::prelude::*;
use crate::error_codes::error_code;

fn checked_root(comm: &Comm, root: i32) -> Result<usize> {
    let size = comm.require_intra()?.size();
    let rank = usize::try_from(root).ok().filter(|&rank| rank < size);
    rank.ok_or_else(|| comm.no_such_rank(Class::Root, root))
}

fn spawn_command(
    command: &Str,
    arguments: Vec<OsString>,
    maxprocs: i32,
    info: Raw<Hints>,
) -> Result<SpawnCommand> {
    ensure!(maxprocs > 0, Arg, "maxprocs is {maxprocs}; a program needs at least one process");
    Ok(SpawnCommand {
        command: [command.path().into()].into_iter().chain(arguments).collect(),
        ranks: maxprocs as u32,
        info: info.get()?.0.iter().map(|(key, value)| (key.into(), value.into())).collect(),
    })
}

fn spawn(
    mpi: Mpi,
    (comm, root): (&Comm, i32),
    intercomm: Out<Comm>,
    errcodes: ArrayMut<i32>,
    programs: impl FnOnce() -> Result<Vec<SpawnCommand>>,
) -> Result<()> {
    intercomm.set_raw(abi::COMM_NULL);
    let Spawned { comm: made, counts } =
        mpi.spawn(comm.core(), checked_root(comm, root)?, programs)?;
    if !errcodes.is_null() {
        let failure_code = made.as_ref().err().map_or(abi::ERR_SPAWN, error_code);
        let codes = |&(asked, started): &(u32, u32)| {
            repeat_n(abi::SUCCESS, started as usize)
                .chain(repeat_n(failure_code, (asked - started) as usize))
        };
        errcodes.set(usize::MAX, counts.iter().flat_map(codes))?;
    }
    intercomm.set_child(comm, made.map(Some))
}

#[mpi]
fn comm_spawn(
    mpi: Mpi,
    command: RootStr,
    argv: Argv,
    maxprocs: i32,
    info: Raw<Hints>,
    root: i32,
    comm: Comm,
    intercomm: Out<Comm>,
    array_of_errcodes: ArrayMut<i32>,
) -> Result<()> {
    spawn(mpi, (&comm, root), intercomm, array_of_errcodes, || {
        Ok(vec![spawn_command(&command.get()?, argv.to_os_strings()?, maxprocs, info)?])
    })
}

#[mpi]
fn comm_spawn_multiple(
    mpi: Mpi,
    count: i32,
    array_of_commands: Argv,
    array_of_argv: Argvs,
    array_of_maxprocs: Array<i32>,
    array_of_info: Array<Raw<Hints>>,
    root: i32,
    comm: Comm,
    intercomm: Out<Comm>,
    array_of_errcodes: ArrayMut<i32>,
) -> Result<()> {
    spawn(mpi, (&comm, root), intercomm, array_of_errcodes, || {
        ensure!(count > 0, Arg, "count is {count}; a spawn needs at least one program");
        let count = count as usize;
        let (commands, infos) = (array_of_commands.get(count)?, array_of_info.get(count)?);
        let argvs = if array_of_argv.is_null() { Vec::new() } else { array_of_argv.get(count)? };
        let program = |index: usize| {
            let arguments = argvs.get(index).map_or(Ok(Vec::new()), Argv::to_os_strings)?;
            spawn_command(
                &commands[index],
                arguments,
                array_of_maxprocs.raw(count)?[index],
                infos[index],
            )
        };
        (0..count).map(program).collect()
    })
}

#[mpi]
fn comm_get_parent(mpi: Mpi, parent: Out<Comm>) -> Result<()> {
    parent.set_raw(Comm::find(mpi, mpi.comms.parent).map_or(abi::COMM_NULL, |comm| comm.handle()));
    Ok(())
}

#[mpi]
fn open_port(mpi: Mpi, _info: Hints, port_name: StrOut) -> Result<()> {
    port_name.set("", 1)?;
    port_name.set(&mpi.open_port()?, abi::MAX_PORT_NAME as usize).map(drop)
}

#[mpi]
fn close_port(mpi: Mpi, port_name: Str) -> Result<()> {
    mpi.close_port(&port_name.get())
}

fn port_and_hints(port_name: RootStr, info: Raw<Hints>) -> Result<(String, info::Info)> {
    Ok((port_name.get()?.get().into(), info.get()?.0))
}

#[mpi]
fn comm_accept(
    mpi: Mpi,
    port_name: RootStr,
    info: Raw<Hints>,
    root: i32,
    comm: Comm,
    newcomm: Out<Comm>,
) -> Result<()> {
    let made =
        mpi.accept(comm.core(), checked_root(&comm, root)?, || port_and_hints(port_name, info));
    newcomm.set_child(&comm, made.map(Some))
}

#[mpi]
fn comm_connect(
    mpi: Mpi,
    port_name: RootStr,
    info: Raw<Hints>,
    root: i32,
    comm: Comm,
    newcomm: Out<Comm>,
) -> Result<()> {
    let made =
        mpi.connect(comm.core(), checked_root(&comm, root)?, || port_and_hints(port_name, info));
    newcomm.set_child(&comm, made.map(Some))
}

#[mpi]
fn comm_join(mpi: Mpi, fd: i32, intercomm: Out<Comm>) -> Result<()> {
    ensure!(fd >= 0, Arg, "{fd} is no descriptor; pass a connected socket");
    // SAFETY: the program keeps its socket open for the call. Any other number only fails.
    let socket = unsafe { BorrowedFd::borrow_raw(fd) };
    intercomm.set_child(&mpi.comms.default_for_errors(), mpi.join(socket).map(Some))
}

#[mpi]
fn comm_disconnect(mpi: Mpi, comm: InOut<Comm>) -> Result<()> {
    let disconnected = comm.get()?;
    disconnected.free()?;
    comm.set_raw(abi::COMM_NULL);
    // The handle is gone, so the error's handler cannot be found through it.
    mpi.disconnect(disconnected.core())
        .inspect_err(|_| disconnected.error_target().select_for_current_call())?;
    // Without this, finalizing the last session would wait for peers that have been disconnected.
    if disconnected.session.is_some() {
        let core = disconnected.core();
        mpi.disconnect_from(&core.group().union(core.targets()).peers().collect::<Vec<_>>());
    }
    Ok(())
}

#[mpi]
fn publish_name(mpi: Mpi, service_name: Str, _info: Hints, port_name: Str) -> Result<()> {
    mpi.publish_name(&service_name.get(), &port_name.get())
}

#[mpi]
fn unpublish_name(mpi: Mpi, service_name: Str, _info: Hints, port_name: Str) -> Result<()> {
    mpi.unpublish_name(&service_name.get(), &port_name.get())
}

#[mpi]
fn lookup_name(mpi: Mpi, service_name: Str, info: Hints, port_name: StrOut) -> Result<()> {
    let port = mpi.lookup_name(&service_name.get(), &info.0)?;
    let capacity = abi::MAX_PORT_NAME as usize;
    ensure!(
        port.len() < capacity,
        Name,
        "what was published there is longer than MPI_MAX_PORT_NAME"
    );
    port_name.set(&port, capacity).map(drop)
}
