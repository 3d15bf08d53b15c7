//! Queries of a datatype's size, extent, name and construction (MPI 5.0, "Decoding a Datatype").

use convoy_core::datatype::{Combiner, Contents, Integer};

use super::datatype::{DISTRIBUTIONS, ORDERS};
use super::prelude::*;

#[mpi]
fn type_size(datatype: Datatype, size: CountOut) -> Result<()> {
    size.set_or_undefined(Some(datatype.size()))
}

#[mpi]
fn type_size_x(datatype: Datatype, size: Out<Large>) -> Result<()> {
    type_size(datatype, CountOut::Large(size))
}

#[mpi]
fn type_get_extent(datatype: Datatype, lb: Out<Bytes>, extent: Out<Bytes>) -> Result<()> {
    lb.set(datatype.lb() as i64)?;
    extent.set(datatype.extent() as i64)
}

#[mpi]
fn type_get_extent_x(datatype: Datatype, lb: Out<Large>, extent: Out<Large>) -> Result<()> {
    type_get_extent(datatype, lb, extent)
}

#[mpi]
fn type_get_true_extent(
    datatype: Datatype,
    true_lb: Out<Bytes>,
    true_extent: Out<Bytes>,
) -> Result<()> {
    true_lb.set(datatype.true_lb() as i64)?;
    true_extent.set(datatype.true_extent() as i64)
}

#[mpi]
fn type_get_true_extent_x(
    datatype: Datatype,
    true_lb: Out<Large>,
    true_extent: Out<Large>,
) -> Result<()> {
    type_get_true_extent(datatype, true_lb, true_extent)
}

#[mpi]
fn type_set_name(datatype: Datatype, type_name: Str) -> Result<()> {
    datatype.name().replace(type_name.object_name());
    Ok(())
}

#[mpi]
fn type_get_name(datatype: Raw<Datatype>, type_name: StrOut, resultlen: Out<usize>) -> Result<()> {
    datatype.store_name(|datatype| datatype.name().borrow().clone(), type_name, resultlen)
}

fn combiner_of(datatype: &Datatype) -> i32 {
    match datatype.combiner() {
        Combiner::Named => abi::COMBINER_NAMED,
        Combiner::Dup => abi::COMBINER_DUP,
        Combiner::Contiguous => abi::COMBINER_CONTIGUOUS,
        Combiner::Vector => abi::COMBINER_VECTOR,
        Combiner::Hvector => abi::COMBINER_HVECTOR,
        Combiner::Indexed => abi::COMBINER_INDEXED,
        Combiner::Hindexed => abi::COMBINER_HINDEXED,
        Combiner::IndexedBlock => abi::COMBINER_INDEXED_BLOCK,
        Combiner::HindexedBlock => abi::COMBINER_HINDEXED_BLOCK,
        Combiner::Struct => abi::COMBINER_STRUCT,
        Combiner::Subarray => abi::COMBINER_SUBARRAY,
        Combiner::Darray => abi::COMBINER_DARRAY,
        Combiner::F90Real => abi::COMBINER_F90_REAL,
        Combiner::F90Complex => abi::COMBINER_F90_COMPLEX,
        Combiner::F90Integer => abi::COMBINER_F90_INTEGER,
        Combiner::Resized => abi::COMBINER_RESIZED,
        Combiner::ValueIndex => abi::COMBINER_VALUE_INDEX,
    }
}

fn encode_integer(entry: &Integer) -> i32 {
    fn constant<T: PartialEq>(constants: &[(i32, T)], value: &T) -> i32 {
        constants
            .iter()
            .find(|(_, other)| other == value)
            .map_or(abi::UNDEFINED, |&(constant, _)| constant)
    }
    match entry {
        Integer::Value(value) => *value as i32,
        Integer::Order(order) => constant(&ORDERS, order),
        Integer::Distribution(distribution) => constant(&DISTRIBUTIONS, distribution),
        Integer::DefaultBlock => abi::DISTRIBUTE_DFLT_DARG,
        Integer::Undefined => abi::UNDEFINED,
    }
}

