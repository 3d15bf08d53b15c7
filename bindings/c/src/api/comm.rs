//! Communicators (MPI 5.0, "Communicator Management" and "Inter-Communication").

use std::rc::Rc;

use convoy_core::group::Similarity;
use convoy_core::request::ActiveRequest;
use convoy_core::task::Task;
use convoy_core::{Class, comm, info};
use convoy_runtime::{GroupWithLeader, Leaders, create};

use super::prelude::*;

use crate::state;

/// The assertions that a program may make about a communicator (MPI 5.0, "Communicator Info").
/// Convoy stores them, and uses none.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

impl Out<Comm> {
    /// Stores a communicator that was made from `parent`, or `MPI_COMM_NULL`.
    pub(super) fn set_child(
        &self,
        parent: &Comm,
        made: Result<Option<Rc<comm::Comm>>>,
    ) -> Result<()> {
        self.set_raw(abi::COMM_NULL);
        made?.map_or(Ok(()), |core| self.set(parent.child(core)?))
    }
}

/// Stores a communicator that is made from groups alone. Errors in making it are raised on the
/// given handler too.
fn set_from_groups(
    mpi: Mpi,
    (out, name): (Option<Out<Comm>>, Name),
    group: Raw<Group>,
    errhandler: Errhandler,
    make: impl FnOnce() -> Result<Option<Rc<comm::Comm>>>,
) -> Result<()> {
    let session = Group::find(mpi, group.0).and_then(|group| group.1);
    let placeholder = Comm::placeholder(mpi, errhandler.checked_for(Kind::Comm)?, session);
    required(out, name)
        .and_then(|out| out.set_child(&placeholder, make()))
        .inspect_err(|_| placeholder.error_target().select_for_current_call())
}

/// Stores a rank or a size. It takes the lock only to raise an error, so a signal handler may call
/// it.
#[inline(always)]
fn store_rank_or_size(
    comm: Opaque<Comm>,
    (out, name): (Option<Out<usize>>, Name),
    field: fn(RankAndSize) -> usize,
) -> Result<()> {
    #[cold]
    fn raise_error(comm: Opaque<Comm>, name: Name) -> Result<()> {
        state::with_lock_from_any_thread(|held| {
            let mpi = Mpi::if_running(held).ok_or_else(state::not_running)?;
            Comm::resolve(mpi, comm.0)?.error_target().select_for_current_call();
            required(None, name)
        })
    }
    match (Comm::rank_and_size(comm.0), out) {
        (Some(known), Some(out)) => out.set(field(known)),
        _ => raise_error(comm, name),
    }
}

#[mpi(anytime)]
fn comm_size(comm: Opaque<Comm>, size: Option<Out<usize>>) -> Result<()> {
    store_rank_or_size(comm, (size, "size"), |known| known.size)
}

#[mpi(anytime)]
fn comm_rank(comm: Opaque<Comm>, rank: Option<Out<usize>>) -> Result<()> {
    store_rank_or_size(comm, (rank, "rank"), |known| known.rank)
}

#[mpi]
fn comm_group(comm: Comm, group: Out<Group>) -> Result<()> {
    group.set(Group(comm.core().group().clone(), comm.session.clone()))
}

#[mpi]
fn comm_test_inter(comm: Comm, flag: Out<bool>) -> Result<()> {
    flag.set(comm.core().is_inter())
}

#[mpi]
fn comm_remote_size(comm: Comm, size: Out<usize>) -> Result<()> {
    size.set(comm.require_inter()?.targets().size())
}

#[mpi]
fn comm_remote_group(comm: Comm, group: Out<Group>) -> Result<()> {
    group.set(Group(comm.require_inter()?.targets().clone(), comm.session.clone()))
}

#[mpi]
fn comm_compare(comm1: Comm, comm2: Comm, result: Out<i32>) -> Result<()> {
    let (one, other) = (comm1.core(), comm2.core());
    let sides = [one.group().compare(other.group()), one.targets().compare(other.targets())];
    result.set(match sides {
        _ if Rc::ptr_eq(one, other) => abi::IDENT,
        [Similarity::Identical, Similarity::Identical] => abi::CONGRUENT,
        [Similarity::Unequal, _] | [_, Similarity::Unequal] => abi::UNEQUAL,
        _ => abi::SIMILAR,
    })
}

