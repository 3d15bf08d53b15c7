//! Data representations, which convert between the program's memory and a file (MPI 5.0, "File
//! Interoperability").
//!
//! *Stored* data, sizes and datatypes are those in the file's representation.

use std::rc::Rc;

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::datatype::{Constructor, Datatype, Elements, Form, Primitive};

/// Elements in the program's memory.
#[derive(Clone)]
pub struct Data {
    base: *mut u8,
    count: usize,
    datatype: Rc<Datatype>,
    buffer: Buffer,
}

impl Data {
    /// # Safety
    /// `buffer` is that of `count` elements of `datatype` at `base`.
    pub unsafe fn new(base: *mut u8, count: usize, datatype: Rc<Datatype>, buffer: Buffer) -> Self {
        Self { base, count, datatype, buffer }
    }

    pub(crate) fn empty(datatype: Rc<Datatype>) -> Self {
        Self { base: std::ptr::null_mut(), count: 0, datatype, buffer: Buffer::EMPTY }
    }

    pub fn base(&self) -> *mut u8 {
        self.base
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn datatype(&self) -> &Rc<Datatype> {
        &self.datatype
    }

    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// Calls `convert` with the same elements on the host. It writes their first `written` bytes.
    fn on_host(&self, written: usize, convert: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        Elements::with_host_address((&self.buffer, self.base), &self.datatype, written, |base| {
            // SAFETY: the elements are valid there during the call.
            let buffer = unsafe { Buffer::typed(base, self.count, &self.datatype) }?;
            convert(&Self { base, buffer, ..self.clone() })
        })
    }
}

/// A way to store values in a file that differs from how they lie in memory. The data that it
/// converts is on the host.
pub trait Representation {
    /// Returns how many bytes a value takes in the file.
    fn size_of(&self, primitive: Primitive) -> Result<usize>;

    /// Fills `stored` with all of `data`.
    fn encode(&self, data: &Data, stored: &mut [u8]) -> Result<()>;

    /// Fills the first `len` bytes of the packed stream of `data` from `stored`. They are whole
    /// values of basic types, and may end inside an item.
    fn decode(&self, data: &Data, len: usize, stored: &mut [u8]) -> Result<()>;
}

/// What a view does to data on its way to and from the file.
#[derive(Clone)]
pub enum Encoding {
    /// The file holds the data as it lies in memory.
    Native,
    Custom(Rc<dyn Representation>),
}

/// Returns the encoding of a representation that needs no registering, if `name` is one.
pub fn builtin(name: &str) -> Option<Encoding> {
    match name.to_ascii_lowercase().as_str() {
        "native" | "internal" => Some(Encoding::Native),
        "external32" => Some(Encoding::Custom(Rc::new(External32))),
        _ => None,
    }
}

struct External32;

impl Representation for External32 {
    fn size_of(&self, primitive: Primitive) -> Result<usize> {
        Ok(Datatype::primitive(primitive).external_size())
    }

    fn encode(&self, data: &Data, stored: &mut [u8]) -> Result<()> {
        // SAFETY: the caller of `Data::new` guarantees that the elements are valid.
        unsafe { data.datatype().pack_external(data.base(), data.count(), stored) }
    }

    fn decode(&self, data: &Data, len: usize, stored: &mut [u8]) -> Result<()> {
        let datatype = data.datatype();
        let whole = len / datatype.size();
        // SAFETY: the caller of `Data::new` guarantees that the elements are valid.
        unsafe { datatype.unpack_external(data.base(), whole, stored) }?;
        let memory = data.buffer();
        let (mut at, mut rest) =
            (whole * datatype.size(), &stored[whole * datatype.external_size()..]);
        if at == len {
            return Ok(());
        }
        datatype.for_each_scalar(|scalar, count| {
            let count = count.min((len - at) / scalar.size());
            if count > 0 {
                let (scalar, mut values) =
                    (Datatype::primitive(scalar), vec![0; count * scalar.size()]);
                // SAFETY: `values` can hold that many values.
                unsafe { scalar.unpack_external(values.as_mut_ptr(), count, rest) }?;
                memory.write(at, &values);
                (at, rest) = (at + values.len(), &rest[count * scalar.external_size()..]);
            }
            Ok(())
        })
    }
}

/// Returns how many bytes all of `data` takes in a file.
pub fn stored_len(representation: &dyn Representation, data: &Data) -> Result<usize> {
    Ok(stored_datatype(data.datatype(), Some(representation))?.size().saturating_mul(data.count()))
}

/// Returns a copy of `data` in the file's representation.
pub fn encode(representation: &dyn Representation, data: &Data) -> Result<Buffer> {
    let stored = Buffer::scratch(stored_len(representation, data)?)?;
    if let Some(mut region) = stored.region() {
        // SAFETY: the memory is new, and is initialized before it is borrowed.
        let bytes = unsafe {
            region.cast::<u8>().write_bytes(0, region.len());
            region.as_mut()
        };
        data.on_host(0, |data| representation.encode(data, bytes))?;
    }
    Ok(stored)
}

/// Converts every whole value that a read has put in `stored`, and returns how many bytes of `data`
/// those fill. The end of the file may have cut the last item short.
pub fn decode(representation: &dyn Representation, data: &Data, stored: &Buffer) -> Result<usize> {
    let Some(mut region) = stored.region().filter(|_| !stored.is_empty()) else { return Ok(0) };
    let datatype = data.datatype();
    let item = stored_datatype(datatype, Some(representation))?.size();
    let (mut len, mut rest) = (stored.len() / item * datatype.size(), stored.len() % item);
    if rest > 0 {
        datatype.for_each_scalar(|scalar, count| {
            if rest > 0 {
                let size = representation.size_of(scalar)?;
                let found = rest.checked_div(size).map_or(count, |found| found.min(count));
                len += found * scalar.size();
                rest = if found == count { rest - found * size } else { 0 };
            }
            Ok(())
        })?;
    }
    if len > 0 {
        // SAFETY: it is scratch memory, which the read has filled and nothing else uses.
        let bytes = unsafe { region.as_mut() };
        data.on_host(len, |data| representation.decode(data, len, bytes))?;
    }
    Ok(len)
}

/// Returns the layout that a datatype has in a file, by applying its constructors to values of
/// their stored sizes. Displacements that are given in bytes stay as they are (MPI 5.0, "Datatypes
/// for File Interoperability").
pub fn stored_datatype(
    datatype: &Rc<Datatype>,
    representation: Option<&dyn Representation>,
) -> Result<Rc<Datatype>> {
    let Some(sizes) = representation else { return Ok(datatype.clone()) };
    let children = datatype.constructor().children();
    if let (true, Some(primitive)) = (children.is_empty(), datatype.sole_primitive()) {
        return Datatype::contiguous(
            sizes.size_of(primitive)? as i64,
            &Datatype::primitive(Primitive::Byte),
        );
    }
    let children = children
        .iter()
        .map(|child| stored_datatype(child, representation))
        .collect::<Result<Vec<_>>>()?;
    let constructor = match datatype.constructor() {
        Constructor::ValueIndex(_) => {
            let displacements = vec![0, children[0].size() as i64];
            Constructor::Struct { lengths: vec![1, 1], displacements, types: children }
        }
        constructor => constructor.with_children(children),
    };
    Datatype::new(constructor, Form::LargeCount)
}
