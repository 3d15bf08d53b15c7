//! Contexts (OpenSHMEM 1.5, "Communication Management Routines").

use super::prelude::*;

#[shmem("shmem_ctx_create")]
fn ctx_create(call: Call, options: c_long, ctx: Out<Ctx>) -> c_int {
    team_create_ctx(call, Team::WORLD, options, ctx)
}

/// The options are only promises of the program, and no context gains from them.
#[shmem("shmem_team_create_ctx")]
fn team_create_ctx(call: Call, team: Team, _options: c_long, ctx: Out<Ctx>) -> c_int {
    let new = Ctx::new(call, team);
    ctx.set(call, new.unwrap_or(Ctx::INVALID));
    status(new.map(drop))
}

#[shmem("shmem_ctx_destroy")]
fn ctx_destroy(call: Call, ctx: Ctx) {
    let is_default = ctx == Ctx::DEFAULT;
    require!(call, !is_default, "the context is the default; destroy only those that were created");
    if ctx != Ctx::INVALID {
        call.quiet();
        ctx.destroy(call);
    }
}

#[shmem("shmem_ctx_get_team")]
fn ctx_get_team(call: Call, ctx: Ctx, team: Out<Team>) -> c_int {
    team.set(call, ctx.team(call));
    (ctx == Ctx::INVALID).into()
}
