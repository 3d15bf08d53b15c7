//! The attributes that a program caches on an object, and their keys.

use std::cell::RefCell;
use std::ffi::c_int;
use std::rc::Rc;

use convoy_core::{Error, Result, ensure};
use convoy_runtime::lock;

use super::Kind;
use super::table::Counted;
use crate::abi::{self, Handle};
use crate::args::{Memory, passed_as_is};
use crate::state;

/// Null, the ABI's constant for duplicating the value, or a function.
pub type CopyFunction = Option<
    unsafe extern "C-unwind" fn(Handle, c_int, Memory, Memory, *mut Memory, *mut c_int) -> c_int,
>;
pub type DeleteFunction =
    Option<unsafe extern "C-unwind" fn(Handle, c_int, Memory, Memory) -> c_int>;

passed_as_is!(CopyFunction, DeleteFunction);

pub struct Keyval {
    key: c_int,
    /// The kind of object that it is for.
    owner: Kind,
    copy: CopyFunction,
    delete: DeleteFunction,
    state: Memory,
}

pub struct Keyvals(Counted<Keyval>);

#[rustfmt::skip]
const PREDEFINED: [c_int; 12] = {
    use abi::*;
    [
        TAG_UB, IO, HOST, WTIME_IS_GLOBAL, APPNUM, LASTUSEDCODE, UNIVERSE_SIZE, WIN_BASE,
        WIN_DISP_UNIT, WIN_SIZE, WIN_CREATE_FLAVOR, WIN_MODEL,
    ]
};

/// A key is the integer of a handle, of a kind that has no predefined objects.
pub(super) fn handle_of(key: c_int) -> Handle {
    abi::handle_from_int(key, Kind::Keyval.reserved())
}

impl Keyvals {
    pub fn new() -> Self {
        Self(Counted::new(Kind::Keyval))
    }

    pub fn create(
        &self,
        owner: Kind,
        copy: CopyFunction,
        delete: DeleteFunction,
        state: Memory,
    ) -> Result<c_int> {
        let make = |handle| Keyval { key: abi::handle_to_int(handle), owner, copy, delete, state };
        self.0.insert_with(make).map(abi::handle_to_int)
    }

    pub fn get(&self, key: c_int, owner: Kind) -> Result<Rc<Keyval>> {
        let predefined = PREDEFINED.contains(&key);
        ensure!(!predefined, Keyval, "the attribute key {key} is predefined, and can only be read");
        let keyval =
            self.0.get(handle_of(key)).ok_or_else(|| Kind::Keyval.invalid(handle_of(key)))?;
        let made_for = keyval.owner;
        ensure!(
            made_for == owner,
            Keyval,
            "the attribute key is for the kind {made_for:?}, and not {owner:?}"
        );
        Ok(keyval)
    }

    /// The key stays good until its last attribute is deleted.
    pub fn free(&self, key: c_int, owner: Kind) -> Result<()> {
        self.get(key, owner).map(|_| drop(self.0.release(handle_of(key))))
    }
}

impl Keyval {
    fn copy(&self, object: Handle, value: Memory) -> Result<Option<Memory>> {
        let Some(copy) = self.copy else { return Ok(None) };
        if copy as usize == abi::DUP_FN {
            return Ok(Some(value));
        }
        let (mut copied, mut flag) = (Memory::NULL, 0);
        // SAFETY: the program gave this function for such arguments.
        let code = lock::unlocked(|| unsafe {
            copy(object, self.key, self.state, value, &mut copied, &mut flag)
        });
        succeeded(code, "an attribute's copy function").map(|()| (flag != 0).then_some(copied))
    }

    fn delete(&self, object: Handle, value: Memory) -> Result<()> {
        let Some(delete) = self.delete else { return Ok(()) };
        // SAFETY: the program gave this function for such arguments.
        let code = lock::unlocked(|| unsafe { delete(object, self.key, value, self.state) });
        succeeded(code, "an attribute's delete function")
    }
}

impl Drop for Keyval {
    fn drop(&mut self) {
        state::running().inspect(|mpi| mpi.keyvals.0.dropped(handle_of(self.key)));
    }
}

pub(super) fn succeeded(code: c_int, callback: &str) -> Result<()> {
    if code == abi::SUCCESS {
        Ok(())
    } else {
        Err(Error::with_code(code, format_args!("{callback} returned it")))
    }
}

/// In the order in which they were set. Callbacks may change the list, so it is never borrowed
/// across one.
#[derive(Default)]
pub struct Attributes(RefCell<Vec<(Rc<Keyval>, Memory)>>);

impl Attributes {
    pub fn get(&self, keyval: &Keyval) -> Option<Memory> {
        self.0.borrow().iter().find(|(other, _)| other.key == keyval.key).map(|&(_, value)| value)
    }

    pub fn set(&self, object: Handle, keyval: Rc<Keyval>, value: Memory) -> Result<()> {
        self.delete(object, &keyval)?;
        self.0.borrow_mut().push((keyval, value));
        Ok(())
    }

    /// If the callback fails, the attribute stays.
    pub fn delete(&self, object: Handle, keyval: &Keyval) -> Result<()> {
        let Some(value) = self.get(keyval) else { return Ok(()) };
        keyval.delete(object, value)?;
        self.0.borrow_mut().retain(|(other, _)| other.key != keyval.key);
        Ok(())
    }

    /// Deletes them all, the latest first.
    pub fn clear(&self, object: Handle) -> Result<()> {
        let latest = || self.0.borrow().last().map(|(keyval, _)| keyval.clone());
        std::iter::from_fn(latest).try_for_each(|keyval| self.delete(object, &keyval))
    }

    pub fn copy_to(&self, object: Handle, duplicate: &Self) -> Result<()> {
        let attributes = self.0.borrow().clone();
        for (keyval, value) in attributes {
            let copied = keyval.copy(object, value)?;
            duplicate.0.borrow_mut().extend(copied.map(|value| (keyval, value)));
        }
        Ok(())
    }
}
