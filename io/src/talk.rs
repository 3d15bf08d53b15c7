//! Small exchanges among the ranks of a file.

use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allgather, Blocks, Call, Team};
use convoy_core::{Class, Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub trait Plain: FromBytes + IntoBytes + Immutable + Copy {}
impl<T: FromBytes + IntoBytes + Immutable + Copy> Plain for T {}

pub fn decode<T: Plain>(buffer: &Buffer) -> Vec<T> {
    let mut values = vec![T::new_zeroed(); buffer.len() / size_of::<T>()];
    buffer.read(0, values.as_mut_bytes());
    values
}

/// Every rank's `value`, in order.
pub async fn gather_all<T: Plain>(team: &Team, value: T) -> Result<Vec<T>> {
    let whole = Buffer::scratch(team.size() * size_of::<T>())?;
    let receive = Blocks::Even { whole: whole.clone(), each: size_of::<T>() };
    team.collective(&Call::Allgather(Allgather {
        send: Buffer::copy_of(value.as_bytes())?,
        receive,
    }))
    .await?;
    Ok(decode(&whole))
}

/// Fails on every rank, with the same class, if `attempt` has failed on any.
pub async fn agree<T>(team: &Team, attempt: Result<T>) -> Result<T> {
    let classes =
        gather_all(team, attempt.as_ref().map_or_else(|error| error.class() as u8, |_| u8::MAX))
            .await?;
    let value = attempt?;
    let failure = classes
        .iter()
        .enumerate()
        .find_map(|(rank, &class)| Some((rank, *Class::ALL.get(usize::from(class))?)));
    failure.map_or(Ok(value), |(rank, class)| {
        Err(Error::new(class, format_args!("the call failed on rank {rank}: {}", class.meaning())))
    })
}

/// Fails on every rank unless all pass the same value.
pub async fn check_same(team: &Team, value: u64, what: &str) -> Result<()> {
    let values = gather_all(team, value).await?;
    let odd = values.iter().position(|&other| other != values[0]);
    odd.map_or(Ok(()), |rank| {
        Err(convoy_core::error!(NotSame, "ranks 0 and {rank} pass different values for {what}"))
    })
}
