//! Small collectives on plain values, by which ranks agree on a communicator, a window or a file.

use super::{Allgather, Blocks, Call, Team};
use crate::buffer::{Buffer, Plain};
use crate::{Class, Error, Result, error};

impl Allgather {
    /// Returns a call that gathers one `value` from each of `ranks`, and the buffer that it fills.
    pub fn of_value<T: Plain>(value: T, ranks: usize) -> Result<(Self, Buffer)> {
        let (whole, each) = (Buffer::scratch(ranks * size_of::<T>())?, size_of::<T>());
        let receive = Blocks::Uniform { whole: whole.clone(), each };
        Ok((Self { send: Buffer::of_value(value), receive }, whole))
    }
}

impl Team {
    /// Returns every rank's `value`, in order.
    pub async fn allgather_value<T: Plain>(&self, value: T) -> Result<Vec<T>> {
        let gather = async {
            let (call, whole) = Allgather::of_value(value, self.size())?;
            self.collective(&Call::Allgather(call)).await.map(|()| whole.decode())
        };
        self.clean_up_on_error(gather).await
    }

    /// Works as [`Team::allgather_value`] does, as the first step of a blocking call. Every rank
    /// begins it even if it has no memory, so any module can serve it.
    pub async fn allgather_value_in_order<T: Plain>(&self, value: T) -> Result<Vec<T>> {
        let (each, mut result) = (size_of::<T>(), Ok(()));
        let whole = self.scratch_or_stand_in(self.size() * each, |error| result = Err(error));
        let receive = Blocks::Uniform { whole: whole.clone(), each };
        let call = Call::Allgather(Allgather { send: Buffer::of_value(value), receive });
        let gathered = self.start_step_in_order(&call)?.await;
        result.and(gathered).map(|()| whole.decode())
    }

    /// Allocates scratch memory. If there is none, this revokes the operation, calls `on_error` and
    /// returns a stand-in, so that the rank can still begin steps of the lengths that others
    /// expect.
    pub fn scratch_or_stand_in(&self, len: usize, on_error: impl FnOnce(Error)) -> Buffer {
        Buffer::scratch(len).unwrap_or_else(|error| {
            self.revoke_operation(&error);
            on_error(error);
            Buffer::discarding(len)
        })
    }

    /// Reduces every rank's `value` with `combine`, which must commute.
    ///
    /// This is recursive doubling, and not the module in the table. So it works between ranks whose
    /// settings differ, in a task that later collectives overtake, and when memory has run out.
    pub async fn allreduce_value<T: Plain>(
        &self,
        value: T,
        combine: impl Fn(T, T) -> T,
    ) -> Result<T> {
        let (me, power_of_two) = (self.rank(), 1 << self.size().ilog2());
        let receive = async |from| {
            let theirs = Buffer::of_value(value);
            self.receive(&theirs, from).await.map(|()| theirs.value::<T>())
        };
        let reduce = async {
            // A rank at or above `power_of_two` sends its value to a lower rank, and gets the
            // result from it.
            if me >= power_of_two {
                self.send(&Buffer::of_value(value), me - power_of_two).await?;
                return receive(me - power_of_two).await;
            }
            let extra = Some(me + power_of_two).filter(|&rank| rank < self.size());
            let mut ours = value;
            if let Some(extra) = extra {
                ours = combine(ours, receive(extra).await?);
            }
            for partner in (0..power_of_two.ilog2()).map(|bit| me ^ 1 << bit) {
                let sent = self.send(&Buffer::of_value(ours), partner);
                ours = combine(ours, receive(partner).await?);
                sent.await?;
            }
            if let Some(extra) = extra {
                self.send(&Buffer::of_value(ours), extra).await?;
            }
            Ok(ours)
        };
        self.clean_up_on_error(reduce).await
    }

    /// Returns the greatest of the ranks' values, element by element.
    pub async fn max_values<const N: usize>(&self, values: [u64; N]) -> Result<[u64; N]> {
        self.allreduce_value(values, |a, b| std::array::from_fn(|at| a[at].max(b[at]))).await
    }

    /// Fails on every rank if `attempt` has failed on any. A rank whose own attempt succeeded gets
    /// the error class of the lowest rank that failed.
    pub async fn agree<T>(&self, attempt: Result<T>) -> Result<T> {
        let own = attempt
            .as_ref()
            .map_or_else(|error| [self.rank(), error.class() as usize], |_| [usize::MAX; 2]);
        let first = self.allreduce_value(own, Ord::min).await;
        let (value, [rank, class]) = (attempt?, first?);
        match Class::ALL.get(class) {
            None => Ok(value),
            Some(&class) => Err(Error::new(
                class,
                format_args!("the call failed on rank {rank}: {}", class.meaning()),
            )),
        }
    }

    /// Fails on every rank unless all pass the same value.
    pub async fn check_same(&self, value: u64, what: &str) -> Result<()> {
        // These find the least value and the greatest, each with the lowest rank that has it.
        let own = [value, !value].map(|value| [value, self.rank() as u64]);
        let least = |a: [[u64; 2]; 2], b: [[u64; 2]; 2]| [a[0].min(b[0]), a[1].min(b[1])];
        let [[_, one], [_, other]] = self.allreduce_value(own, least).await?;
        let (one, other) = (one.min(other), one.max(other));
        if one == other {
            return Ok(());
        }
        Err(error!(NotSame, "ranks {one} and {other} pass different values for {what}"))
    }
}