/// Returns the contents for a function that is not the large-count variant. It fails if they
/// include large counts.
fn contents_without_large_counts(datatype: &Datatype) -> Result<Contents<'_>> {
    let contents = datatype.contents();
    let has_no_large_counts = contents.large_counts.is_empty();
    ensure!(
        has_no_large_counts,
        Type,
        "a large-count constructor made the datatype; use the function whose name ends in _c"
    );
    Ok(contents)
}

#[mpi]
fn type_get_envelope(
    datatype: Datatype,
    num_integers: Out<usize>,
    num_addresses: Out<usize>,
    num_datatypes: Out<usize>,
    combiner: Out<i32>,
) -> Result<()> {
    let contents = contents_without_large_counts(&datatype)?;
    num_integers.set(contents.integers.len())?;
    num_addresses.set(contents.addresses.len())?;
    num_datatypes.set(contents.datatypes.len())?;
    combiner.set(combiner_of(&datatype))
}

#[mpi]
fn type_get_envelope_c(
    datatype: Datatype,
    num_integers: Out<Large>,
    num_addresses: Out<Large>,
    num_large_counts: Out<Large>,
    num_datatypes: Out<Large>,
    combiner: Out<i32>,
) -> Result<()> {
    let contents = datatype.contents();
    num_integers.set(contents.integers.len() as i64)?;
    num_addresses.set(contents.addresses.len() as i64)?;
    num_large_counts.set(contents.large_counts.len() as i64)?;
    num_datatypes.set(contents.datatypes.len() as i64)?;
    combiner.set(combiner_of(&datatype))
}

/// Stores what `convert` makes of each value. It converts none if the program has room for fewer.
fn store_all<V, T: IntoC>(
    (array, capacity): &(ArrayMut<T>, i64),
    values: &[V],
    what: &str,
    convert: impl Fn(&V) -> Result<T>,
) -> Result<()> {
    ensure!(
        values.len() as i64 <= *capacity,
        Arg,
        "the datatype has {} {what}, and there is room for {capacity}",
        values.len()
    );
    array.set(values.len(), values.iter().map(convert).collect::<Result<Vec<_>>>()?)
}

fn store_contents(
    datatype: &Datatype,
    contents: Contents<'_>,
    integers: (ArrayMut<i32>, i64),
    addresses: (ArrayMut<Aint>, i64),
    datatypes: (ArrayMut<Datatype>, i64),
) -> Result<()> {
    ensure!(
        datatype.named().is_none(),
        Type,
        "{} is predefined, and has no contents",
        datatype.get()
    );
    store_all(&integers, &contents.integers, "integers", |it| Ok(encode_integer(it)))?;
    store_all(&addresses, &contents.addresses, "addresses", |&it| Ok(it))?;
    store_all(&datatypes, contents.datatypes, "datatypes", |child| {
        Datatype::add_user_reference(datatype.mpi(), child)
    })
}

#[mpi]
fn type_get_contents(
    datatype: Datatype,
    max_integers: i32,
    max_addresses: i32,
    max_datatypes: i32,
    array_of_integers: ArrayMut<i32>,
    array_of_addresses: ArrayMut<Aint>,
    array_of_datatypes: ArrayMut<Datatype>,
) -> Result<()> {
    store_contents(
        &datatype,
        contents_without_large_counts(&datatype)?,
        (array_of_integers, max_integers.into()),
        (array_of_addresses, max_addresses.into()),
        (array_of_datatypes, max_datatypes.into()),
    )
}

#[mpi]
fn type_get_contents_c(
    datatype: Datatype,
    max_integers: Large,
    max_addresses: Large,
    max_large_counts: Large,
    max_datatypes: Large,
    array_of_integers: ArrayMut<i32>,
    array_of_addresses: ArrayMut<Aint>,
    array_of_large_counts: ArrayMut<Large>,
    array_of_datatypes: ArrayMut<Datatype>,
) -> Result<()> {
    let contents = datatype.contents();
    let large_counts = (array_of_large_counts, max_large_counts);
    store_all(&large_counts, &contents.large_counts, "large counts", |&it| Ok(it))?;
    store_contents(
        &datatype,
        contents,
        (array_of_integers, max_integers),
        (array_of_addresses, max_addresses),
        (array_of_datatypes, max_datatypes),
    )
}
