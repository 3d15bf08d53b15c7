//! Data representations that a program registers.

use std::ffi::c_int;
use std::rc::Rc;

use convoy_core::buffer::Buffer;
use convoy_core::datatype::Primitive;
use convoy_runtime::io::{Data, Encoding, Representation};

use super::with_errors_on_file_null;
use crate::abi::Handle;
use crate::api::prelude::*;
use crate::language::call_fortran;

type ExtentFunction = Option<unsafe extern "C-unwind" fn(Handle, *mut Aint, Memory) -> c_int>;
type Converter<Count> =
    unsafe extern "C-unwind" fn(*mut u8, Handle, Count, *mut u8, Offset, Memory) -> c_int;

passed_as_is!(ExtentFunction);

#[derive(Clone, Copy)]
enum Conversion {
    /// `MPI_CONVERSION_FN_NULL`: the data is stored as it lies in memory.
    None,
    Int(Converter<c_int>),
    Large(Converter<i64>),
}

impl Widening for Conversion {
    type Int = Option<Converter<c_int>>;
    type Large = Option<Converter<i64>>;

    unsafe fn from_int(raw: Option<Converter<c_int>>, _: Name) -> Result<Self> {
        Ok(raw.map_or(Self::None, Conversion::Int))
    }

    unsafe fn from_large(raw: Option<Converter<i64>>, _: Name) -> Result<Self> {
        Ok(raw.map_or(Self::None, Conversion::Large))
    }
}

/// A data representation from `MPI_Register_datarep`.
struct UserRepresentation {
    mpi: Mpi,
    read: Conversion,
    write: Conversion,
    extent: unsafe extern "C-unwind" fn(Handle, *mut Aint, Memory) -> c_int,
    context: CallContext,
}

/// What every callback of a representation is called with. The lock is released during the call.
#[derive(Clone, Copy)]
struct CallContext {
    state: Memory,
    language: Language,
}

impl CallContext {
    /// # Safety
    /// The arguments are of the kind that the program registered the function for.
    unsafe fn call<Count>(
        self,
        function: Converter<Count>,
        Memory(user): Memory,
        datatype: Handle,
        items: Count,
        Memory(file): Memory,
    ) -> c_int {
        let (word, position) = (self.language.callback_handle(datatype), 0 as Offset);
        // SAFETY: as the caller promises.
        unsafe {
            match self.language {
                Language::C => function(user, datatype, items, file, position, self.state),
                _ => call_fortran!(function, user, &word, &items, file, &position, &self.state),
            }
        }
    }
}

impl UserRepresentation {
    /// Converts the first `len` bytes of the data, counted as if it were packed. `stored` holds the
    /// file's representation. If there is no conversion function, `copy` copies the bytes
    /// unchanged.
    fn convert(
        &self,
        conversion: Conversion,
        (data, len): (&Data, usize),
        stored: &mut [u8],
        copy: fn(&Buffer, &Buffer),
    ) -> Result<()> {
        let (datatype, user, file) =
            (data.datatype(), Memory(data.base()), Memory(stored.as_mut_ptr()));
        let context = self.context;
        let items = datatype.elements_in(len).unwrap_or(0);
        // SAFETY: the program registered the function for such arguments, and guarantees that its
        // buffer is valid.
        let code = unsafe {
            match conversion {
                Conversion::None => {
                    copy(&data.buffer().slice(0..len), &Buffer::bytes(file.0, stored.len()));
                    abi::SUCCESS
                }
                Conversion::Int(function) => {
                    let items = items.into_c(())?;
                    Datatype::call_with_handle(self.mpi, datatype, |handle| {
                        context.call(function, user, handle, items, file)
                    })?
                }
                Conversion::Large(function) => {
                    Datatype::call_with_handle(self.mpi, datatype, |handle| {
                        context.call(function, user, handle, items as i64, file)
                    })?
                }
            }
        };
        ensure!(
            code == abi::SUCCESS,
            Conversion,
            "the representation's conversion function returned error {code}"
        );
        Ok(())
    }
}

impl Representation for UserRepresentation {
    fn size_of(&self, primitive: Primitive) -> Result<usize> {
        let (function, CallContext { state, language }, mut extent) =
            (self.extent, self.context, 0);
        // SAFETY: the program registered the function for such arguments.
        let ask = |handle| unsafe {
            match language {
                Language::C => function(handle, &mut extent, state),
                _ => call_fortran!(
                    function,
                    &language.callback_handle(handle),
                    &raw mut extent,
                    &state
                ),
            }
        };
        let code = Datatype::call_with_handle(
            self.mpi,
            Datatype::predefined(self.mpi, primitive).get(),
            ask,
        )?;
        let size = usize::try_from(extent).ok().filter(|_| code == abi::SUCCESS);
        size.ok_or_else(|| {
            error!(
                Conversion,
                "the representation's extent function gave no extent for {}",
                primitive.name()
            )
        })
    }

    fn encode(&self, data: &Data, stored: &mut [u8]) -> Result<()> {
        let len = data.count() * data.datatype().size();
        self.convert(self.write, (data, len), stored, |user, file| file.copy_from(user))
    }

    fn decode(&self, data: &Data, len: usize, stored: &mut [u8]) -> Result<()> {
        self.convert(self.read, (data, len), stored, |user, file| user.copy_from(file))
    }
}

/// Looks up a representation, which is built in or registered.
pub(super) fn find_by_name(mpi: Mpi, name: &str) -> Result<Encoding> {
    let registered = || mpi.files.representations.borrow().get(name).cloned().map(Encoding::Custom);
    convoy_runtime::io::builtin_representation(name).or_else(registered).ok_or_else(|| {
        error!(
            UnsupportedDatarep,
            "there is no data representation {name:?}; use native or external32, or register it"
        )
    })
}

#[mpi]
fn register_datarep(
    mpi: Mpi,
    language: Language,
    datarep: Str,
    read_conversion_fn: Conversion,
    write_conversion_fn: Conversion,
    dtype_file_extent_fn: ExtentFunction,
    extra_state: Memory,
) -> Result<()> {
    with_errors_on_file_null(mpi, || {
        let (name, max_len) = (datarep.get().into_owned(), abi::MAX_DATAREP_STRING as usize - 1);
        ensure!(
            (1..=max_len).contains(&name.len()),
            Arg,
            "the name of a data representation has 1 to {max_len} bytes"
        );
        ensure!(
            find_by_name(mpi, &name).is_err(),
            DupDatarep,
            "there is already a data representation {name:?}"
        );
        let extent = dtype_file_extent_fn.ok_or_else(|| null_pointer("dtype_file_extent_fn"))?;
        let registered = UserRepresentation {
            mpi,
            read: read_conversion_fn,
            write: write_conversion_fn,
            extent,
            context: CallContext {
                state: language.read_pointer_or_integer(extra_state, "extra_state")?,
                language,
            },
        };
        mpi.files.representations.borrow_mut().insert(name, Rc::new(registered));
        Ok(())
    })
}
