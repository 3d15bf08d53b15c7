//! The component `self`: with one rank, every collective is at most a copy.

use std::rc::Rc;

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Call, Collective, Component, Module, Offer, Slots, Team};
use convoy_core::comm::Shape;
use convoy_core::mca::{self, Registry};
use convoy_core::peer::Directory;
use convoy_core::task::Task;

convoy_core::parameters! {
    struct Settings: "coll_self" {
        /// Of the components that offer a function, the highest serves it. Below 0, this one is off.
        priority: i32 = 75, level 6, scope AllEq, anytime;
    }
}

pub const DESCRIPTOR: mca::Component =
    mca::Component::new("coll", "self", "Collectives on a communicator of one rank.")
        .parameters(Settings::DECLARED);

const SLOTS: Slots = Slots::of(Collective::ALL).without(Slots::of(Collective::NEIGHBOURHOOD));

pub fn open(registry: &Registry) -> Result<Box<dyn Component>> {
    Ok(Box::new(Alone { priority: Settings::read(registry).priority, module: Rc::new(Copies) }))
}

struct Alone {
    priority: i32,
    module: Rc<dyn Module>,
}

impl Component for Alone {
    fn name(&self) -> &'static str {
        DESCRIPTOR.name
    }

    fn query(&self, comm: &Shape, _: &Directory) -> Option<Offer> {
        (comm.remote.is_none() && comm.group.size() == 1).then(|| Offer {
            priority: self.priority,
            slots: SLOTS,
            module: self.module.clone(),
        })
    }
}

struct Copies;

impl Module for Copies {
    fn start(&self, team: Team, call: &Call) -> Result<Task, Team> {
        use Call::*;
        let (data, into) = match call {
            Barrier | Bcast(_) | Exscan(_) => (Buffer::EMPTY, Buffer::EMPTY),
            Gather(call) | Gatherv(call) => (call.send.clone(), call.receive.block(0)),
            Scatter(call) | Scatterv(call) => (call.send.block(0), call.receive.clone()),
            Allgather(call) | Allgatherv(call) => (call.send.clone(), call.receive.block(0)),
            Alltoall(call) | Alltoallv(call) | Alltoallw(call) => {
                (call.send.as_ref().unwrap_or(&call.receive).block(0), call.receive.block(0))
            }
            Reduce(call) => (call.send.clone(), call.receive.clone()),
            Allreduce(call) | Scan(call) => (call.send.clone(), call.receive.clone()),
            ReduceScatter(call) | ReduceScatterBlock(call) => {
                (call.send.clone(), call.receive.clone())
            }
            _ => return Err(team),
        };
        Ok(team.task(async move |team| {
            team.keep(&data, &into);
            Ok(())
        }))
    }
}
