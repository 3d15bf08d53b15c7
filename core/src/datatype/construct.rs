//! The datatype constructors (MPI 5.0, section 5.1.2), which check their arguments and compile them
//! into a type map.

use std::rc::Rc;

use super::fortran::{select_integer, select_real};
use super::map::TypeMap;
use super::{Constructor, Datatype, Form, Primitive};
use crate::{Result, bail, ensure, error};

impl Datatype {
    /// Makes a datatype with any constructor, in its ordinary or its large-count form. The other
    /// constructors here are shorthands for this one.
    pub fn new(constructor: Constructor, form: Form) -> Result<Rc<Self>> {
        Ok(Self::assemble(compile(&constructor)?, constructor, form))
    }

    pub fn primitive(primitive: Primitive) -> Rc<Self> {
        Self::assemble(TypeMap::primitive(primitive), Constructor::Named(primitive), Form::Int)
    }

    pub fn contiguous(count: i64, old: &Rc<Self>) -> Result<Rc<Self>> {
        Self::new(Constructor::Contiguous { count, old: old.clone() }, Form::Int)
    }

    pub fn vector(count: i64, length: i64, stride: i64, old: &Rc<Self>) -> Result<Rc<Self>> {
        Self::new(Constructor::Vector { count, length, stride, old: old.clone() }, Form::Int)
    }

    pub fn structure(
        lengths: &[i64],
        displacements: &[i64],
        types: &[Rc<Self>],
    ) -> Result<Rc<Self>> {
        let (lengths, displacements, types) = (lengths.into(), displacements.into(), types.into());
        Self::new(Constructor::Struct { lengths, displacements, types }, Form::Int)
    }

    pub fn resized(lb: i64, extent: i64, old: &Rc<Self>) -> Result<Rc<Self>> {
        Self::new(Constructor::Resized { lb, extent, old: old.clone() }, Form::Int)
    }

    fn assemble(map: TypeMap, constructor: Constructor, form: Form) -> Rc<Self> {
        let (size, extent) = (map.layout.size, map.extent());
        let max_contiguous_count = match map.layout.is_contiguous() {
            true if size == 0 || extent == size as isize => usize::MAX,
            true => 1,
            false => 0,
        };
        Rc::new(Self { map, extent, max_contiguous_count, constructor, form })
    }
}

fn compile(constructor: &Constructor) -> Result<TypeMap> {
    match *constructor {
        Constructor::Named(primitive) => Ok(TypeMap::primitive(primitive)),
        Constructor::Dup { ref old } => Ok(old.map.clone()),
        Constructor::Contiguous { count, ref old } => old.map.contiguous(checked_count(count)?),
        Constructor::Vector { count, length, stride, ref old } => {
            vector(count, length, stride as i128 * old.extent as i128, old)
        }
        Constructor::Hvector { count, length, stride, ref old } => {
            vector(count, length, stride.into(), old)
        }
        Constructor::Indexed { ref lengths, ref displacements, ref old } => {
            check_lengths(lengths, displacements)?;
            old.map.indexed(lengths, displacements, old.extent)
        }
        Constructor::Hindexed { ref lengths, ref displacements, ref old } => {
            check_lengths(lengths, displacements)?;
            old.map.indexed(lengths, displacements, 1)
        }
        Constructor::IndexedBlock { length, ref displacements, ref old } => {
            old.map.indexed_block(checked_length(length)?, displacements, old.extent)
        }
        Constructor::HindexedBlock { length, ref displacements, ref old } => {
            old.map.indexed_block(checked_length(length)?, displacements, 1)
        }
        Constructor::Struct { ref lengths, ref displacements, ref types } => {
            ensure!(types.len() == lengths.len(), Arg, "each block of a struct needs one type");
            check_lengths(lengths, displacements)?;
            let blocks = displacements.iter().zip(lengths).zip(types);
            TypeMap::joined(blocks.map(|((&at, &len), old)| (at.into(), len as usize, &old.map)))?
                .padded()
        }
        Constructor::Subarray { ref array, ref old } => array.compile(&old.map),
        Constructor::Darray { ref array, ref old } => array.compile(&old.map),
        Constructor::Resized { lb, extent, ref old } => {
            old.map.resized(lb as isize, extent as isize)
        }
        Constructor::F90Real { precision, range } => {
            Ok(TypeMap::primitive(select_real(precision, range)?.0))
        }
        Constructor::F90Complex { precision, range } => {
            Ok(TypeMap::primitive(select_real(precision, range)?.1))
        }
        Constructor::F90Integer { range } => Ok(TypeMap::primitive(select_integer(range)?)),
        Constructor::ValueIndex([ref value, ref index]) => match value.named().zip(index.named()) {
            Some((value, index)) if Primitive::can_pair(value, index) => {
                Ok(TypeMap::pair(value, index))
            }
            _ => bail!(Type, "there is no pair type of {value} and {index}"),
        },
    }
}

fn vector(count: i64, length: i64, stride: i128, old: &Datatype) -> Result<TypeMap> {
    let (count, length) = (checked_count(count)?, checked_length(length)?);
    if count == 0 || length == 0 {
        return old.map.contiguous(0);
    }
    old.map.contiguous(length)?.repeated(count, stride)
}

fn check_lengths(lengths: &[i64], displacements: &[i64]) -> Result<()> {
    ensure!(lengths.len() == displacements.len(), Arg, "each block needs one displacement");
    if let Some(block) = lengths.iter().position(|&length| length < 0) {
        bail!(Arg, "block {block} has the negative length {}", lengths[block]);
    }
    Ok(())
}

fn checked_count(count: i64) -> Result<usize> {
    count.try_into().map_err(|_| error!(Count, "the count {count} is negative"))
}

fn checked_length(length: i64) -> Result<usize> {
    length.try_into().map_err(|_| error!(Arg, "the block length {length} is negative"))
}
