//! Accesses to a window.

use convoy_core::buffer::Buffer;
use convoy_core::datatype::{self, Primitive};
use convoy_core::op::Builtin;
use convoy_core::request::{self, Activity};
use convoy_osc::{Access, Spot, Target, Update};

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
    #[inline]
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
    #[inline]
    fn begin(self, access: &Access, len: usize) -> Result<()> {
        let (Some(rank), window) = (self.rank, &self.win.core) else { return Ok(()) };
        if let Some(locking) = window.admit(rank)? {
            mpi().block_on(locking)?;
        }
        let (displacement, count, datatype) = (self.displacement, self.count, self.datatype.get());
        window.access(access, &Target { rank, displacement, count, datatype }, len)
    }

    #[inline(never)]
    fn put(self, origin: In, count: Count, datatype: &Datatype) -> Result<()> {
        let data = origin.elements(count.get()?, datatype)?;
        let len = data.len();
        check_fits(len, self.len())?;
        self.begin(&Access::Put(data), len)
    }

    #[inline(never)]
    fn get(self, origin: Memory, count: Count, datatype: &Datatype) -> Result<()> {
        let (into, len) = (origin.elements(count.get()?, datatype)?, self.len());
        check_fits(len, into.len())?;
        self.begin(&Access::Get(into.slice(0..len)), len)
    }

    #[inline(never)]
    fn fetch_and_update(self, update: Update, origin: In, result: Memory) -> Result<()> {
        let one = |memory: Memory| memory.elements(1, &self.datatype);
        let origin = if update.op == Builtin::NoOp { Buffer::EMPTY } else { one(origin)? };
        let (access, len) =
            (Access::Accumulate { update, origin, result: one(result)? }, self.len());
        self.begin(&access, len)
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

#[inline]
fn predefined(op: &Op) -> Result<Builtin> {
    op.0.as_builtin().ok_or_else(|| error!(Op, "an accumulate takes only predefined operations"))
}

#[inline]
fn check_fits(len: usize, room: usize) -> Result<()> {
    ensure!(
        len <= room,
        Truncate,
        "the access moves {len} bytes, and their destination has room for {room}"
    );
    Ok(())
}

/// The target of the commonest access, which needs only loads and stores: elements of a gapless type
/// that the origin's are of too. Any other, and any that is wrong, goes by way of an [`Aim`].
#[inline(always)]
fn spot<'a>(
    count: Count,
    datatype: &Datatype,
    rank: i32,
    displacement: Aint,
    win: &'a Win,
) -> Option<Spot<'a>> {
    let count = usize::try_from(count.0).ok()?;
    if datatype.run(count) != Some(0) || !datatype.is_committed() {
        return None;
    }
    let len = count.checked_mul(datatype.size())?;
    win.core.spot(rank as usize, displacement.try_into().ok()?, len)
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
#[inline(always)]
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
    if (origin_count.0, origin_datatype.handle()) == (target_count.0, target_datatype.handle())
        && origin_addr.is_ordinary()
        && let Some(spot) = spot(target_count, &target_datatype, target_rank, target_disp, &win)
    {
        // SAFETY: the program passed as many such elements there.
        unsafe { spot.put(origin_addr.0) };
        return Ok(());
    }
    let aim = Aim::new(target_rank, target_disp, target_count, target_datatype, &win)?;
    aim.put(origin_addr, origin_count, &origin_datatype)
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
#[inline(always)]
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
    if (origin_count.0, origin_datatype.handle()) == (target_count.0, target_datatype.handle())
        && origin_addr.is_ordinary()
        && let Some(spot) = spot(target_count, &target_datatype, target_rank, target_disp, &win)
    {
        // SAFETY: the program passed as many such elements there.
        unsafe { spot.get(origin_addr.0) };
        return Ok(());
    }
    let aim = Aim::new(target_rank, target_disp, target_count, target_datatype, &win)?;
    aim.get(origin_addr, origin_count, &origin_datatype)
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
    aim.begin(&Access::Accumulate { update, origin, result: Buffer::EMPTY }, len)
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
    aim.begin(&Access::Accumulate { update, origin, result: result.slice(0..len) }, len)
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
    let (builtin, kernel) = (predefined(&op)?, op.0.reducer(datatype.get())?.kernel());
    if let Some(kernel) = kernel
        && (origin_addr.is_ordinary() || builtin == Builtin::NoOp)
        && result_addr.is_ordinary()
        && let Some(spot) = spot(Count(1), &datatype, target_rank, target_disp, &win)
    {
        // SAFETY: the program passed one such element at each.
        unsafe { spot.fetch_and_update(kernel, origin_addr.0, result_addr.0) };
        return Ok(());
    }
    let aim = Aim::new(target_rank, target_disp, Count(1), datatype, &win)?;
    aim.fetch_and_update(Update { op: builtin, primitive, kernel }, origin_addr, result_addr)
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
    Aim::new(target_rank, target_disp, Count(1), datatype, &win)?.begin(&access, len)
}
