//! The component `han`: two levels, so that one rank of each host uses the network.

mod hosts;
mod steps;

use std::rc::Rc;

use convoy_core::Result;
use convoy_core::coll::{Call, Collective, Component, Module, Offer, Slots, Team};
use convoy_core::comm::Shape;
use convoy_core::mca::{self, Registry};
use convoy_core::op::Reducer;
use convoy_core::peer::Directory;
use convoy_core::task::Task;

use self::hosts::Hosts;

convoy_core::parameters! {
    struct Settings: "coll_han" {
        /// Of the components that offer a function, the highest serves it. Below 0, this one is off.
        priority: i32 = 35, level 6, scope AllEq, anytime;
    }
}

pub const DESCRIPTOR: mca::Component = mca::Component::new(
    "coll",
    "han",
    "Two levels, so that one rank of each host uses the network.",
)
.parameters(Settings::DECLARED);

const SLOTS: Slots = {
    use Collective::*;
    Slots::of(&[Barrier, Bcast, Reduce, Allreduce, Allgather, Allgatherv])
};

pub fn open(registry: &Registry) -> Result<Box<dyn Component>> {
    Ok(Box::new(Han { priority: Settings::read(registry).priority }))
}

struct Han {
    priority: i32,
}

impl Component for Han {
    fn name(&self) -> &'static str {
        DESCRIPTOR.name
    }

    fn query(&self, comm: &Shape, directory: &Directory) -> Option<Offer> {
        if comm.remote.is_some() {
            return None;
        }
        let module = Rc::new(Levels(Rc::new(Hosts::of(comm, directory)?)));
        Some(Offer { priority: self.priority, slots: SLOTS, module })
    }
}

struct Levels(Rc<Hosts>);

impl Module for Levels {
    fn start(&self, team: Team, call: &Call) -> Result<Task, Team> {
        use Call::*;
        let hosts = self.0.clone();
        let may_regroup = |reducer: &Reducer| reducer.commutes() || self.0.keep_order;
        Ok(match call {
            Barrier => team.task(async move |team| steps::barrier(team, &hosts).await),
            Bcast(call) => {
                team.run(call, async move |team, it| steps::bcast(team, it, &hosts).await)
            }
            Reduce(call) if may_regroup(&call.reducer) => {
                team.run(call, async move |team, it| steps::reduce(team, it, &hosts).await)
            }
            Allreduce(call) if may_regroup(&call.reducer) => {
                team.run(call, async move |team, it| steps::allreduce(team, it, &hosts).await)
            }
            Allgather(call) | Allgatherv(call) => {
                team.run(call, async move |team, it| steps::allgather(team, it, &hosts).await)
            }
            _ => return Err(team),
        })
    }
}
