//! Datatype handles.
//!
//! A [`Datatype`] wraps a datatype of `convoy_core`, which describes the layout, and adds the
//! handle, name, attributes and committed state. A `Primitive` is one of the standard's named
//! predefined types, such as `MPI_INT`.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;

use convoy_abi::ExtraDatatype;
use convoy_core::datatype::{self, Constructor, Form, Primitive};
use convoy_core::{Result, ensure};
use rustc_hash::FxHashMap;

use super::table::Table;
use super::{Attributes, Kind, Object};
use crate::abi::{self, Handle};
use crate::args::{IntoC, Raw, check};
use crate::state::Mpi;

#[derive(Clone)]
pub struct Datatype(Rc<Details>);

struct Details {
    mpi: Mpi,
    /// The layout. Pending operations and derived types share it, so it may outlive the handle.
    core: Rc<datatype::Datatype>,
    handle: Handle,
    committed: Cell<bool>,
    /// The number of references that the program holds, or `None` for a predefined type.
    /// `MPI_Type_get_contents` returns an existing handle and adds a reference, and `MPI_Type_free`
    /// removes one.
    references: Cell<Option<usize>>,
    attributes: Attributes,
    name: RefCell<String>,
}

/// The number of named predefined types: the standard's, followed by the extensions that only this
/// ABI has, such as MPICH's `MPIX_C_FLOAT16`.
const PREDEFINED_COUNT: usize = Primitive::ALL.len() + abi::EXTRA_DATATYPES.len();

pub struct Datatypes {
    predefined: [Datatype; PREDEFINED_COUNT],
    /// The size of each predefined type, or 0 if an array of that type has gaps.
    contiguous_sizes: [u8; PREDEFINED_COUNT],
    table: RefCell<Table<Datatype>>,
    /// The handle objects of derived and extension types, by the address of their `core`.
    by_address: RefCell<FxHashMap<*const datatype::Datatype, Datatype>>,
    /// The unnamed predefined types, such as those of `MPI_Type_create_f90_real`, each with the
    /// arguments that it was made for.
    unnamed: RefCell<Vec<([i64; 3], Datatype)>>,
}

impl Datatypes {
    pub fn new(mpi: Mpi) -> Self {
        let predefined: [_; _] = std::array::from_fn(|index| {
            let (handle, primitive, name) = match index.checked_sub(Primitive::ALL.len()) {
                None => {
                    (abi::DATATYPES[index], Primitive::ALL[index], Primitive::ALL[index].name())
                }
                Some(extension) => {
                    let ExtraDatatype { handle, name, equivalent } =
                        abi::EXTRA_DATATYPES[extension];
                    (handle, Primitive::ALL[abi::datatype_index(equivalent)], name)
                }
            };
            let datatype = Datatype::new(mpi, datatype::Datatype::primitive(primitive), handle);
            datatype.mark_predefined();
            datatype.name().replace(name.to_owned());
            datatype
        });
        // `add_user_reference` finds a standard type by its `Primitive`. An extension type has the
        // same `Primitive` as some standard type, so it must be found by address instead.
        let extensions = predefined[Primitive::ALL.len()..].iter();
        let by_address =
            RefCell::new(extensions.map(|it| (Rc::as_ptr(it.get()), it.clone())).collect());
        let contiguous_sizes = predefined
            .each_ref()
            .map(|it| if it.contiguous_offset(2) == Some(0) { it.size() as u8 } else { 0 });
        let table = RefCell::new(Table::new(Kind::Datatype));
        Self { predefined, contiguous_sizes, table, by_address, unnamed: RefCell::default() }
    }
}

impl Datatype {
    fn new(mpi: Mpi, core: Rc<datatype::Datatype>, handle: Handle) -> Self {
        Self(Rc::new(Details {
            mpi,
            core,
            handle,
            committed: Cell::new(false),
            references: Cell::new(Some(1)),
            attributes: Attributes::default(),
            name: RefCell::default(),
        }))
    }

    pub fn predefined(mpi: Mpi, primitive: Primitive) -> Self {
        mpi.datatypes.predefined[primitive as usize].clone()
    }

    /// Makes a derived type, which is not yet committed.
    pub fn derive(mpi: Mpi, constructor: Constructor, form: Form) -> Result<Self> {
        Self::register(mpi, datatype::Datatype::new(constructor, form)?)
    }

    /// Returns the unnamed predefined type for `key`, and makes it on first use. The program
    /// neither commits nor frees it.
    pub fn unnamed_predefined(mpi: Mpi, key: [i64; 3], constructor: Constructor) -> Result<Self> {
        let unnamed = &mpi.datatypes.unnamed;
        if let Some((_, known)) = unnamed.borrow().iter().find(|(other, _)| *other == key) {
            return Ok(known.clone());
        }
        let datatype = Self::derive(mpi, constructor, Form::Int)?;
        datatype.mark_predefined();
        unnamed.borrow_mut().push((key, datatype.clone()));
        Ok(datatype)
    }