/// Stores a duplicate. Returns the task in which the ranks agree on its context id, and the result
/// of copying the attributes. The duplicate can be used once the task has finished.
fn duplicate(comm: &Comm, hints: info::Info, newcomm: &Out<Comm>) -> Result<(Task, Result<()>)> {
    newcomm.set_raw(abi::COMM_NULL);
    let (core, agreement) = comm.mpi.duplicate(comm.core(), hints)?;
    let duplicate = comm.child(core)?;
    // Even if a copy callback fails, this rank must take part in the agreement, since the other
    // ranks wait for it.
    let copied = match comm.attributes.copy_to(comm.handle(), &duplicate.attributes) {
        Ok(()) => newcomm.set(duplicate),
        Err(error) => Err::<(), _>(error).and(duplicate.free()),
    };
    Ok((agreement, copied))
}

#[mpi]
fn comm_dup(comm: Comm, newcomm: Out<Comm>) -> Result<()> {
    comm_dup_with_info(comm, Hints(info::Info::new()), newcomm)
}

#[mpi]
fn comm_dup_with_info(comm: Comm, info: Hints, newcomm: Out<Comm>) -> Result<()> {
    let (agreement, copied) = duplicate(&comm, info.0, &newcomm)?;
    comm.mpi.block_on(agreement).and(copied)
}

#[mpi]
fn comm_idup(comm: Comm, newcomm: Out<Comm>, request: Out<Request>) -> Result<()> {
    comm_idup_with_info(comm, Hints(info::Info::new()), newcomm, request)
}

#[mpi]
fn comm_idup_with_info(
    comm: Comm,
    info: Hints,
    newcomm: Out<Comm>,
    request: Out<Request>,
) -> Result<()> {
    let (agreement, copied) = duplicate(&comm, info.0, &newcomm)?;
    let active = ActiveRequest::Task(comm.core().engine().tasks().start(agreement));
    if copied.is_err() {
        active.release(comm.core().engine());
        return copied;
    }
    request.set_active(active, &comm)
}

#[mpi]
fn comm_create(mpi: Mpi, comm: Comm, group: Group, newcomm: Out<Comm>) -> Result<()> {
    newcomm.set_child(&comm, mpi.create(comm.core(), &group.0))
}

#[mpi]
fn comm_create_group(
    mpi: Mpi,
    comm: Comm,
    group: Group,
    tag: i32,
    newcomm: Out<Comm>,
) -> Result<()> {
    newcomm.set_child(
        &comm,
        mpi.create_group(comm.require_intra()?, &group.0, Comm::checked_tag(tag)?),
    )
}

#[mpi]
fn comm_split(mpi: Mpi, comm: Comm, color: i32, key: i32, newcomm: Out<Comm>) -> Result<()> {
    ensure!(
        color >= 0 || color == abi::UNDEFINED,
        Arg,
        "the colour {color} is negative, and not MPI_UNDEFINED"
    );
    newcomm.set_child(
        &comm,
        mpi.block_on(create::split(
            &**mpi,
            comm.core(),
            color.try_into().ok(),
            key,
            info::Info::new(),
        )),
    )
}

#[mpi]
fn intercomm_create(
    mpi: Mpi,
    local_comm: Comm,
    local_leader: i32,
    peer_comm: Raw<Comm>,
    remote_leader: i32,
    tag: i32,
    newintercomm: Out<Comm>,
) -> Result<()> {
    let rank_in = |comm: &Comm, rank| {
        comm.checked_peer_rank(rank)?.ok_or_else(|| comm.no_such_rank(Class::Rank, rank))
    };
    let (core, local) = (local_comm.require_intra()?, rank_in(&local_comm, local_leader)?);
    let peer_comm = (core.rank() == local).then(|| peer_comm.get());
    let remote = peer_comm.as_ref().map(|peer_comm| {
        let peer_comm = peer_comm.as_ref().map_err(Clone::clone)?;
        Ok((peer_comm.core(), rank_in(peer_comm, remote_leader)?))
    });
    let leaders = Leaders { local, remote, tag: Comm::checked_tag(tag)? };
    newintercomm.set_child(&local_comm, mpi.create_intercomm(core, leaders).map(Some))
}

