//! Handles of reduction operations.

use std::cell::RefCell;
use std::ffi::c_int;
use std::rc::Rc;

use convoy_core::op::{self, Builtin, Reducer};
use convoy_core::{Result, bail, datatype};

use super::table::Table;
use super::{Datatype, Kind, Object};
use crate::abi::{self, Handle};
use crate::args::{Memory, Name, Widening, null_pointer};
use crate::language::Language;
use crate::state::Mpi;

pub struct Op(pub Rc<op::Op>);

pub struct Ops {
    predefined: [Rc<op::Op>; Builtin::ALL.len()],
    table: RefCell<Table<Entry>>,
}

struct Entry {
    op: Rc<op::Op>,
    /// What `MPI_Op_create` was given. MPICH's C++ bindings say later how it is to be called.
    #[cfg_attr(not(abi = "mpich"), allow(dead_code))]
    function: Option<UserFunction>,
}

impl Ops {
    pub fn new() -> Self {
        let predefined = std::array::from_fn(|index| op::Op::builtin(Builtin::ALL[index]));
        Self { predefined, table: RefCell::new(Table::new(Kind::Op)) }
    }

    pub fn insert(&self, op: Op, function: Option<UserFunction>) -> Result<Handle> {
        self.table.borrow_mut().insert(Entry { op: op.0, function })
    }

    #[cfg(abi = "mpich")]
    pub fn function(&self, handle: Handle) -> Option<UserFunction> {
        self.table.borrow_mut().get(handle)?.function
    }

    /// Replaces the function of an operation that the program has made.
    #[cfg(not(abi = "standard"))]
    pub fn redefine(
        &self,
        mpi: Mpi,
        handle: Handle,
        function: impl Fn(Operands) + Sync + 'static,
    ) -> Result<()> {
        let mut table = self.table.borrow_mut();
        let entry = table.get(handle).ok_or_else(|| Kind::Op.invalid_handle_error(handle))?;
        entry.op = Op::user(mpi, entry.op.commutes(), function).0;
        Ok(())
    }

    /// Frees a handle. Pending reductions keep the function.
    pub fn free(&self, mpi: Mpi, handle: Handle) -> Result<()> {
        if let Some(builtin) = Op::resolve(mpi, handle)?.0.as_builtin() {
            bail!(Op, "{} is predefined, and cannot be freed", builtin.name());
        }
        self.table.borrow_mut().remove(handle);
        Ok(())
    }
}

impl Op {
    pub fn predefined(mpi: Mpi, builtin: Builtin) -> Self {
        Self(mpi.ops.predefined[builtin as usize].clone())
    }

    pub fn user(mpi: Mpi, commutes: bool, function: impl Fn(Operands) + Sync + 'static) -> Self {
        let call = move |input: *const u8, inout, count, datatype: &Rc<datatype::Datatype>| {
            let (input, inout, extent) =
                (Memory(input.cast_mut()), Memory(inout), datatype.extent());
            let call = |datatype| function(Operands { input, inout, count, datatype, extent });
            Datatype::call_with_handle(mpi, datatype, call)
                .expect("a handle is left for a user's operation");
        };
        Self(op::Op::user(Box::new(call), commutes))
    }

    /// Binds the operation to a datatype, for a collective or `MPI_Reduce_local`.
    #[inline(always)]
    pub fn reducer(&self, datatype: &Datatype) -> Result<Reducer> {
        if let Some(builtin) = self.0.as_builtin().filter(|builtin| builtin.is_one_sided_only()) {
            bail!(Op, "{} is only for one-sided communication", builtin.name());
        }
        self.0.reducer(datatype.get())
    }
}

impl Object for Op {
    const KIND: Kind = Kind::Op;

    #[inline]
    fn find(mpi: Mpi, handle: Handle) -> Option<Self> {
        let Ops { predefined, table } = &mpi.ops;
        let predefined = predefined.get(abi::op_index(handle)).cloned();
        predefined.or_else(|| Some(table.borrow_mut().get(handle)?.op.clone())).map(Self)
    }
}

/// What a user's operation is given to combine.
#[derive(Clone, Copy)]
pub struct Operands {
    pub input: Memory,
    pub inout: Memory,
    pub count: usize,
    pub datatype: Handle,
    extent: isize,
}

impl Operands {
    /// Splits the operands into parts whose counts fit in an `int`.
    pub fn chunks(self) -> impl Iterator<Item = (Memory, Memory, c_int)> {
        const MAX_CHUNK: usize = c_int::MAX as usize;
        (0..self.count).step_by(MAX_CHUNK).map(move |first| {
            let skip = |all: Memory| Memory(all.0.wrapping_offset(first as isize * self.extent));
            (skip(self.input), skip(self.inout), (self.count - first).min(MAX_CHUNK) as c_int)
        })
    }
}

type Callback<Count> = unsafe extern "C-unwind" fn(*const u8, *mut u8, *mut Count, *mut usize);

/// The function of `MPI_Op_create`, whose count is an `int`, or of `MPI_Op_create_c`.
#[derive(Clone, Copy)]
pub enum UserFunction {
    Int(Callback<c_int>),
    Large(Callback<i64>),
}

impl UserFunction {
    pub fn call(self, language: Language, operands: Operands) {
        let Operands { input, inout, count, datatype, .. } = operands;
        let datatype = language.callback_handle(datatype);
        match self {
            // SAFETY: the program gave this function for such arguments.
            Self::Large(function) => unsafe {
                function(input.0, inout.0, &mut (count as i64), &mut { datatype })
            },
            Self::Int(function) => {
                for (input, inout, mut count) in operands.chunks() {
                    // SAFETY: as above, and these elements are among those given.
                    unsafe { function(input.0, inout.0, &mut count, &mut { datatype }) }
                }
            }
        }
    }
}

impl Widening for UserFunction {
    type Int = Option<Callback<c_int>>;
    type Large = Option<Callback<i64>>;

    unsafe fn from_int(raw: Option<Callback<c_int>>, name: Name) -> Result<Self> {
        raw.map(Self::Int).ok_or_else(|| null_pointer(name))
    }

    unsafe fn from_large(raw: Option<Callback<i64>>, name: Name) -> Result<Self> {
        raw.map(UserFunction::Large).ok_or_else(|| null_pointer(name))
    }
}
