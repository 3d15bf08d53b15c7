//! Teams (OpenSHMEM 1.5, "Team Management Routines").

use convoy_shmem_table::Ranks;

use super::prelude::*;
use crate::team::checked_ranks;

/// `SHMEM_TEAM_NUM_CONTEXTS`
const NUM_CONTEXTS: c_long = 1;

#[repr(C)]
struct TeamConfig {
    num_contexts: c_int,
}

/// Returns the number of contexts that a new team asks for, or `None` if that makes no sense.
fn requested_contexts(config: In<TeamConfig>, mask: c_long) -> Option<c_int> {
    match mask & NUM_CONTEXTS {
        0 => Some(0),
        _ => Some(config.slice(1)?[0].num_contexts).filter(|&count| count >= 0),
    }
}

#[shmem("shmem_team_my_pe")]
fn team_my_pe(call: Call, team: Team) -> c_int {
    team.get(call).map_or(-1, |team| team.group.rank as c_int)
}

#[shmem("shmem_team_n_pes")]
fn team_n_pes(call: Call, team: Team) -> c_int {
    team.get(call).map_or(-1, |team| team.members.size())
}

#[shmem("shmem_team_get_config")]
fn team_get_config(call: Call, team: Team, config_mask: c_long, config: Out<TeamConfig>) -> c_int {
    status(team.get(call).map(|team| {
        if config_mask & NUM_CONTEXTS != 0 {
            config.set(call, TeamConfig { num_contexts: team.num_contexts });
        }
    }))
}

#[shmem("shmem_team_translate_pe")]
fn team_translate_pe(call: Call, src_team: Team, src_pe: c_int, dest_team: Team) -> c_int {
    let translate = || {
        let world_pe = src_team.get(call)?.members.to_world(src_pe)?;
        dest_team.get(call)?.members.position_of(world_pe)
    };
    translate().unwrap_or(-1)
}

#[shmem("shmem_team_split_strided")]
fn team_split_strided(
    call: Call,
    parent_team: Team,
    start: c_int,
    stride: c_int,
    size: c_int,
    config: In<TeamConfig>,
    config_mask: c_long,
    new_team: Out<Team>,
) -> c_int {
    new_team.set(call, Team::INVALID);
    status(parent_team.get(call).and_then(|parent| {
        let ranks = checked_ranks(start, stride, size, parent.members.size())?;
        new_team.set(call, parent.split(call, ranks, requested_contexts(config, config_mask)?));
        Some(())
    }))
}

#[shmem("shmem_team_split_2d")]
fn team_split_2d(
    call: Call,
    parent_team: Team,
    xrange: c_int,
    xaxis_config: In<TeamConfig>,
    xaxis_mask: c_long,
    xaxis_team: Out<Team>,
    yaxis_config: In<TeamConfig>,
    yaxis_mask: c_long,
    yaxis_team: Out<Team>,
) -> c_int {
    xaxis_team.set(call, Team::INVALID);
    yaxis_team.set(call, Team::INVALID);
    status(parent_team.get(call).filter(|_| xrange > 0).and_then(|parent| {
        let row_contexts = requested_contexts(xaxis_config, xaxis_mask)?;
        let column_contexts = requested_contexts(yaxis_config, yaxis_mask)?;
        let (me, size) = (parent.group.rank as c_int, parent.members.size());
        let width = xrange.min(size);
        let (x, row_start) = (me % width, me - me % width);
        let row = Ranks { first: row_start, stride: 1, size: width.min(size - row_start) };
        let column = checked_ranks(x, width, (size - x - 1) / width + 1, size)?;
        xaxis_team.set(call, parent.split(call, row, row_contexts));
        yaxis_team.set(call, parent.split(call, column, column_contexts));
        Some(())
    }))
}

#[shmem("shmem_team_destroy")]
fn team_destroy(call: Call, team: Team) {
    let is_predefined = [Team::WORLD, Team::SHARED].contains(&team);
    require!(call, !is_predefined, "the team is predefined; destroy only those from a split");
    if team != Team::INVALID {
        call.quiet();
        team.destroy(call);
    }
}
