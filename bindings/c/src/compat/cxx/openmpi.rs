//! The common part of Open MPI 4's C++ library, which itself needs Open MPI's internals.
//!
//! Nearly all methods are inline in the header, so a program has them, and exports its classes'
//! virtual tables. What it imports is the predefined objects and a few functions. The symbols are
//! mangled as the Itanium C++ ABI says: `_ZN3MPI3INTE` is `MPI::INT`.

use std::ffi::{CStr, c_int};

use crate::abi::{self, Handle};
use crate::args::Memory;
use crate::{entry, loader, state};

/// An object of any class that wraps a handle.
#[repr(C)]
struct Object {
    methods: Memory,
    handle: Handle,
}

/// Stands for the methods of a class whose virtual table the program does not export. It is longer
/// than that of any predefined object.
static HIDDEN_METHODS: [extern "C" fn() -> !; 80] = [call_hidden_method; 80];

extern "C" fn call_hidden_method() -> ! {
    state::abort(
        abi::ERR_UNSUPPORTED_OPERATION,
        "the program calls a virtual method of a predefined C++ object, and does not export its \
         class; link it without hiding the symbols of the namespace MPI",
    )
}

/// Defines the predefined objects, after the symbol of their class's virtual table.
macro_rules! objects {
    ($($table:literal { $($name:ident = $handle:ident),+ $(,)? })+) => {
        $($(
            #[unsafe(no_mangle)]
            static mut $name: Object =
                Object { methods: Memory((&raw const HIDDEN_METHODS).cast_mut().cast()), handle: abi::$handle };
        )+)+

        const CLASSES: &[(&CStr, &[*mut Object])] = &[$(($table, &[$(&raw mut $name),+])),+];
    };
}

