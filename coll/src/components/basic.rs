//! The component `basic`: one plain algorithm for every collective of an intracommunicator.

use std::cell::OnceCell;
use std::rc::Rc;

use convoy_core::Result;
use convoy_core::coll::{Call, Collective, Component, Module, Offer, Slots, Team};
use convoy_core::comm::Shape;
use convoy_core::mca::{self, Registry};
use convoy_core::peer::Directory;
use convoy_core::task::Task;
use convoy_core::topology::{Neighbours, Topology};

use crate::algorithms::*;
use crate::parts::rank_of;

convoy_core::parameters! {
    struct Settings: "coll_basic" {
        /// Of the components that offer a function, the highest serves it. Below 0, this one is off.
        priority: i32 = 10, level 6, scope AllEq, anytime;
    }
}

pub const DESCRIPTOR: mca::Component =
    mca::Component::new("coll", "basic", "One plain algorithm for each collective.")
        .parameters(Settings::DECLARED);

const SLOTS: Slots = Slots::of(Collective::ALL);

pub fn open(registry: &Registry) -> Result<Box<dyn Component>> {
    Ok(Box::new(Basic { priority: Settings::read(registry).priority, module: Rc::new(Plain) }))
}

struct Basic {
    priority: i32,
    module: Rc<dyn Module>,
}

impl Component for Basic {
    fn name(&self) -> &'static str {
        DESCRIPTOR.name
    }

    fn query(&self, comm: &Shape, _: &Directory) -> Option<Offer> {
        let (slots, module): (_, Rc<dyn Module>) = match comm.topology.clone() {
            _ if comm.remote.is_some() => return None,
            Some(topology) => (SLOTS, Rc::new(Neighbourly { topology, known: OnceCell::new() })),
            None => (SLOTS.without(Slots::of(Collective::NEIGHBOURHOOD)), self.module.clone()),
        };
        Some(Offer { priority: self.priority, slots, module })
    }
}

struct Plain;

impl Module for Plain {
    fn start(&self, team: Team, call: &Call) -> Result<Task, Team> {
        use Call::*;
        const TREE: Branching = Branching::BINOMIAL;
        Ok(match call {
            Barrier => team.task(async |team| barrier::tree(team, TREE).await),
            Bcast(call) => team.run(call, async |team, call| {
                bcast::binomial(team, &call.data, rank_of(call.root)).await
            }),
            Gather(call) | Gatherv(call) => team.run(call, gather::linear),
            Scatter(call) | Scatterv(call) => team.run(call, scatter::linear),
            Allgather(call) | Allgatherv(call) => team.run(call, allgather::direct),
            Alltoall(call) | Alltoallv(call) | Alltoallw(call) => team.run(call, alltoall::linear),
            Reduce(call) => {
                team.run(call, async |team, call| reduce::tree(team, call, TREE, 0).await)
            }
            Allreduce(call) => {
                team.run(call, async |team, call| allreduce::tree(team, call, TREE).await)
            }
            ReduceScatter(call) | ReduceScatterBlock(call) => {
                team.run(call, reduce_scatter::through_root)
            }
            Scan(call) => team.run(call, scan::linear),
            Exscan(call) => team.run(call, scan::exclusive_linear),
            _ => return Err(team),
        })
    }
}

/// The module of a communicator that has a topology.
struct Neighbourly {
    topology: Rc<Topology>,
    known: OnceCell<Rc<Neighbours>>,
}

impl Module for Neighbourly {
    fn start(&self, team: Team, call: &Call) -> Result<Task, Team> {
        use Call::*;
        let neighbours =
            || self.known.get_or_init(|| Rc::new(self.topology.neighbours(team.rank()))).clone();
        match call {
            NeighborAllgather(call) | NeighborAllgatherv(call) => {
                let all = neighbours();
                Ok(team.run(call, async move |team, it| neighbor::allgather(team, it, &all).await))
            }
            NeighborAlltoall(call) | NeighborAlltoallv(call) | NeighborAlltoallw(call) => {
                let all = neighbours();
                Ok(team.run(call, async move |team, it| neighbor::alltoall(team, it, &all).await))
            }
            _ => Plain.start(team, call),
        }
    }
}
