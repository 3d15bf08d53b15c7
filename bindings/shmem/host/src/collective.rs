//! OpenSHMEM's collectives, as calls to the modules that the coll framework has selected.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allgather, Allreduce, Alltoall, Bcast, Blocks, Call, Form, Root};
use convoy_core::comm::Comm;
use convoy_core::datatype::{Datatype, Primitive};
use convoy_core::op::{Builtin, Op};

use crate::enter;
use crate::table::{self, CallName, Collective, Number};

pub unsafe extern "C" fn collective(call: CallName, comm: table::Comm, collective: &Collective) {
    enter(call, |host| {
        let comm = host.comms.get(comm)?;
        // SAFETY: the caller keeps the memory valid, and the call ends here.
        let call = unsafe { describe(*collective, &comm) }?;
        host.process.finish_collective(comm.collective(Form::Blocking, &call)?)
    });
}

/// # Safety
/// The memory that the collective names stays valid while the result is in use.
#[inline]
unsafe fn describe(collective: Collective, comm: &Comm) -> Result<Call> {
    // SAFETY: as the caller promises.
    let bytes = |address: *const u8, len| unsafe { Buffer::bytes(address.cast_mut(), len) };
    let blocks =
        |address, each| Blocks::Uniform { whole: bytes(address, each * comm.size()), each };
    Ok(match collective {
        Collective::Barrier => Call::Barrier,
        Collective::Broadcast { data, len, root } => {
            Call::Bcast(Bcast { data: bytes(data, len), root: Root::Rank(root) })
        }
        Collective::Allgather { dest, source, len } => {
            Call::Allgather(Allgather { send: bytes(source, len), receive: blocks(dest, len) })
        }
        Collective::Allgatherv { mut dest, source, lens } => {
            // SAFETY: as the caller promises.
            let lens = unsafe { std::slice::from_raw_parts(lens, comm.size()) };
            let next_block = |&len: &usize| {
                let block = bytes(dest, len);
                dest = dest.wrapping_add(len);
                block
            };
            let receive = Blocks::Separate(lens.iter().map(next_block).collect());
            Call::Allgatherv(Allgather { send: bytes(source, lens[comm.rank()]), receive })
        }
        Collective::Alltoall { dest, source, len } => Call::Alltoall(Alltoall {
            send: (source != dest).then(|| blocks(source, len)),
            receive: blocks(dest, len),
        }),
        Collective::Allreduce { dest, source, len, op, number } => Call::Allreduce(Allreduce {
            send: bytes(source, len),
            receive: bytes(dest, len),
            reducer: Op::builtin(builtin(op)).reducer(&Datatype::primitive(primitive(number)))?,
        }),
    })
}

fn builtin(op: table::Op) -> Builtin {
    match op {
        table::Op::And => Builtin::Band,
        table::Op::Or => Builtin::Bor,
        table::Op::Xor => Builtin::Bxor,
        table::Op::Max => Builtin::Max,
        table::Op::Min => Builtin::Min,
        table::Op::Sum => Builtin::Sum,
        table::Op::Prod => Builtin::Prod,
    }
}

fn primitive(number: Number) -> Primitive {
    match number {
        Number::Int8 => Primitive::Int8,
        Number::Int16 => Primitive::Int16,
        Number::Int32 => Primitive::Int32,
        Number::Int64 => Primitive::Int64,
        Number::Uint8 => Primitive::Uint8,
        Number::Uint16 => Primitive::Uint16,
        Number::Uint32 => Primitive::Uint32,
        Number::Uint64 => Primitive::Uint64,
        Number::Float => Primitive::Float,
        Number::Double => Primitive::Double,
        Number::LongDouble => Primitive::LongDouble,
        Number::ComplexFloat => Primitive::CFloatComplex,
        Number::ComplexDouble => Primitive::CDoubleComplex,
    }
}