#[mpi]
fn comm_create_from_group(
    mpi: Mpi,
    group: Raw<Group>,
    stringtag: Option<Str>,
    info: Raw<Hints>,
    errhandler: Errhandler,
    newcomm: Option<Out<Comm>>,
) -> Result<()> {
    set_from_groups(mpi, (newcomm, "newcomm"), group, errhandler, || {
        let (Group(group, _), label, Hints(hints)) =
            (group.get()?, string_tag(stringtag)?, info.get()?);
        (group.size() > 0).then(|| mpi.create_from_group(group, &label, hints)).transpose()
    })
}

#[mpi]
fn intercomm_create_from_groups(
    mpi: Mpi,
    local_group: Raw<Group>,
    local_leader: i32,
    remote_group: Raw<Group>,
    remote_leader: i32,
    stringtag: Option<Str>,
    info: Raw<Hints>,
    errhandler: Errhandler,
    newintercomm: Option<Out<Comm>>,
) -> Result<()> {
    set_from_groups(mpi, (newintercomm, "newintercomm"), local_group, errhandler, || {
        let Group(group, _) = local_group.get()?;
        if group.size() == 0 || remote_group.0 == abi::GROUP_EMPTY {
            return Ok(None);
        }
        let ours = GroupWithLeader::new(group, local_leader)?;
        let theirs = || GroupWithLeader::new(remote_group.get()?.0, remote_leader);
        mpi.create_from_groups(ours, theirs, &string_tag(stringtag)?, info.get()?.0).map(Some)
    })
}

fn string_tag(stringtag: Option<Str>) -> Result<String> {
    let stringtag = required(stringtag, "stringtag")?;
    let (label, limit) = (stringtag.get(), abi::MAX_STRINGTAG_LEN as usize);
    ensure!(
        label.len() <= limit,
        Arg,
        "the string tag has {} bytes; the limit is {limit}",
        label.len()
    );
    Ok(label.into_owned())
}

#[mpi]
fn intercomm_merge(mpi: Mpi, intercomm: Comm, high: bool, newintracomm: Out<Comm>) -> Result<()> {
    newintracomm.set_child(&intercomm, mpi.merge(intercomm.require_inter()?, high).map(Some))
}

#[mpi]
fn comm_free(comm: InOut<Comm>) -> Result<()> {
    comm.get()?.free().map(|()| comm.set_raw(abi::COMM_NULL))
}

#[mpi]
fn comm_set_name(comm: Comm, comm_name: Str) -> Result<()> {
    comm.name.replace(comm_name.object_name());
    Ok(())
}

#[mpi]
fn comm_get_name(comm: Raw<Comm>, comm_name: StrOut, resultlen: Out<usize>) -> Result<()> {
    comm.store_name(|comm| comm.name.borrow().clone(), comm_name, resultlen)
}

#[mpi]
fn comm_set_info(comm: Comm, info: Hints) -> Result<()> {
    comm.hints.borrow_mut().update(&info.0);
    Ok(())
}

#[mpi]
fn comm_get_info(comm: Comm, info_used: Out<Info>) -> Result<()> {
    let hints = comm.hints.borrow();
    let mut used = MemoryKinds::new(comm.session.as_ref(), &hints).to_info()?;
    for key in ASSERTIONS {
        used.set(key, if hints.get(key) == Some("true") { "true" } else { "false" })?;
    }
    // The hint that selects coll components applies only when the communicator is made, so
    // `MPI_Comm_set_info` cannot change it.
    for key in convoy_core::coll::Preference::KEYS {
        if let Some(value) = comm.core().spec().hints.get(key) {
            used.set(key, value)?;
            break;
        }
    }
    info_used.set(used.into())
}
