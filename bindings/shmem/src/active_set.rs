//! Active sets, by which the deprecated collectives name their PEs.

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::Mutex;

use convoy_shmem_table::{Comm, Ranks};

use crate::call::Call;
use crate::collective::Group;
use crate::state::lock;
use crate::team::{checked_ranks, position};

/// The communicator of each set that this PE has used. The set's first collective makes it.
#[derive(Default)]
pub struct ActiveSets(Mutex<HashMap<Ranks, Comm>>);

pub fn active_set(call: Call, start: c_int, log_stride: c_int, size: c_int) -> Group {
    let state = call.state();
    let fail = |problem: &str| -> ! {
        call.fail(format_args!(
            "the active set with PE_start {start}, logPE_stride {log_stride} and PE_size {size} \
             {problem}"
        ))
    };
    let stride = u32::try_from(log_stride).ok().and_then(|it| 2i32.checked_pow(it));
    let ranks = stride.and_then(|stride| checked_ranks(start, stride, size, state.n_pes as i32));
    let ranks = ranks.unwrap_or_else(|| fail(&format!("must lie in 0 to {}", state.n_pes - 1)));
    let rank = position(ranks, state.my_pe as i32);
    let rank = rank.unwrap_or_else(|| fail("leaves this PE out; only its members may call"));
    let known = lock(&state.active_sets.0).get(&ranks).copied();
    let comm = known.unwrap_or_else(|| {
        let comm = (state.host.split)(call.0, state.world, ranks);
        lock(&state.active_sets.0).insert(ranks, comm);
        comm
    });
    Group { comm, rank: rank as usize, size: size as usize }
}
