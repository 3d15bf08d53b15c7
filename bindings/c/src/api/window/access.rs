//! Puts and gets.

use super::aim::{Aim, spot_like, with_request};
use crate::api::prelude::*;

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
    let target = (target_rank, target_disp, target_count, &target_datatype);
    if let Some(spot) = spot_like((origin_addr, origin_count, &origin_datatype), target, &win) {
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
    let target = (target_rank, target_disp, target_count, &target_datatype);
    if let Some(spot) = spot_like((origin_addr, origin_count, &origin_datatype), target, &win) {
        // SAFETY: the program passed as many such elements there.
        unsafe { spot.get(origin_addr.0) };
        mpi().keep_company(false);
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
