//! Accesses to a window.

use convoy_core::buffer::Buffer;
use convoy_core::datatype::{self, Primitive};
use convoy_core::op::Builtin;
use convoy_core::request::{self, Activity};
use convoy_osc::{Access, Target, Update};

use crate::api::prelude::*;

/// The checked target of an access.
struct Aim<'a> {
    win: &'a Win,
    /// None is `MPI_PROC_NULL`.
    rank: Option<usize>,
    displacement: Aint,
    count: usize,
    datatype: Datatype,
}

impl<'a> Aim<'a> {
    #[inline(always)]
    fn new(
        rank: i32,
        displacement: Aint,
        count: Count,
        datatype: Datatype,
        win: &'a Win,
    ) -> Result<Self> {
        datatype.check_committed()?;
        ensure!(displacement >= 0, Disp, "the displacement {displacement} is negative");
        Ok(Self { win, rank: win.target(rank)?, displacement, count: count.get()?, datatype })
    }

    fn len(&self) -> usize {
        self.count.saturating_mul(self.datatype.size())
    }

    /// `len` is how much moves, which as in a message may be less than its destination holds.
    #[inline(always)]
    fn begin(self, access: Access, len: usize) -> Result<()> {
        #[cold]
        fn lock_first(locking: impl Future<Output = Result<()>>) -> Result<()> {
            mpi().block_on(locking)
        }
        let (Some(rank), window) = (self.rank, &self.win.core) else { return Ok(()) };
        if let Some(locking) = window.admit(rank)? {
            lock_first(locking)?;
        }
        let (displacement, count, datatype) = (self.displacement, self.count, self.datatype.get());
        window.access(access, &Target { rank, displacement, count, datatype }, len)
    }

    /// Binds `op` to the target's predefined type, of which `others` must be made too.
    fn update(&self, op: Op, others: &[&Datatype]) -> Result<Update> {
        let builtin = predefined(&op)?;
        // With no data, the datatypes say nothing.
        if self.len() == 0 {
            return Ok(Update { op: builtin, primitive: Primitive::Byte, kernel: None });
        }
        let kernel = op.0.reducer(self.datatype.get())?.kernel();
        let primitive = self.datatype.homogeneous();
        let alike =
            others.iter().all(|other| other.size() == 0 || other.homogeneous() == primitive);
        let suited = alike && (primitive.is_some() || builtin.is_one_sided());
        ensure!(suited, Type, "the datatypes of an accumulate must be made of one predefined type");
        Ok(Update { op: builtin, primitive: primitive.unwrap_or(Primitive::Byte), kernel })
    }
}

#[inline(always)]
fn predefined(op: &Op) -> Result<Builtin> {
    op.0.as_builtin().ok_or_else(|| error!(Op, "an accumulate takes only predefined operations"))
}

#[inline(always)]
fn check_fits(len: usize, room: usize) -> Result<()> {
    ensure!(
        len <= room,
        Truncate,
        "the access moves {len} bytes, and their destination has room for {room}"
    );
    Ok(())
}

/// Begins an access, and stores a request that ends when its buffers are the program's again.
fn with_request(
    win: &Win,
    rank: i32,
    request: Out<Request>,
    begin: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let completion =
        || win.target(rank)?.map_or(Ok(Activity::Sent), |rank| win.core.local_completion(rank));
    // The first call only checks that the epoch is a passive one.
    completion().and_then(|_| begin())?;
    request.set(Request::new(request::Request::once(completion()?), None))
}

#[mpi]
#[inline]
fn put(
    origin_addr: In,
    origin_count: Count,
    origin_datatype: Datatype,
    target_rank: i32,
    target_disp: Aint,
    target_count: Count,
    target_datatype: Datatype,
    win: Win,
) -> Result<()> {
    let aim = Aim::new(target_rank, target_disp, target_count, target_datatype, &win)?;
    let data = origin_addr.elements(origin_count.get()?, &origin_datatype)?;
    let len = data.len();
    check_fits(len, aim.len())?;
    aim.begin(Access::Put(data), len)
}

#[mpi]
fn rput(
    origin_addr: In,
    origin_count: Count,
    origin_datatype: Datatype,
    target_rank: i32,
    target_disp: Aint,
    target_count: Count,
    target_datatype: Datatype,
    win: Win,
    request: Out<Request>,
) -> Result<()> {
    with_request(&win.clone(), target_rank, request, || {
        put(
            origin_addr,
            origin_count,
            origin_datatype,
            target_rank,
            target_disp,
            target_count,
            target_datatype,
            win,
        )
    })
}

#[mpi]
#[inline]
fn get(
    origin_addr: Memory,
    origin_count: Count,
    origin_datatype: Datatype,
    target_rank: i32,
    target_disp: Aint,
    target_count: Count,
    target_datatype: Datatype,
    win: Win,
) -> Result<()> {
    let aim = Aim::new(target_rank, target_disp, target_count, target_datatype, &win)?;
    let (into, len) = (origin_addr.elements(origin_count.get()?, &origin_datatype)?, aim.len());
    check_fits(len, into.len())?;
    aim.begin(Access::Get(into.slice(0..len)), len)
}

#[mpi]
fn rget(
    origin_addr: Memory,
    origin_count: Count,
    origin_datatype: Datatype,
    target_rank: i32,
    target_disp: Aint,
    target_count: Count,
    target_datatype: Datatype,
    win: Win,
    request: Out<Request>,
) -> Result<()> {
    with_request(&win.clone(), target_rank, request, || {
        get(
            origin_addr,
            origin_count,
            origin_datatype,
            target_rank,
            target_disp,
            target_count,
            target_datatype,
            win,
        )
    })
}

