//! How data is stored when it is not stored as it lies in memory.

use std::rc::Rc;

use convoy_core::Result;
use convoy_core::datatype::{Datatype, Form, Primitive, Recipe};

use crate::Data;

pub trait Representation {
    /// The bytes that a value takes in the file.
    fn size_of(&self, primitive: Primitive) -> Result<usize>;

    /// Fills `stored` with all of `data`.
    fn encode(&self, data: &Data, stored: &mut [u8]) -> Result<()>;

    /// Fills all of `data` from `stored`.
    fn decode(&self, data: &Data, stored: &mut [u8]) -> Result<()>;
}

/// Those that need no registering. The inner None is a representation that converts nothing.
pub fn builtin(name: &str) -> Option<Option<Rc<dyn Representation>>> {
    match name.to_ascii_lowercase().as_str() {
        "native" | "internal" => Some(None),
        "external32" => Some(Some(Rc::new(External32))),
        _ => None,
    }
}

struct External32;

impl Representation for External32 {
    fn size_of(&self, primitive: Primitive) -> Result<usize> {
        Ok(Datatype::primitive(primitive).external_size())
    }

    fn encode(&self, data: &Data, stored: &mut [u8]) -> Result<()> {
        // SAFETY: whoever made `data` vouched for its elements.
        unsafe { data.datatype().pack_external(data.base(), data.count(), stored) }
    }

    fn decode(&self, data: &Data, stored: &mut [u8]) -> Result<()> {
        // SAFETY: whoever made `data` vouched for its elements.
        unsafe { data.datatype().unpack_external(data.base(), data.count(), stored) }
    }
}

/// The layout that a datatype has in a file: its constructors again, over values of their stored
/// sizes. Displacements that are given in bytes stay as they are, as the standard says.
pub fn as_stored(
    datatype: &Rc<Datatype>,
    representation: Option<&dyn Representation>,
) -> Result<Rc<Datatype>> {
    let Some(sizes) = representation else { return Ok(datatype.clone()) };
    let children = datatype.recipe().children();
    if let (true, Some(primitive)) = (children.is_empty(), datatype.homogeneous()) {
        return Datatype::contiguous(
            sizes.size_of(primitive)? as i64,
            &Datatype::primitive(Primitive::Byte),
        );
    }
    let children = children
        .iter()
        .map(|child| as_stored(child, representation))
        .collect::<Result<Vec<_>>>()?;
    let recipe = match datatype.recipe() {
        Recipe::ValueIndex(_) => {
            let displacements = vec![0, children[0].size() as i64];
            Recipe::Struct { lengths: vec![1, 1], displacements, types: children }
        }
        recipe => recipe.with_children(children),
    };
    Datatype::new(recipe, Form::LargeCount)
}
