//! The attributes that a program caches on an object, and their keys (MPI 5.0, "Caching").

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::rc::Rc;

use convoy_core::{Error, Result, ensure};

use rustc_hash::FxHashMap;

use super::Kind;
use super::table::RefCountedTable;
use crate::abi::{self, Handle};
use crate::args::{Memory, Name, passed_as_is};
use crate::language::{Language, call_fortran};
use crate::state::{self, Mpi};

/// A copy callback. It may also be null, or the ABI's constant for `MPI_COMM_DUP_FN`.
pub type CopyFunction = Option<
    unsafe extern "C-unwind" fn(Handle, c_int, Memory, Memory, *mut Memory, *mut c_int) -> c_int,
>;
pub type DeleteFunction =
    Option<unsafe extern "C-unwind" fn(Handle, c_int, Memory, Memory) -> c_int>;

passed_as_is!(CopyFunction, DeleteFunction);

/// An attribute's value. If Fortran set it, it is an integer, and C reads the address of that
/// integer (MPI 5.0, "Attributes" in "Language Interoperability").
#[derive(Clone)]
pub struct AttributeValue {
    for_c: Memory,
    for_fortran: isize,
    /// Keeps alive the integer that `for_c` points to, if Fortran set the value.
    _integer: Option<Rc<isize>>,
}

impl AttributeValue {
    pub fn address(address: Memory) -> Self {
        Self { for_c: address, for_fortran: address.address() as isize, _integer: None }
    }

    /// Makes the value of a predefined attribute, which C reads as the address of `storage`.
    pub fn stored_at<T>(storage: &T, integer: isize) -> Self {
        let for_c = Memory(std::ptr::from_ref(storage).cast_mut().cast());
        Self { for_c, for_fortran: integer, _integer: None }
    }

    /// Makes a value from what the program or a copy callback has given, after
    /// `Language::read_pointer_or_integer`.
    fn new(language: Language, word: Memory) -> Self {
        if language == Language::C {
            return Self::address(word);
        }
        let integer = Rc::new(word.address() as isize);
        Self { _integer: Some(integer.clone()), ..Self::stored_at(&*integer, *integer) }
    }

    pub fn from_argument(language: Language, argument: Memory) -> Result<Self> {
        language
            .read_pointer_or_integer(argument, "attribute_val")
            .map(|word| Self::new(language, word))
    }

    fn for_language(&self, language: Language) -> Memory {
        match language {
            Language::C => self.for_c,
            _ => Memory::from_address(self.for_fortran as usize),
        }
    }

    pub fn store(&self, language: Language, storage: Memory, name: Name) -> Result<()> {
        match language {
            Language::Fortran77 => storage.write(self.for_fortran as c_int, name),
            _ => storage.write(self.for_language(language), name),
        }
    }
}

pub struct Keyval {
    key: c_int,
    /// The kind of object on which the key may be used.
    object_kind: Kind,
    copy: CopyFunction,
    delete: DeleteFunction,
    state: Memory,
    /// The language of the callbacks.
    language: Language,
    mpi: Mpi,
}

pub struct Keyvals {
    table: RefCountedTable<Keyval>,
    mpi: Mpi,
}

#[rustfmt::skip]
const PREDEFINED: [c_int; 13] = {
    use abi::*;
    [
        TAG_UB, IO, HOST, WTIME_IS_GLOBAL, APPNUM, LASTUSEDCODE, UNIVERSE_SIZE, WIN_BASE,
        WIN_DISP_UNIT, WIN_SIZE, WIN_CREATE_FLAVOR, WIN_MODEL, ulfm::FT,
    ]
};

/// Returns the handle of an attribute key. Keys are stored in a handle table, and the program sees
/// the integer form of the handle. No handle of this kind is predefined.
pub(super) fn keyval_handle(key: c_int) -> Handle {
    abi::handle_from_int(key, Kind::Keyval.reserved())
}

impl Keyvals {
    pub fn new(mpi: Mpi) -> Self {
        Self { table: RefCountedTable::new(Kind::Keyval), mpi }
    }

    pub fn create(
        &self,
        object_kind: Kind,
        language: Language,
        copy: CopyFunction,
        delete: DeleteFunction,
        state: Memory,
    ) -> Result<c_int> {
        let state = language.read_pointer_or_integer(state, "extra_state")?;
        let make = |handle| Keyval {
            key: abi::handle_to_int(handle),
            object_kind,
            copy,
            delete,
            state,
            language,
            mpi: self.mpi,
        };
        self.table.insert_with(make).map(abi::handle_to_int)
    }

    pub fn get(&self, key: c_int, object_kind: Kind) -> Result<Rc<Keyval>> {
        let predefined = PREDEFINED.contains(&key);
        ensure!(!predefined, Keyval, "the attribute key {key} is predefined, and can only be read");
        let keyval = self
            .table
            .get(keyval_handle(key))
            .ok_or_else(|| Kind::Keyval.invalid_handle_error(keyval_handle(key)))?;
        let made_for = keyval.object_kind;
        ensure!(
            made_for == object_kind,
            Keyval,
            "the attribute key is for the kind {made_for:?}, and not {object_kind:?}"
        );
        Ok(keyval)
    }