objects! {
    c"_ZTVN3MPI9IntracommE" {
        _ZN3MPI10COMM_WORLDE = COMM_WORLD, _ZN3MPI9COMM_SELFE = COMM_SELF,
    }
    c"_ZTVN3MPI9Comm_NullE" { _ZN3MPI9COMM_NULLE = COMM_NULL }
    c"_ZTVN3MPI8DatatypeE" {
        _ZN3MPI13DATATYPE_NULLE = DATATYPE_NULL, _ZN3MPI4CHARE = CHAR, _ZN3MPI5SHORTE = SHORT,
        _ZN3MPI3INTE = INT, _ZN3MPI4LONGE = LONG, _ZN3MPI9LONG_LONGE = LONG_LONG,
        _ZN3MPI13LONG_LONG_INTE = LONG_LONG, _ZN3MPI11SIGNED_CHARE = SIGNED_CHAR,
        _ZN3MPI13UNSIGNED_CHARE = UNSIGNED_CHAR, _ZN3MPI14UNSIGNED_SHORTE = UNSIGNED_SHORT,
        _ZN3MPI8UNSIGNEDE = UNSIGNED, _ZN3MPI13UNSIGNED_LONGE = UNSIGNED_LONG,
        _ZN3MPI18UNSIGNED_LONG_LONGE = UNSIGNED_LONG_LONG, _ZN3MPI5FLOATE = FLOAT,
        _ZN3MPI6DOUBLEE = DOUBLE, _ZN3MPI11LONG_DOUBLEE = LONG_DOUBLE, _ZN3MPI4BYTEE = BYTE,
        _ZN3MPI6PACKEDE = PACKED, _ZN3MPI5WCHARE = WCHAR, _ZN3MPI4BOOLE = CXX_BOOL,
        _ZN3MPI7COMPLEXE = CXX_FLOAT_COMPLEX, _ZN3MPI14DOUBLE_COMPLEXE = CXX_DOUBLE_COMPLEX,
        _ZN3MPI19LONG_DOUBLE_COMPLEXE = CXX_LONG_DOUBLE_COMPLEX, _ZN3MPI9FLOAT_INTE = FLOAT_INT,
        _ZN3MPI10DOUBLE_INTE = DOUBLE_INT, _ZN3MPI8LONG_INTE = LONG_INT, _ZN3MPI6TWOINTE = TWO_INT,
        _ZN3MPI9SHORT_INTE = SHORT_INT, _ZN3MPI15LONG_DOUBLE_INTE = LONG_DOUBLE_INT,
        _ZN3MPI7INTEGERE = INTEGER, _ZN3MPI4REALE = REAL,
        _ZN3MPI16DOUBLE_PRECISIONE = DOUBLE_PRECISION, _ZN3MPI9F_COMPLEXE = COMPLEX,
        _ZN3MPI16F_DOUBLE_COMPLEXE = DOUBLE_COMPLEX, _ZN3MPI7LOGICALE = LOGICAL,
        _ZN3MPI9CHARACTERE = CHARACTER, _ZN3MPI7TWOREALE = TWO_REAL,
        _ZN3MPI19TWODOUBLE_PRECISIONE = TWO_DOUBLE_PRECISION, _ZN3MPI10TWOINTEGERE = TWO_INTEGER,
        _ZN3MPI8INTEGER1E = INTEGER1, _ZN3MPI8INTEGER2E = INTEGER2, _ZN3MPI8INTEGER4E = INTEGER4,
        _ZN3MPI5REAL2E = REAL2, _ZN3MPI5REAL4E = REAL4, _ZN3MPI5REAL8E = REAL8,
    }
    c"_ZTVN3MPI2OpE" {
        _ZN3MPI7OP_NULLE = OP_NULL, _ZN3MPI3MAXE = MAX, _ZN3MPI3MINE = MIN, _ZN3MPI3SUME = SUM,
        _ZN3MPI4PRODE = PROD, _ZN3MPI6MAXLOCE = MAXLOC, _ZN3MPI6MINLOCE = MINLOC,
        _ZN3MPI4BANDE = BAND, _ZN3MPI3BORE = BOR, _ZN3MPI4BXORE = BXOR, _ZN3MPI4LANDE = LAND,
        _ZN3MPI3LORE = LOR, _ZN3MPI4LXORE = LXOR, _ZN3MPI7REPLACEE = REPLACE,
    }
    c"_ZTVN3MPI10ErrhandlerE" {
        _ZN3MPI15ERRHANDLER_NULLE = ERRHANDLER_NULL, _ZN3MPI16ERRORS_ARE_FATALE = ERRORS_ARE_FATAL,
        _ZN3MPI13ERRORS_RETURNE = ERRORS_RETURN,
    }
    c"_ZTVN3MPI5GroupE" {
        _ZN3MPI10GROUP_NULLE = GROUP_NULL, _ZN3MPI11GROUP_EMPTYE = GROUP_EMPTY,
    }
    c"_ZTVN3MPI7RequestE" { _ZN3MPI12REQUEST_NULLE = REQUEST_NULL }
    c"_ZTVN3MPI4InfoE" { _ZN3MPI9INFO_NULLE = INFO_NULL }
    c"_ZTVN3MPI3WinE" { _ZN3MPI8WIN_NULLE = WIN_NULL }
    c"_ZTVN3MPI4FileE" { _ZN3MPI9FILE_NULLE = FILE_NULL }
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = give_objects_their_methods;

extern "C" fn give_objects_their_methods() {
    // A program that has any of the tables has the first, so other programs pay for one search.
    if loader::symbol(CLASSES[0].0).is_none() {
        return;
    }
    for &(table, objects) in CLASSES {
        let Some(table) = loader::symbol(table) else { continue };
        for &object in objects {
            // SAFETY: the methods follow the table's offset and type, and nothing that uses this
            // library runs before its constructors.
            unsafe { (*object).methods = Memory(table.cast::<usize>().add(2).as_ptr().cast()) };
        }
    }
}

#[unsafe(no_mangle)]
static _ZN3MPI6BOTTOME: usize = abi::BOTTOM;
#[unsafe(no_mangle)]
static _ZN3MPI8IN_PLACEE: usize = abi::IN_PLACE;
#[unsafe(no_mangle)]
static _ZN3MPI9ARGV_NULLE: usize = 0;
#[unsafe(no_mangle)]
static _ZN3MPI10ARGVS_NULLE: usize = 0;

/// `MPI::Init` calls this to prepare `MPI::ERRORS_THROW_EXCEPTIONS`, which Convoy does not have.
#[unsafe(export_name = "_ZN3MPI20InitializeInterceptsEv")]
extern "C" fn initialize_intercepts() {}

/// `MPI::Comm::Comm()`. The class is abstract, so a derived one's constructor sets the methods.
#[unsafe(export_name = "_ZN3MPI4CommC2Ev")]
unsafe extern "C" fn construct_null_comm(this: *mut Object) {
    // SAFETY: C++ passes the memory of the object.
    unsafe { (*this).handle = abi::COMM_NULL }
}

/// `MPI::Comm::Comm(const MPI::Comm_Null &)`.
#[unsafe(export_name = "_ZN3MPI4CommC2ERKNS_9Comm_NullE")]
unsafe extern "C" fn construct_comm(this: *mut Object, other: &Object) {
    // SAFETY: C++ passes the memory of the object.
    unsafe { (*this).handle = other.handle }
}

/// Defines methods that free an object's handle with a C function.
macro_rules! freeing_methods {
    ($($method:ident = $function:ident),+ $(,)?) => {$(
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $method(this: &mut Object) {
            unsafe extern "C-unwind" {
                fn $function(handle: *mut Handle) -> c_int;
            }
            // SAFETY: the function takes a pointer to a handle, and checks the handle.
            unsafe { $function(&raw mut this.handle) };
        }
    )+};
}
freeing_methods! {
    _ZN3MPI8Datatype4FreeEv = MPI_Type_free,
    _ZN3MPI3Win4FreeEv = MPI_Win_free,
    _ZN3MPI4File5CloseEv = MPI_File_close,
}

type UserFunction = unsafe extern "C-unwind" fn(Memory, Memory, c_int, &Object);

/// `MPI::Op::Init` gives `MPI_Op_create` a placeholder, and then gives this the program's function.
#[unsafe(no_mangle)]
extern "C-unwind" fn ompi_op_set_cxx_callback(op: Handle, function: UserFunction) {
    // SAFETY: the objects are written only by this library's constructor.
    let methods = unsafe { _ZN3MPI13DATATYPE_NULLE.methods };
    entry::running(
        &"ompi_op_set_cxx_callback",
        |_| None,
        |mpi| {
            mpi.ops.redefine(mpi, op, move |operands| {
                let datatype = Object { methods, handle: operands.datatype };
                for (input, inout, count) in operands.chunks() {
                    // SAFETY: the program gave this function for such arguments.
                    unsafe { function(input, inout, count, &datatype) }
                }
            })
        },
    );
}
