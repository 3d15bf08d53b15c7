//! Turns an access into requests to its target's server, and sends requests.
//!
//! A *run* is a contiguous range of the target's memory. A *piece* is the part of an access that
//! one request or one RDMA operation carries. A *write* is a request with no reply, and a *read* is
//! one whose reply brings data.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::osc::{Access, Target, Update};
use convoy_core::pml::{Mode, RequestId, RmaOp};
use zerocopy::IntoBytes;

use super::Pt2pt;
use super::coalescing::MAX_DEFERRED_BYTES;
use super::wire::{self, Ack, Header, Opcode, Request, Run, Runs};

impl Pt2pt {
    /// Issues a piece of an access from its byte `start` on, and returns the piece's length.
    /// `offset` is the offset of the target's first element in its segment.
    pub(super) fn issue_piece(
        &self,
        access: &Access<Buffer>,
        target: Target<'_>,
        offset: i64,
        start: usize,
    ) -> Result<usize> {
        let Some(run_offset) = target.datatype.contiguous_offset(target.count) else {
            return self.issue_with_run_list(access, target, offset, start);
        };
        let (rank, len) = (target.rank, target.len - start);
        let at = offset.wrapping_add(run_offset as i64).wrapping_add(start as i64);
        let rest = |origin: &Buffer| origin.slice(start..target.len);
        match access {
            Access::Put(origin) => {
                return self.issue_contiguous(RmaOp::Put, rest(origin), rank, at);
            }
            Access::Get(origin) => {
                return self.issue_contiguous(RmaOp::Get, rest(origin), rank, at);
            }
            Access::Accumulate { update, origin, result }
                if result.is_empty() && !origin.is_empty() =>
            {
                let header = |opcode| self.next_accumulate_header(opcode, *update);
                if len <= MAX_DEFERRED_BYTES {
                    self.defer_write(rank, header(Opcode::CoalescedAccumulate), at, &rest(origin));
                    return Ok(len);
                }
                if len > wire::MAX_INLINE_BYTES && update.kernel_for_frames().is_some() {
                    self.send_long_write(rank, header(Opcode::LongAccumulate), at, &rest(origin))?;
                    return Ok(len);
                }
            }
            _ => {}
        }
        self.issue_with_run_list(access, target, offset, start)
    }

    /// Puts or gets data that is contiguous at the target, and returns how much of it was issued.
    fn issue_contiguous(
        &self,
        op: RmaOp,
        local: Buffer,
        rank: usize,
        offset: i64,
    ) -> Result<usize> {
        if let Some((request_id, len)) = self.start_rdma(op, &local, rank, offset) {
            self.track_transfer(rank, request_id, len, 0);
            return Ok(len);
        }
        let len = local.len();
        let run = [Run { offset, len: len as u64 }];
        match op {
            RmaOp::Get => self.send_read(rank, self.next_header(Opcode::Get), &run, &[], local)?,
            RmaOp::Put if len <= MAX_DEFERRED_BYTES => {
                self.defer_write(rank, self.next_header(Opcode::CoalescedPut), offset, &local)
            }
            RmaOp::Put if size_of_val(&run) + len <= wire::MAX_INLINE_BYTES => {
                self.send_write(rank, self.next_header(Opcode::Put), &run, &[local])?
            }
            RmaOp::Put => {
                self.send_long_write(rank, self.next_header(Opcode::LongPut), offset, &local)?
            }
        }
        Ok(len)
    }

    /// Sends a request, and after it the data, straight from the program's buffer.
    fn send_long_write(
        &self,
        rank: usize,
        header: Header,
        offset: i64,
        data: &Buffer,
    ) -> Result<()> {
        self.send_write(rank, header, &[Run { offset, len: data.len() as u64 }], &[])?;
        self.add_to_batch_cost(rank, data.len());
        if let Some(request_id) = self.comm.send(data, rank, header.data_tag(), Mode::Standard) {
            self.track_transfer(rank, request_id, data.len(), 0);
        }
        Ok(())
    }

    /// Has a BTL move the first bytes of `local` by RDMA if it can, and returns how many.
    fn start_rdma(
        &self,
        op: RmaOp,
        local: &Buffer,
        rank: usize,
        offset: i64,
    ) -> Option<(RequestId, usize)> {
        let key = self.segments.get(rank)?.key;
        if !key.is_usable() {
            return None;
        }
        let peer = self.comm.group().peer(rank);
        self.comm.engine().pml().start_rdma(op, local, peer, &key, offset as usize)
    }