    /// Gives the program a reference to the datatype whose layout is `core`. The type keeps its
    /// handle, or gets a new one if the program has freed the old one.
    pub fn add_user_reference(mpi: Mpi, core: &Rc<datatype::Datatype>) -> Result<Self> {
        let known = mpi.datatypes.by_address.borrow().get(&Rc::as_ptr(core)).cloned();
        match (known, core.named()) {
            (Some(known), _) => {
                known.0.references.set(known.0.references.get().map(|references| references + 1));
                Ok(known)
            }
            (None, Some(primitive)) => Ok(Self::predefined(mpi, primitive)),
            (None, None) => Self::register(mpi, core.clone()).inspect(Self::commit),
        }
    }

    fn register(mpi: Mpi, core: Rc<datatype::Datatype>) -> Result<Self> {
        let (Datatypes { table, by_address, .. }, address) = (&mpi.datatypes, Rc::as_ptr(&core));
        let handle = table.borrow_mut().insert_with(|handle| Self::new(mpi, core, handle))?;
        let datatype = Self::resolve(mpi, handle)?;
        by_address.borrow_mut().insert(address, datatype.clone());
        Ok(datatype)
    }

    /// Marks the type as predefined: it is committed, and cannot be freed.
    fn mark_predefined(&self) {
        self.commit();
        self.0.references.set(None);
    }

    /// Runs one of the program's callbacks without the lock, and passes it a handle for `core`. The
    /// program may have freed its own handle by now.
    pub fn call_with_handle<T>(
        mpi: Mpi,
        core: &Rc<datatype::Datatype>,
        callback: impl FnOnce(Handle) -> T + Send,
    ) -> Result<T> {
        let datatype = Self::add_user_reference(mpi, core)?;
        let handle = datatype.handle();
        let result = mpi.held().unlocked(move || callback(handle));
        datatype.release().map(|()| result)
    }

    pub fn free(&self) -> Result<()> {
        ensure!(
            self.0.references.get().is_some(),
            Type,
            "{} is predefined, and cannot be freed",
            self.get()
        );
        self.release()
    }

    /// Drops one of the program's references, and frees the handle with the last. It does nothing
    /// for a predefined type.
    pub fn release(&self) -> Result<()> {
        if self.0.references.get() == Some(1) {
            self.attributes().clear(self.handle())?;
            self.0.mpi.datatypes.table.borrow_mut().remove(self.handle());
            self.0.mpi.datatypes.by_address.borrow_mut().remove(&Rc::as_ptr(self.get()));
        }
        self.0
            .references
            .set(self.0.references.get().map(|references| references.saturating_sub(1)));
        Ok(())
    }

    /// Returns the size of a predefined type whose elements follow each other with no gap.
    #[inline(always)]
    pub fn predefined_contiguous_size(Raw(handle, mpi): Raw<Self>) -> Option<usize> {
        mpi.datatypes.contiguous_sizes.get(abi::datatype_index(handle)).map(|&size| size.into())
    }

    #[inline(always)]
    pub fn mpi(&self) -> Mpi {
        self.0.mpi
    }

    /// Runs `action` on a handle's type. For a predefined type this changes no reference count.
    #[inline(always)]
    pub fn with_resolved<T>(
        Raw(handle, mpi): Raw<Self>,
        action: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let derived;
        action(match mpi.datatypes.predefined.get(abi::datatype_index(handle)) {
            Some(predefined) => predefined,
            None => {
                derived = Self::resolve(mpi, handle)?;
                &derived
            }
        })
    }

    /// Returns the `convoy_core` datatype that this wraps.
    #[inline(always)]
    pub fn get(&self) -> &Rc<datatype::Datatype> {
        &self.0.core
    }

    pub fn handle(&self) -> Handle {
        self.0.handle
    }

    pub fn attributes(&self) -> &Attributes {
        &self.0.attributes
    }

    pub fn name(&self) -> &RefCell<String> {
        &self.0.name
    }

    pub fn commit(&self) {
        self.0.committed.set(true);
    }

    #[inline]
    pub fn is_committed(&self) -> bool {
        self.0.committed.get()
    }

    #[inline(always)]
    pub fn check_committed(&self) -> Result<()> {
        check!(
            self.is_committed(),
            Type,
            "the datatype is not committed; call MPI_Type_commit first"
        );
        Ok(())
    }
}

impl Deref for Datatype {
    type Target = datatype::Datatype;

    #[inline(always)]
    fn deref(&self) -> &datatype::Datatype {
        self.get()
    }
}

impl Object for Datatype {
    const KIND: Kind = Kind::Datatype;

    #[inline]
    fn find(mpi: Mpi, handle: Handle) -> Option<Self> {
        let Datatypes { predefined, table, .. } = &mpi.datatypes;
        predefined
            .get(abi::datatype_index(handle))
            .cloned()
            .or_else(|| table.borrow_mut().get(handle).cloned())
    }
}

impl IntoC for Datatype {
    fn into_c(self, _: Mpi) -> Result<Handle> {
        Ok(self.handle())
    }
}
