//! Reduction operations (MPI 5.0, "Global Reduction Operations"), applied to packed bytes at any
//! alignment.

mod arithmetic;
mod buffers;
mod kernel;
mod location;
mod select;
mod user;

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;

pub use kernel::Kernel;

use crate::Result;
use crate::datatype::{Datatype, Primitive};

/// A predefined operation.
///
/// As for a user-defined function, the left operand is `in` and the right is `inout`. One-sided
/// calls pass the origin's data on the left, so `Replace` yields the left operand and `NoOp` the
/// right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    Sum,
    Min,
    Max,
    Prod,
    Band,
    Bor,
    Bxor,
    Land,
    Lor,
    Lxor,
    Minloc,
    Maxloc,
    Replace,
    NoOp,
}

impl Builtin {
    /// Every operation in the order of the standard ABI's handles: `ALL[op as usize] == op`.
    pub const ALL: &[Self] = {
        use Builtin::*;
        &[Sum, Min, Max, Prod, Band, Bor, Bxor, Land, Lor, Lxor, Minloc, Maxloc, Replace, NoOp]
    };

    /// Returns the name in C.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "MPI_SUM",
            Self::Min => "MPI_MIN",
            Self::Max => "MPI_MAX",
            Self::Prod => "MPI_PROD",
            Self::Band => "MPI_BAND",
            Self::Bor => "MPI_BOR",
            Self::Bxor => "MPI_BXOR",
            Self::Land => "MPI_LAND",
            Self::Lor => "MPI_LOR",
            Self::Lxor => "MPI_LXOR",
            Self::Minloc => "MPI_MINLOC",
            Self::Maxloc => "MPI_MAXLOC",
            Self::Replace => "MPI_REPLACE",
            Self::NoOp => "MPI_NO_OP",
        }
    }

    /// Whether the standard allows the operation in one-sided calls only.
    #[inline]
    pub fn is_one_sided_only(self) -> bool {
        matches!(self, Self::Replace | Self::NoOp)
    }
}

/// A user-defined operation. Its arguments are `in`, `inout`, the count and the datatype, and it
/// sets each element of `inout` to `in` op `inout`.
pub type UserFunction = Box<dyn Fn(*const u8, *mut u8, usize, &Rc<Datatype>)>;

pub struct Op {
    action: Action,
    commutes: bool,
    /// A cache of the kernel for the predefined type that was last used with this operation.
    cached_kernel: Cell<Option<(Primitive, Kernel)>>,
}

enum Action {
    Builtin(Builtin),
    User(UserFunction),
}

impl Op {
    pub fn builtin(builtin: Builtin) -> Rc<Self> {
        Rc::new(Self {
            action: Action::Builtin(builtin),
            commutes: !builtin.is_one_sided_only(),
            cached_kernel: Cell::new(None),
        })
    }

    pub fn user(function: UserFunction, commutes: bool) -> Rc<Self> {
        Rc::new(Self { action: Action::User(function), commutes, cached_kernel: Cell::new(None) })
    }

    #[inline]
    pub fn as_builtin(&self) -> Option<Builtin> {
        match self.action {
            Action::Builtin(builtin) => Some(builtin),
            Action::User(_) => None,
        }
    }

    #[inline]
    pub fn commutes(&self) -> bool {
        self.commutes
    }

    /// Binds the operation to a datatype, or fails if it is not defined on that type. This
    /// allocates nothing.
    #[inline(always)]
    pub fn reducer(self: &Rc<Self>, datatype: &Rc<Datatype>) -> Result<Reducer> {
        let (method, unit) = match self.action {
            Action::Builtin(builtin) => {
                let (kernel, unit) = self.select(builtin, datatype)?;
                (Method::Kernel(kernel), unit)
            }
            Action::User(_) => (Method::User(self.clone(), datatype.clone()), datatype.size()),
        };
        Ok(Reducer {
            method,
            unit: unit.max(1),
            commutes: self.commutes,
            builtin: self.as_builtin(),
            scalar: datatype.sole_primitive(),
        })
    }

    /// Returns what [`Reducer::kernel`] would, without making the reducer.
    #[inline(always)]
    pub fn kernel(&self, datatype: &Datatype) -> Result<Option<Kernel>> {
        let Action::Builtin(builtin) = self.action else { return Ok(None) };
        Ok(Some(self.select(builtin, datatype)?.0))
    }

    /// Returns the kernel, and the bytes of its unit.
    #[inline(always)]
    fn select(&self, builtin: Builtin, datatype: &Datatype) -> Result<(Kernel, usize)> {
        match (self.cached_kernel.get(), datatype.named()) {
            (Some((last, kernel)), Some(named)) if last == named => Ok((kernel, datatype.size())),
            (_, named) => {
                let selected = select::kernel(builtin, datatype)?;
                self.cached_kernel.set(named.map(|named| (named, selected.0)));
                Ok(selected)
            }
        }
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_builtin().map_or("a user-defined operation", Builtin::name))
    }
}

/// An operation bound to a datatype. It keeps alive whatever it needs of both.
#[derive(Clone, Debug)]
pub struct Reducer {
    method: Method,
    unit: usize,
    commutes: bool,
    builtin: Option<Builtin>,
    scalar: Option<Primitive>,
}

#[derive(Clone, Debug)]
enum Method {
    Kernel(Kernel),
    User(Rc<Op>, Rc<Datatype>),
}

impl Reducer {
    /// Returns the reducer of a predefined operation whose kernel has been selected.
    pub(crate) fn of_kernel(op: Builtin, scalar: Primitive, kernel: Kernel) -> Self {
        let (method, unit, commutes) =
            (Method::Kernel(kernel), scalar.size(), !op.is_one_sided_only());
        Self { method, unit, commutes, builtin: Some(op), scalar: Some(scalar) }
    }

    pub fn name(&self) -> &'static str {
        self.builtin.map_or("a user-defined operation", Builtin::name)
    }

    /// Returns the packed size of one operand, at whose multiples a buffer may be split. It is at
    /// least 1.
    #[inline]
    pub fn unit(&self) -> usize {
        self.unit
    }

    #[inline]
    pub fn commutes(&self) -> bool {
        self.commutes
    }

    /// Whether the order of the operands may change how the result is rounded.
    pub fn may_round(&self) -> bool {
        matches!(self.builtin, None | Some(Builtin::Sum | Builtin::Prod))
    }

    /// Returns the kernel, if the operation is predefined.
    #[inline]
    pub fn kernel(&self) -> Option<Kernel> {
        match self.method {
            Method::Kernel(kernel) => Some(kernel),
            Method::User(..) => None,
        }
    }

    /// Works as [`Reducer::combine`] does, on contiguous host memory.
    ///
    /// # Safety
    /// As for a [`Kernel`].
    #[inline]
    pub unsafe fn combine_bytes(
        &self,
        left: *const u8,
        right: *const u8,
        out: *mut u8,
        bytes: usize,
    ) -> Result<()> {
        debug_assert!(bytes.is_multiple_of(self.unit));
        match &self.method {
            // SAFETY: the caller guarantees the contract of a kernel.
            Method::Kernel(kernel) => unsafe { kernel(left, right, out, bytes) },
            Method::User(op, datatype) => {
                if let Action::User(function) = &op.action {
                    // SAFETY: the caller guarantees the contract of a kernel.
                    unsafe { user::combine(function, datatype, left, right, out, bytes)? };
                }
            }
        }
        Ok(())
    }
}