#[mpi]
fn accumulate(
    origin_addr: In,
    origin_count: Count,
    origin_datatype: Datatype,
    target_rank: i32,
    target_disp: Aint,
    target_count: Count,
    target_datatype: Datatype,
    op: Op,
    win: Win,
) -> Result<()> {
    let aim = Aim::new(target_rank, target_disp, target_count, target_datatype, &win)?;
    let update = aim.update(op, &[&origin_datatype])?;
    ensure!(update.op != Builtin::NoOp, Op, "MPI_NO_OP is only for accumulates that fetch");
    let origin = origin_addr.elements(origin_count.get()?, &origin_datatype)?;
    let len = origin.len();
    check_fits(len, aim.len())?;
    aim.begin(Access::Accumulate { update, origin, result: Buffer::EMPTY }, len)
}

#[mpi]
fn raccumulate(
    origin_addr: In,
    origin_count: Count,
    origin_datatype: Datatype,
    target_rank: i32,
    target_disp: Aint,
    target_count: Count,
    target_datatype: Datatype,
    op: Op,
    win: Win,
    request: Out<Request>,
) -> Result<()> {
    with_request(&win.clone(), target_rank, request, || {
        accumulate(
            origin_addr,
            origin_count,
            origin_datatype,
            target_rank,
            target_disp,
            target_count,
            target_datatype,
            op,
            win,
        )
    })
}

#[mpi]
fn get_accumulate(
    origin_addr: In,
    origin_count: Count,
    origin_datatype: Raw<Datatype>,
    result_addr: Memory,
    result_count: Count,
    result_datatype: Datatype,
    target_rank: i32,
    target_disp: Aint,
    target_count: Count,
    target_datatype: Datatype,
    op: Op,
    win: Win,
) -> Result<()> {
    let aim = Aim::new(target_rank, target_disp, target_count, target_datatype, &win)?;
    let (update, origin, len) = if op.0.as_builtin() == Some(Builtin::NoOp) {
        let update = aim.update(op, &[&result_datatype])?;
        (update, Buffer::EMPTY, aim.len())
    } else {
        let update = aim.update(op, &[&result_datatype, &origin_datatype.get()?])?;
        let origin = origin_addr.typed(origin_count, origin_datatype)?;
        let len = origin.len();
        (update, origin, len)
    };
    let result = result_addr.elements(result_count.get()?, &result_datatype)?;
    check_fits(len, aim.len().min(result.len()))?;
    aim.begin(Access::Accumulate { update, origin, result: result.slice(0..len) }, len)
}

#[mpi]
fn rget_accumulate(
    origin_addr: In,
    origin_count: Count,
    origin_datatype: Raw<Datatype>,
    result_addr: Memory,
    result_count: Count,
    result_datatype: Datatype,
    target_rank: i32,
    target_disp: Aint,
    target_count: Count,
    target_datatype: Datatype,
    op: Op,
    win: Win,
    request: Out<Request>,
) -> Result<()> {
    with_request(&win.clone(), target_rank, request, || {
        get_accumulate(
            origin_addr,
            origin_count,
            origin_datatype,
            result_addr,
            result_count,
            result_datatype,
            target_rank,
            target_disp,
            target_count,
            target_datatype,
            op,
            win,
        )
    })
}

#[mpi]
fn fetch_and_op(
    origin_addr: In,
    result_addr: Memory,
    datatype: Datatype,
    target_rank: i32,
    target_disp: Aint,
    op: Op,
    win: Win,
) -> Result<()> {
    let primitive = datatype.homogeneous().filter(|one| one.size() == datatype.size());
    let primitive = primitive
        .ok_or_else(|| error!(Type, "MPI_Fetch_and_op takes only a predefined datatype"))?;
    let update =
        Update { op: predefined(&op)?, primitive, kernel: op.0.reducer(datatype.get())?.kernel() };
    let origin = if update.op == Builtin::NoOp {
        Buffer::EMPTY
    } else {
        origin_addr.elements(1, &datatype)?
    };
    let (result, len) = (result_addr.elements(1, &datatype)?, datatype.size());
    Aim::new(target_rank, target_disp, Count(1), datatype, &win)?
        .begin(Access::Accumulate { update, origin, result }, len)
}

#[mpi]
fn compare_and_swap(
    origin_addr: In,
    compare_addr: In,
    result_addr: Memory,
    datatype: Datatype,
    target_rank: i32,
    target_disp: Aint,
    win: Win,
) -> Result<()> {
    use datatype::Kind::{Byte, Logical, Signed, Unsigned};
    let comparable = |one: Primitive| {
        one.size() == datatype.size() && matches!(one.kind(), Signed | Unsigned | Logical | Byte)
    };
    ensure!(
        datatype.homogeneous().is_some_and(comparable),
        Type,
        "MPI_Compare_and_swap takes only a predefined integer, logical or byte"
    );
    let one = |memory: Memory| memory.elements(1, &datatype);
    let access = Access::CompareAndSwap {
        origin: one(origin_addr)?,
        compare: one(compare_addr)?,
        result: one(result_addr)?,
    };
    let len = datatype.size();
    Aim::new(target_rank, target_disp, Count(1), datatype, &win)?.begin(access, len)
}
