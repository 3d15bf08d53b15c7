//! Puts and gets.

use convoy_core::osc::Access;
use convoy_runtime::accelerator;

use super::target::{
    CheckedTarget, Locator, access_out_of_line, check_fits, is_fast_path, locator, operand,
    progress_for_pollers, with_request,
};
use crate::api::prelude::*;

/// Looks up the datatypes of the origin and the target, and runs `access` with them.
///
/// Most calls describe both sides alike, as contiguous data. The compiler inlines `access` for that
/// case, and drops from it each check that the conditions here have already made.
#[inline(always)]
fn with_datatypes(
    (origin_addr, origin_count, origin_datatype): (Memory, Count, Raw<Datatype>),
    (target_count, target_datatype): (Count, Raw<Datatype>),
    win: &Win,
    access: impl FnOnce(Count, &Datatype, Count, &Datatype, Locator) -> Result<()> + Copy,
) -> Result<()> {
    // One branch tests that the two sides are alike, and that no GPU's driver is loaded.
    let differences = usize::from(origin_datatype.0 != target_datatype.0)
        | (origin_count.0 ^ target_count.0) as usize;
    if differences | accelerator::watched_word() != 0 {
        return access_out_of_line(move || {
            access(
                origin_count,
                &origin_datatype.get()?,
                target_count,
                &target_datatype.get()?,
                locator(win.mpi),
            )
        });
    }
    Datatype::with_resolved(
        origin_datatype,
        #[inline(always)]
        move |datatype| {
            if is_fast_path(origin_addr, origin_count, datatype, win) {
                access(origin_count, datatype, origin_count, datatype, None)
            } else {
                access_out_of_line(move || {
                    access(origin_count, datatype, origin_count, datatype, None)
                })
            }
        },
    )
}

#[mpi]
#[inline(always)]
fn put(
    origin_addr: In,
    origin_count: Count,
    origin_datatype: Raw<Datatype>,
    target_rank: i32,
    target_disp: Aint,
    target_count: Count,
    target_datatype: Raw<Datatype>,
    win: Win,
) -> Result<()> {
    let win = &win;
    with_datatypes(
        (origin_addr, origin_count, origin_datatype),
        (target_count, target_datatype),
        win,
        #[inline(always)]
        move |origin_count, origin_datatype, target_count, target_datatype, locator| {
            let target =
                CheckedTarget::new(target_rank, target_disp, target_count, target_datatype, win)?;
            let origin = operand(origin_addr, origin_count, origin_datatype, locator)?;
            check_fits(origin.len(), target.len())?;
            // SAFETY: the origin's bytes fit in the target's elements.
            unsafe { target.start(Access::Put(origin), origin.len()) }
        },
    )
}

#[mpi]
fn rput(
    origin_addr: In,
    origin_count: Count,
    origin_datatype: Raw<Datatype>,
    target_rank: i32,
    target_disp: Aint,
    target_count: Count,
    target_datatype: Raw<Datatype>,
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
    origin_datatype: Raw<Datatype>,
    target_rank: i32,
    target_disp: Aint,
    target_count: Count,
    target_datatype: Raw<Datatype>,
    win: Win,
) -> Result<()> {
    progress_for_pollers(win.mpi);
    let win = &win;
    with_datatypes(
        (origin_addr, origin_count, origin_datatype),
        (target_count, target_datatype),
        win,
        #[inline(always)]
        move |origin_count, origin_datatype, target_count, target_datatype, locator| {
            let target =
                CheckedTarget::new(target_rank, target_disp, target_count, target_datatype, win)?;
            let origin = operand(origin_addr, origin_count, origin_datatype, locator)?;
            check_fits(target.len(), origin.len())?;
            // SAFETY: the origin has been cut to the length of the target's elements.
            unsafe { target.start(Access::Get(origin.truncated(target.len())), target.len()) }
        },
    )
}

#[mpi]
fn rget(
    origin_addr: Memory,
    origin_count: Count,
    origin_datatype: Raw<Datatype>,
    target_rank: i32,
    target_disp: Aint,
    target_count: Count,
    target_datatype: Raw<Datatype>,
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
