//! The messages of agreements. They travel in [`Context::RUNTIME`], so that they are still received
//! when their communicator is revoked or freed.

use convoy_core::Result;
use convoy_core::bootstrap::JobId;
use convoy_core::buffer::Buffer;
use convoy_core::comm::CommId;
use convoy_core::engine::Engine;
use convoy_core::peer::{Name, Peer};
use convoy_core::pml::{Context, Envelope, Mode, Pattern, RequestId};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::vote::Vote;
use crate::internal_coll;

/// A message's header and its first bytes have one tag. A long list of failures makes more bytes,
/// which follow with the other.
const HEAD_TAG: i32 = 0;
const TAIL_TAG: i32 = 1;
const MAX_HEAD: usize = 256;

/// The receive that waits for the next message.
pub const ANY_HEAD: Pattern =
    Pattern { context: Context::RUNTIME, source: Pattern::ANY_SOURCE, tag: HEAD_TAG };

#[derive(Serialize, Deserialize)]
pub struct Message {
    pub comm: CommId,
    /// How many agreements the communicator has had before this one.
    pub number: u64,
    pub body: Body,
}

#[derive(Serialize, Deserialize)]
pub enum Body {
    Vote(Vote),
    Query,
    Decision(Vote),
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    /// The sender's [`Name`]. Its rank would mean nothing without the communicator.
    job: u64,
    rank: u32,
    tail_len: u32,
}

/// Starts the sends of a message, and returns those that are not complete.
pub fn send(engine: &Engine, to: Peer, message: &Message) -> Result<Vec<RequestId>> {
    let Name { job: JobId(job), rank } = engine.proc_table().name(engine.proc_table().me());
    let bytes = internal_coll::pack(&Ok(message));
    let (head, tail) = bytes.split_at(bytes.len().min(MAX_HEAD - size_of::<Header>()));
    let header = Header { job, rank, tail_len: tail.len() as u32 };
    let head = Buffer::copy_of(&[header.as_bytes(), head].concat())?;
    let parts = [(head, HEAD_TAG), (Buffer::copy_of(tail)?, TAIL_TAG)];
    let post = |(part, tag): &(Buffer, i32)| {
        let envelope = Envelope { context: Context::RUNTIME, source: 0, tag: *tag };
        engine.pml().send(part, to, envelope, Mode::Standard)
    };
    Ok(parts.iter().filter(|(part, _)| !part.is_empty()).filter_map(post).collect())
}

/// Waits for the next message. Returns `None` for one whose sender has failed meanwhile.
pub async fn receive(engine: &Engine) -> Result<Option<(Peer, Message)>> {
    let head = Buffer::scratch(MAX_HEAD)?;
    let request = engine.pml().receive(&head, ANY_HEAD);
    let Ok(completion) = engine.wait(request).await else { return Ok(None) };
    let head = head.slice(0..completion.received).to_vec();
    let Ok((Header { job, rank, tail_len }, head)) = Header::read_from_prefix(&head) else {
        return Ok(None);
    };
    let Some(source) = engine.proc_table().find(Name { job: JobId(job), rank }) else {
        return Ok(None);
    };
    let tail = Buffer::scratch(tail_len as usize)?;
    if !tail.is_empty() {
        let request = engine.pml().receive(&tail, Pattern { source, tag: TAIL_TAG, ..ANY_HEAD });
        if engine.wait(request).await.is_err() {
            return Ok(None);
        }
    }
    let message = internal_coll::unpack(&[head, &tail.to_vec()].concat())?;
    Ok(engine.pml().check_peer(source).ok().map(|()| (source, message)))
}
