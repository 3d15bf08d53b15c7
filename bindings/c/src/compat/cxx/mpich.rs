//! The functions through which MPICH's C++ library makes reduction operations. The classes are in
//! that library, which otherwise calls only the standard's functions.

use std::ffi::c_int;

use convoy_core::bail;

use crate::abi::Handle;
use crate::args::{Memory, null_pointer};
use crate::entry;
use crate::objects::{Op, Operands, UserFunction};

/// Wraps the datatype in its class, and calls the program's function, which is the last argument.
type Proxy = unsafe extern "C-unwind" fn(Memory, Memory, c_int, Handle, *const ());

/// Before MPICH 5, `MPI::Op::Init` gives its function to `MPI_Op_create` and then calls this.
#[unsafe(no_mangle)]
extern "C-unwind" fn MPII_Op_set_cxx(op: Handle, proxy: Proxy) {
    entry::running(
        &"MPII_Op_set_cxx",
        |_| None,
        |mpi| {
            let Some(UserFunction::Int(function)) = mpi.ops.function(op) else {
                bail!(Op, "MPI_Op_create did not make the operation");
            };
            mpi.ops.redefine(mpi, op, move |operands| {
                for (input, inout, count) in operands.chunks() {
                    // SAFETY: the C++ library gave the proxy for such arguments.
                    unsafe { proxy(input, inout, count, operands.datatype, function as *const ()) }
                }
            })
        },
    );
}

type FunctionWithState = unsafe extern "C-unwind" fn(Memory, Memory, i64, Handle, Memory);
type Destructor = unsafe extern "C" fn(Memory);

/// The state of an operation's function, which is destroyed with the operation.
struct ExtraState {
    address: Memory,
    destructor: Option<Destructor>,
}

impl ExtraState {
    fn call(&self, function: FunctionWithState, operands: Operands) {
        let Operands { input, inout, count, datatype, .. } = operands;
        // SAFETY: the program gave this function for such arguments.
        unsafe { function(input, inout, count as i64, datatype, self.address) }
    }
}

impl Drop for ExtraState {
    fn drop(&mut self) {
        if let Some(destructor) = self.destructor {
            // SAFETY: the program gave this function for this state, which is not used again.
            unsafe { destructor(self.address) }
        }
    }
}

/// In MPICH 5, `MPI::Op::Init` calls this.
#[unsafe(no_mangle)]
extern "C-unwind" fn MPIX_Op_create_x(
    function: Option<FunctionWithState>,
    destructor: Option<Destructor>,
    commute: c_int,
    extra_state: Memory,
    op: Option<&mut Handle>,
) -> c_int {
    entry::running(
        &"MPIX_Op_create_x",
        |_| None,
        |mpi| {
            let function = function.ok_or_else(|| null_pointer("user_fn_x"))?;
            let op = op.ok_or_else(|| null_pointer("op"))?;
            let state = ExtraState { address: extra_state, destructor };
            let made = Op::user(mpi, commute != 0, move |operands| state.call(function, operands));
            *op = mpi.ops.insert(made, None)?;
            Ok(())
        },
    )
}