    /// Frees the program's reference. The key stays valid until its last attribute is deleted.
    pub fn free(&self, key: c_int, object_kind: Kind) -> Result<()> {
        self.get(key, object_kind)?;
        self.table.release(keyval_handle(key));
        Ok(())
    }
}

impl Keyval {
    fn copy(&self, object: Handle, value: AttributeValue) -> Result<Option<AttributeValue>> {
        let Self { copy: Some(copy), key, state, language, .. } = *self else { return Ok(None) };
        if copy as usize == abi::DUP_FN {
            return Ok(Some(value));
        }
        let (old, mut new, mut flag) = (value.for_language(language), Memory::NULL, 0);
        // SAFETY: the program gave this function for such arguments.
        let code = self.mpi.held().unlocked(|| unsafe {
            match language {
                Language::C => copy(object, key, state, old, &mut new, &mut flag),
                _ => call_fortran!(
                    copy,
                    &language.callback_handle(object),
                    &key,
                    &state,
                    &old,
                    &raw mut new,
                    &raw mut flag
                ),
            }
        });
        check_callback_code(code, "an attribute's copy function")?;
        if language == Language::Fortran77 {
            new = Memory::from_address(new.address() as c_int as usize);
        }
        // A value that the callback returns unchanged keeps its meaning in the other language too.
        Ok((flag != 0).then(|| if new == old { value } else { AttributeValue::new(language, new) }))
    }

    fn delete(&self, object: Handle, value: &AttributeValue) -> Result<()> {
        let Self { delete: Some(delete), key, state, language, .. } = *self else { return Ok(()) };
        let value = value.for_language(language);
        // SAFETY: the program gave this function for such arguments.
        let code = self.mpi.held().unlocked(|| unsafe {
            match language {
                Language::C => delete(object, key, value, state),
                _ => call_fortran!(delete, &language.callback_handle(object), &key, &value, &state),
            }
        });
        check_callback_code(code, "an attribute's delete function")
    }
}

impl Drop for Keyval {
    fn drop(&mut self) {
        // Once MPI has ended, the table is being dropped too.
        if state::is_running() {
            self.mpi.keyvals.table.remove_dropped(keyval_handle(self.key));
        }
    }
}

/// Turns the code that one of the program's callbacks returned into a result.
pub(super) fn check_callback_code(code: c_int, callback: &str) -> Result<()> {
    if code == abi::SUCCESS {
        Ok(())
    } else {
        Err(Error::with_code(code, format_args!("{callback} returned it")))
    }
}

/// The attributes of one object. Callbacks may change them, so they are never borrowed during a
/// callback.
#[derive(Default)]
pub struct Attributes(RefCell<Cached>);

#[derive(Default)]
struct Cached {
    /// The attributes, in the order in which they were set.
    values: BTreeMap<u64, (Rc<Keyval>, AttributeValue)>,
    position_of: FxHashMap<c_int, u64>,
}

impl Cached {
    fn push(&mut self, keyval: Rc<Keyval>, value: AttributeValue) {
        self.remove(&keyval);
        let position = self.values.last_key_value().map_or(0, |(last, _)| last + 1);
        self.position_of.insert(keyval.key, position);
        self.values.insert(position, (keyval, value));
    }

    fn remove(&mut self, keyval: &Keyval) {
        if let Some(position) = self.position_of.remove(&keyval.key) {
            self.values.remove(&position);
        }
    }
}

impl Attributes {
    pub fn get(&self, keyval: &Keyval) -> Option<AttributeValue> {
        let cached = self.0.borrow();
        Some(cached.values.get(cached.position_of.get(&keyval.key)?)?.1.clone())
    }

    pub fn set(&self, object: Handle, keyval: Rc<Keyval>, value: AttributeValue) -> Result<()> {
        self.delete(object, &keyval)?;
        self.0.borrow_mut().push(keyval, value);
        Ok(())
    }

    /// Deletes an attribute, unless its delete callback fails.
    pub fn delete(&self, object: Handle, keyval: &Keyval) -> Result<()> {
        let Some(value) = self.get(keyval) else { return Ok(()) };
        keyval.delete(object, &value)?;
        self.0.borrow_mut().remove(keyval);
        Ok(())
    }

    /// Deletes all attributes, in the reverse of the order in which they were set. The standard
    /// requires that order for `MPI_COMM_SELF` (MPI 5.0, "Allowing User Functions at MPI
    /// Finalization").
    pub fn clear(&self, object: Handle) -> Result<()> {
        let latest =
            || self.0.borrow().values.last_key_value().map(|(_, (keyval, _))| keyval.clone());
        std::iter::from_fn(latest).try_for_each(|keyval| self.delete(object, &keyval))
    }

    pub fn copy_to(&self, object: Handle, duplicate: &Self) -> Result<()> {
        let attributes: Vec<_> = self.0.borrow().values.values().cloned().collect();
        for (keyval, value) in attributes {
            if let Some(copied) = keyval.copy(object, value)? {
                duplicate.0.borrow_mut().push(keyval, copied);
            }
        }
        Ok(())
    }
}
