//! Turns an access into requests for its target's server.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::pml::{Mode, Way};
use smallvec::SmallVec;

use super::Pt2pt;
use super::wire::{self, Head, Request, Run, Verb};
use crate::access::{Access, Place};

impl Pt2pt {
    pub fn access(&self, access: &Access, place: &Place<'_>) -> Result<()> {
        let offset = place.datatype.run(place.count).map(|at| place.offset.wrapping_add(at as i64));
        match (access, offset) {
            (Access::Put(data), Some(offset)) => self.move_run(Way::Put, data, place.rank, offset),
            (Access::Get(into), Some(offset)) => self.move_run(Way::Get, into, place.rank, offset),
            _ => self.access_in_pieces(access, place),
        }
    }

    /// Puts or gets data that is in one piece at the target.
    fn move_run(&self, way: Way, local: &Buffer, rank: usize, offset: i64) -> Result<()> {
        let mut moving = 0;
        if let Some((ticket, len)) = self.direct.start(&self.comm, way, local, rank, offset) {
            self.next_number();
            self.track(rank, Some(ticket), len);
            moving = len;
        }
        let rest = local.slice(moving..local.len());
        let (len, offset) = (rest.len(), offset.wrapping_add(moving as i64));
        let run = [Run { offset, len: len as u64 }];
        match way {
            _ if len == 0 => Ok(()),
            Way::Get => self.fetch(rank, self.head(Verb::Get), &run, &[], rest),
            Way::Put if len <= wire::MOST_DATA => {
                self.write(rank, self.head(Verb::Put), &run, &[rest])
            }
            Way::Put => {
                let head = self.head(Verb::LongPut);
                self.write(rank, head, &run, &[])?;
                self.track(rank, self.comm.send(&rest, rank, head.tag, Mode::Standard), len);
                Ok(())
            }
        }
    }

    fn access_in_pieces(&self, access: &Access, place: &Place<'_>) -> Result<()> {
        let unit = if let Access::Accumulate { update, .. } = access {
            update.primitive.size()
        } else {
            1
        };
        let mut start = 0;
        while start < place.len {
            let (runs, len) = piece(place, start, unit);
            let part = |buffer: &Buffer| {
                if buffer.is_empty() { Buffer::EMPTY } else { buffer.slice(start..start + len) }
            };
            match access {
                Access::Put(data) => {
                    self.write(place.rank, self.head(Verb::Put), &runs, &[part(data)])
                }
                Access::Get(into) => {
                    self.fetch(place.rank, self.head(Verb::Get), &runs, &[], part(into))
                }
                Access::Accumulate { update, origin, result } => {
                    let head = |verb| Head {
                        op: update.op as u8,
                        primitive: update.primitive as u8,
                        ..self.head(verb)
                    };
                    if result.is_empty() {
                        self.write(place.rank, head(Verb::Accumulate), &runs, &[part(origin)])
                    } else {
                        self.fetch(
                            place.rank,
                            head(Verb::FetchAndAccumulate),
                            &runs,
                            &[part(origin)],
                            part(result),
                        )
                    }
                }
                Access::CompareAndSwap { origin, compare, result } => self.fetch(
                    place.rank,
                    self.head(Verb::CompareAndSwap),
                    &runs,
                    &[part(origin), part(compare)],
                    part(result),
                ),
            }?;
            start += len;
        }
        Ok(())
    }

    fn write(&self, rank: usize, head: Head, runs: &[Run], data: &[Buffer]) -> Result<()> {
        /// A longer write gains more by leaving at once.
        const LONGEST_HELD: usize = 1 << 10;
        let request = Request::new(rank, head, runs, data)?;
        self.with_traffic(rank, |traffic| traffic.written = self.requests.get());
        if head.verb != Verb::LongPut && request.message.len() <= LONGEST_HELD {
            self.release_held();
            self.held.set(Some(request));
        } else {
            self.post(request, Mode::Burst);
        }
        Ok(())
    }

    fn fetch(
        &self,
        rank: usize,
        head: Head,
        runs: &[Run],
        data: &[Buffer],
        into: Buffer,
    ) -> Result<()> {
        let (len, request) = (into.len(), Request::new(rank, head, runs, data)?);
        self.track(rank, Some(self.ask(request, into, Mode::Burst)), len);
        Ok(())
    }
}

/// The runs of the longest piece from `start` on that fits in a request and splits no unit.
fn piece(place: &Place<'_>, start: usize, unit: usize) -> (SmallVec<[Run; 2]>, usize) {
    let mut len = (place.len - start).min(wire::MOST_DATA / unit * unit);
    loop {
        let mut runs = SmallVec::<[Run; 2]>::new();
        place.datatype.for_each_run(start, len, |at, len| {
            runs.push(Run { offset: place.offset.wrapping_add(at as i64), len: len as u64 });
        });
        if runs.len() <= wire::MOST_RUNS {
            return (runs, len);
        }
        len =
            runs[..wire::MOST_RUNS].iter().map(|run| run.len as usize).sum::<usize>() / unit * unit;
    }
}