    /// Issues one request that lists the target's runs, and returns how many bytes it covers.
    fn issue_with_run_list(
        &self,
        access: &Access<Buffer>,
        target: Target<'_>,
        offset: i64,
        start: usize,
    ) -> Result<usize> {
        let unit = match access {
            Access::Accumulate { update, .. } => update.primitive.size(),
            _ => 1,
        };
        let (rank, (runs, len)) = (target.rank, next_runs(target, offset, start, unit));
        let piece = |buffer: &Buffer| {
            if buffer.is_empty() { Buffer::EMPTY } else { buffer.slice(start..start + len) }
        };
        match access {
            Access::Put(origin) => {
                self.send_write(rank, self.next_header(Opcode::Put), &runs, &[piece(origin)])?;
            }
            Access::Get(origin) => {
                self.send_read(rank, self.next_header(Opcode::Get), &runs, &[], piece(origin))?;
            }
            Access::Accumulate { update, origin, result } => {
                let header = |opcode| self.next_accumulate_header(opcode, *update);
                let data = [piece(origin)];
                if result.is_empty() {
                    self.send_write(rank, header(Opcode::Accumulate), &runs, &data)?;
                } else {
                    let header = header(Opcode::GetAccumulate);
                    self.send_read(rank, header, &runs, &data, piece(result))?;
                }
            }
            Access::CompareAndSwap { origin, compare, result } => {
                let (header, data) =
                    (self.next_header(Opcode::CompareAndSwap), [piece(origin), piece(compare)]);
                self.send_read(rank, header, &runs, &data, piece(result))?;
            }
        }
        Ok(len)
    }

    /// Sends a request that has no reply.
    fn send_write(&self, rank: usize, header: Header, runs: &[Run], data: &[Buffer]) -> Result<()> {
        let request = Request::new(rank, header, runs, data)?;
        self.add_to_batch_cost(rank, request.message.len());
        self.with_target(rank, |state| {
            state.last_write_sequence = self.last_request_sequence.get()
        });
        self.send(request, Mode::StandardNonblocking);
        Ok(())
    }

    /// Sends a request whose reply fills `into`.
    fn send_read(
        &self,
        rank: usize,
        header: Header,
        runs: &[Run],
        data: &[Buffer],
        into: Buffer,
    ) -> Result<()> {
        let (len, request) = (into.len(), Request::new(rank, header, runs, data)?);
        self.add_to_batch_cost(rank, request.message.len() + len);
        self.track_transfer(
            rank,
            self.send_for_reply(request, into, Mode::StandardNonblocking),
            len,
            0,
        );
        Ok(())
    }

    /// Makes the header of the next request.
    fn next_header(&self, opcode: Opcode) -> Header {
        self.last_request_sequence.update(|sequence| sequence + 1);
        Header::new(opcode, self.last_request_sequence.get())
    }

    fn next_accumulate_header(&self, opcode: Opcode, update: Update) -> Header {
        Header {
            op: update.op as u8,
            primitive: update.primitive as u8,
            ..self.next_header(opcode)
        }
    }

    /// Makes a request that has no body.
    pub(super) fn control_request(&self, rank: usize, opcode: Opcode) -> Result<Request> {
        Request::new(rank, self.next_header(opcode), &[], &[])
    }

    /// Sends a request, and returns the receive of its reply.
    pub(super) fn send_for_reply(&self, request: Request, into: Buffer, mode: Mode) -> RequestId {
        let reply = self.comm.pattern(Some(request.rank), Some(request.header.reply_tag));
        self.send(request, mode);
        self.comm.engine().pml().receive(&into, reply)
    }

    /// Sends a request that has no reply of its own, and returns the receive of its acknowledgement.
    pub(super) fn send_for_ack(&self, mut request: Request, ack: Ack) -> RequestId {
        request.header.ack = ack;
        self.send_for_reply(request, Buffer::EMPTY, Mode::Standard)
    }

    pub(super) fn send(&self, Request { rank, header, message }: Request, mode: Mode) {
        self.send_deferred_writes_to(rank);
        message.write(0, header.as_bytes());
        let send = |part: &Buffer, tag| {
            if let Some(request_id) = self.comm.send(part, rank, tag, mode) {
                self.track_transfer(rank, request_id, part.len(), part.len());
            }
        };
        if header.separate_body_len == 0 {
            send(&message, wire::REQUEST_TAG);
        } else {
            send(&message.slice(0..size_of::<Header>()), wire::REQUEST_TAG);
            send(&message.slice(size_of::<Header>()..message.len()), header.data_tag());
        }
    }
}

/// Returns the runs and the length of the longest piece from byte `start` on that fits in a request
/// and splits no element of `unit` bytes.
fn next_runs(target: Target<'_>, offset: i64, start: usize, unit: usize) -> (Runs, usize) {
    let mut len = (target.len - start).min(wire::MAX_DATA_BYTES / unit * unit);
    loop {
        let mut runs = Runs::new();
        target.datatype.for_each_run(start, len, |at, len| {
            runs.push(Run { offset: offset.wrapping_add(at as i64), len: len as u64 });
        });
        if runs.len() <= wire::MAX_RUNS {
            return (runs, len);
        }
        let fitting: usize = runs[..wire::MAX_RUNS].iter().map(|run| run.len as usize).sum();
        len = fitting / unit * unit;
    }
}
