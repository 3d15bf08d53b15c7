//! Finds the long calls that have a buffer on a GPU. Slots are host memory, so those are left to the
//! next module, whose messages can go from one GPU straight to another.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allreduce, Blocks, Call, Gather, Scatter, Team};
use convoy_core::datatype::{Datatype, Primitive};
use convoy_core::op::{Builtin, Op};

use super::reduction::Reduction;
use super::resumable;
use super::slots::SharedSlots;

/// Returns whether any rank has such a buffer in this call. It takes a round of its own.
pub async fn is_in_call(team: &Team, slots: &SharedSlots, call: &Call) -> Result<bool> {
    let reducer = Op::builtin(Builtin::Max).reducer(&Datatype::primitive(Primitive::Uint8))?;
    let (send, answer) = (Buffer::of_value(u8::from(is_in_own_part(team, call))), Buffer::small(1));
    let question = Call::Allreduce(Allreduce { send, receive: answer.clone(), reducer });
    let mut done = 0;
    slots.wait(team, || resumable::resume(team, slots, &question, &mut done)).await??;
    Ok(answer.value::<u8>() != 0)
}

fn is_in_own_part(team: &Team, call: &Call) -> bool {
    let is_in_blocks = |blocks: &Blocks| match blocks {
        Blocks::Uniform { whole, .. } => whole.is_on_device(),
        Blocks::Separate(blocks) => blocks.iter().any(Buffer::is_on_device),
    };
    match call {
        Call::Bcast(call) => call.data.is_on_device(),
        Call::Gather(Gather { send: own, receive: all, .. })
        | Call::Scatter(Scatter { send: all, receive: own, .. }) => {
            own.is_on_device() || is_in_blocks(all)
        }
        Call::Allgather(call) | Call::Allgatherv(call) => {
            call.send.is_on_device() || is_in_blocks(&call.receive)
        }
        Call::Alltoall(call) | Call::Alltoallv(call) => {
            call.send.iter().chain([&call.receive]).any(is_in_blocks)
        }
        _ => Reduction::of(team, call)
            .is_some_and(|it| it.send.is_on_device() || it.out.is_some_and(Buffer::is_on_device)),
    }
}
