//! The component `han`: two levels, so that one rank of each host uses the network (Luo and others,
//! "HAN: a Hierarchical AutotuNed Collective Communication Framework", 2020).

mod alltoall;
mod blocks;
mod levels;
mod operation;
mod vectors;

use std::rc::Rc;

use convoy_core::Result;
use convoy_core::coll::{
    Alltoall, Call, Collective, Component, Module, Offer, Selection, Slots, Team,
};
use convoy_core::comm::CommSpec;
use convoy_core::datatype::{Datatype, Primitive};
use convoy_core::mca::{self, Registry};
use convoy_core::op::{Builtin, Op, Reducer};
use convoy_core::task::Task;

use self::levels::Levels;
use self::operation::start;
use crate::parts::{root_rank, rooted_block_bytes, total_block_bytes};

convoy_core::parameters! {
    struct Settings: "coll_han" {
        /// Of the components that offer a function, the highest serves it. Below 0, this one is
        /// off.
        priority: i32 = 35, level 6, scope AllEq, anytime;
        /// A long broadcast or reduction flows through the levels in segments of this many bytes
        /// for each host. With 0 it goes whole.
        segment_size: usize = 256 << 10, level 6, scope AllEq, anytime;
        /// The longest block of an alltoall that travels with the others from its host. Longer ones
        /// go straight to their destinations. With 0, the next component serves every alltoall.
        max_alltoall_block: usize = 2 << 10, level 6, range 0..=1 << 20, scope AllEq, anytime;
        /// The longest block of a gather or a scatter that it serves.
        max_gather_block: usize = 8 << 10, level 6, scope AllEq, anytime;
    }
}

pub const DESCRIPTOR: mca::Component = mca::Component::new(
    "coll",
    "han",
    "Two levels, so that one rank of each host uses the network.",
)
.parameters(Settings::DECLARED);

/// The collective functions that this component offers.
const SLOTS: Slots = {
    use Collective::*;
    Slots::of(&[
        Barrier,
        Bcast,
        Reduce,
        Allreduce,
        ReduceScatter,
        ReduceScatterBlock,
        Gather,
        Scatter,
        Allgather,
        Allgatherv,
        Alltoall,
        Alltoallv,
    ])
};

pub fn open(registry: &Registry) -> Result<Box<dyn Component>> {
    let byte_reducer = Op::builtin(Builtin::Max).reducer(&Datatype::primitive(Primitive::Uint8))?;
    Ok(Box::new(Han { settings: Rc::new(Settings::read(registry)), byte_reducer }))
}

struct Han {
    settings: Rc<Settings>,
    byte_reducer: Reducer,
}

impl Component for Han {
    fn name(&self) -> &'static str {
        DESCRIPTOR.name
    }

    fn query(&self, comm: &CommSpec, selection: &Selection<'_>) -> Option<Offer> {
        if comm.remote.is_some() {
            return None;
        }
        let levels = Rc::new(Levels::new(comm, selection)?);
        let module = Rc::new(HanModule {
            levels,
            settings: self.settings.clone(),
            byte_reducer: self.byte_reducer.clone(),
        });
        Some(Offer { priority: self.settings.priority, slots: SLOTS, module })
    }
}

struct HanModule {
    levels: Rc<Levels>,
    settings: Rc<Settings>,
    byte_reducer: Reducer,
}

impl Module for HanModule {
    fn start(&self, team: Team, call: &Call) -> Result<Task, Team> {
        let Settings { segment_size, max_alltoall_block, max_gather_block, .. } = *self.settings;
        let levels = self.levels.clone();
        // An algorithm between the hosts cuts a segment into as many pieces as there are hosts.
        let segment_size = segment_size.saturating_mul(levels.host_count());
        let may_reduce_by_host =
            |reducer: &Reducer| reducer.commutes() || self.levels.is_block_mapped();
        Ok(match call.clone() {
            Call::Barrier => {
                let reducer = self.byte_reducer.clone();
                start(team, levels, 0, async move |it| vectors::barrier(it, reducer).await)
            }
            Call::Bcast(call) => start(team, levels, root_rank(call.root), async move |it| {
                vectors::bcast(it, &call.data, segment_size).await
            }),
            Call::Reduce(call) if may_reduce_by_host(&call.reducer) => {
                start(team, levels, root_rank(call.root), async move |it| {
                    vectors::reduce(it, &call, segment_size).await
                })
            }
            Call::Allreduce(call) if may_reduce_by_host(&call.reducer) => {
                start(team, levels, 0, async move |it| {
                    vectors::allreduce(it, &call, segment_size).await
                })
            }
            Call::ReduceScatter(call) | Call::ReduceScatterBlock(call)
                if may_reduce_by_host(&call.reducer) =>
            {
                start(team, levels, 0, async move |it| vectors::reduce_scatter(it, &call).await)
            }
            Call::Allgather(call) | Call::Allgatherv(call) => {
                start(team, levels, 0, async move |it| blocks::allgather(it, &call).await)
            }
            Call::Gather(call) => {
                match rooted_block_bytes(&team, call.root, &call.send, &call.receive) {
                    each if each > max_gather_block => return Err(team),
                    each => start(team, levels, root_rank(call.root), async move |it| {
                        blocks::gather(it, &call, each).await
                    }),
                }
            }
            Call::Scatter(call) => {
                match rooted_block_bytes(&team, call.root, &call.receive, &call.send) {
                    each if each > max_gather_block => return Err(team),
                    each => start(team, levels, root_rank(call.root), async move |it| {
                        blocks::scatter(it, &call, each).await
                    }),
                }
            }
            Call::Alltoall(Alltoall { send, receive }) => {
                let send = send.unwrap_or_else(|| receive.clone());
                let each = total_block_bytes(&send, 0..1);
                if each > max_alltoall_block
                    || !alltoall::is_worth_forwarding(each, team.size(), levels.host_count())
                {
                    return Err(team);
                }
                start(team, levels, 0, async move |it| {
                    let into = async |into: &_| alltoall::uniform(it, &send, into, each).await;
                    blocks::receive_with_stride(it, &receive, each, into).await
                })
            }
            Call::Alltoallv(Alltoall { send: Some(send), receive }) if max_alltoall_block > 0 => {
                start(team, levels, 0, async move |it| {
                    alltoall::varying(it, &send, &receive, max_alltoall_block).await
                })
            }
            _ => return Err(team),
        })
    }
}
