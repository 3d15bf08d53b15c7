//! Packing and unpacking, natively and in external32 (MPI 5.0, "Pack and Unpack").

use convoy_core::buffer::Buffer;
use convoy_core::datatype::Elements;

use super::prelude::*;

/// Describes the `len` bytes at `position` in a packed buffer of `size` bytes.
fn packed_range(mpi: Mpi, packed: Memory, size: i64, position: i64, len: usize) -> Result<Buffer> {
    let size = Count(size).get()?;
    let start = usize::try_from(position)
        .map_err(|_| error!(Arg, "the position {position} is negative"))?;
    ensure!(
        start.saturating_add(len) <= size,
        Truncate,
        "the data takes {len} bytes from position {start}, and the packed buffer has only {size}"
    );
    // An offset would hide a null pointer from the check.
    let first = if packed.0.is_null() { packed } else { Memory(packed.0.wrapping_add(start)) };
    first.bytes(mpi, len, "of the packed buffer")
}

fn total_bytes(count: Count, each: usize) -> Result<usize> {
    let bytes = count.get()?.checked_mul(each).filter(|&bytes| bytes as isize >= 0);
    bytes.ok_or_else(|| {
        error!(ValueTooLarge, "{} elements of {each} bytes exceed 2^63 bytes", count.0)
    })
}

#[mpi]
fn pack(
    inbuf: In,
    incount: Count,
    datatype: Raw<Datatype>,
    outbuf: Memory,
    outsize: Count,
    position: CountOut,
    comm: Comm,
) -> Result<()> {
    let data = inbuf.typed_buffer(incount, datatype)?;
    packed_range(comm.mpi, outbuf, outsize.0, position.get(), data.len())?.copy_from(&data);
    position.set(position.get() as usize + data.len())
}

#[mpi]
fn unpack(
    inbuf: In,
    insize: Count,
    position: CountOut,
    outbuf: Memory,
    outcount: Count,
    datatype: Raw<Datatype>,
    comm: Comm,
) -> Result<()> {
    let data = outbuf.typed_buffer(outcount, datatype)?;
    data.copy_from(&packed_range(comm.mpi, inbuf, insize.0, position.get(), data.len())?);
    position.set(position.get() as usize + data.len())
}

#[mpi]
fn pack_size(incount: Count, datatype: Datatype, _comm: Comm, size: CountOut) -> Result<()> {
    size.set_or_undefined(Some(total_bytes(incount, datatype.size())?))
}

fn external_size(datarep: &Str, count: Count, datatype: &Datatype) -> Result<usize> {
    let datarep = datarep.get();
    ensure!(
        datarep == "external32",
        UnsupportedDatarep,
        "the representation is {datarep:?}, and only \"external32\" can be packed"
    );
    total_bytes(count, datatype.external_size())
}

#[mpi]
fn pack_external(
    datarep: Str,
    inbuf: In,
    incount: Count,
    datatype: Datatype,
    outbuf: Memory,
    outsize: Bytes,
    position: InOut<Bytes>,
) -> Result<()> {
    let (len, count) = (external_size(&datarep, incount, &datatype)?, incount.get()?);
    let data = inbuf.elements(count, &datatype)?;
    let packed = packed_range(datatype.mpi(), outbuf, outsize, position.raw(), len)?;
    let on_host = if packed.is_on_device() { Buffer::scratch(len)? } else { packed.clone() };
    if let Some(mut into) = on_host.region() {
        // SAFETY: there are that many elements at the base, and the region is the buffer's.
        let pack = |base: *mut u8| unsafe { datatype.pack_external(base, count, into.as_mut()) };
        Elements::with_host_address((&data, inbuf.0), datatype.get(), 0, pack)?;
    }
    packed.copy_from(&on_host);
    position.set(position.raw() + len as i64)
}

#[mpi]
fn unpack_external(
    datarep: Str,
    inbuf: In,
    insize: Bytes,
    position: InOut<Bytes>,
    outbuf: Memory,
    outcount: Count,
    datatype: Datatype,
) -> Result<()> {
    let (len, count) = (external_size(&datarep, outcount, &datatype)?, outcount.get()?);
    let data = outbuf.elements(count, &datatype)?;
    let packed = packed_range(datatype.mpi(), inbuf, insize, position.raw(), len)?;
    let on_host = if packed.is_on_device() { packed.duplicate()? } else { packed };
    if let Some(from) = on_host.region() {
        // SAFETY: there is room for that many elements at the base, and the region is the buffer's.
        let unpack = |base| unsafe { datatype.unpack_external(base, count, from.as_ref()) };
        Elements::with_host_address((&data, outbuf.0), datatype.get(), data.len(), unpack)?;
    }
    position.set(position.raw() + len as i64)
}

#[mpi]
fn pack_external_size(
    datarep: Str,
    incount: Count,
    datatype: Datatype,
    size: Out<Bytes>,
) -> Result<()> {
    size.set(external_size(&datarep, incount, &datatype)? as i64)
}
