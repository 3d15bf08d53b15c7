//! Generates the Fortran entry points of a function.
//!
//! An `mpi_` symbol calls the C symbol of the same name, which a profiler may have replaced. A
//! `pmpi_` symbol calls `enter` directly, so that a tool which wraps both languages sees each call
//! once.
//!
//! `enter` is the private function behind the C entry points. A shim converts the Fortran arguments
//! and calls one of the two.

mod shim;
mod signature;

use std::ffi::CString;

use self::shim::Shim;
use self::signature::{Signature, argument_name, length};
use convoy_signatures::Function;
use convoy_signatures::fortran::{Argument, Module, Role, Routine};
use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote};

/// Generates the symbols for `mpif.h`, `use mpi` and `use mpi_f08`. `c_signature` is the signature
/// of the C entry points.
pub fn entry_points(function: &Function, c_signature: TokenStream) -> TokenStream {
    let Some(routine) = Routine::from_function(function) else { return quote!() };
    let is_detached = |argument: &Argument| argument.role == Role::DetachedAddress;
    let f08_differs = routine.has_buffer() || routine.passed_arguments().any(is_detached);
    let (mut items, mut shim) = (quote!(), format_ident!("from_mpif"));
    let [prefix, _] = function.prefixes();
    if routine.is_in_mpif() {
        items.extend(Shim::new(&routine, Module::Mpi).define(&shim));
        for name in routine.mpif_names() {
            items.extend(symbols(&routine, &format!("{prefix}{name}"), &shim, quote!()));
        }
        for name in open_mpi_names(&routine) {
            items.extend(symbols(&routine, &name, &shim, quote!(#[cfg(abi = "openmpi")])));
        }
    }
    if let Some(name) = routine.f08_name().map(|name| format!("{prefix}{name}")) {
        if f08_differs || !routine.is_in_mpif() {
            shim = format_ident!("from_f08");
            items.extend(Shim::new(&routine, Module::F08).define(&shim));
        }
        items.extend(symbols(&routine, &name, &shim, quote!()));
        items.extend(mpich_symbols(&routine, &name, &shim));
        items.extend(routine.binding_label().map(|label| bind_c_symbols(&routine, &label, &name)));
    }
    if items.is_empty() {
        return items;
    }
    let c_symbol = interposable(&function.public_name());
    quote! {
        #[cfg(feature = "fortran")]
        const _: () = {
            use crate::fortran;
            type Entry = unsafe extern "C-unwind" fn #c_signature;
            static C_SYMBOL: fortran::InterposableSymbol = #c_symbol;
            #items
        };
    }
}

/// Generates the lookup of a symbol that a profiler may have replaced.
fn interposable(symbol: &str) -> TokenStream {
    let symbol = Literal::c_string(&CString::new(symbol).expect("a name has no terminator"));
    quote!(fortran::InterposableSymbol::new(#symbol))
}

/// Returns the symbol of a routine that is not `bind(C)`, as compilers spell it on Linux.
fn symbol_name(name: &str) -> Ident {
    format_ident!("{}_", name.to_lowercase())
}

/// Generates one symbol. Its name says whether it is a profiling one.
fn symbol(routine: &Routine, name: &str, shim: &Ident, condition: &TokenStream) -> TokenStream {
    let Signature { parameters, arguments, output } = Signature::for_routine(routine);
    let entry =
        if name.starts_with('P') { quote!(enter) } else { quote!(C_SYMBOL.or::<Entry>(enter)) };
    let symbol = symbol_name(name);
    quote! {
        #condition
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn #symbol(#parameters) #output {
            unsafe { #shim(#(#arguments,)* #entry) }
        }
    }
}

/// Generates the public and the profiling symbol of a routine.
fn symbols(routine: &Routine, name: &str, shim: &Ident, condition: TokenStream) -> TokenStream {
    let define = |prefix| symbol(routine, &format!("{prefix}{name}"), shim, &condition);
    ["", "P"].into_iter().map(define).collect()
}

/// Returns the further names that Open MPI has for a routine of `mpif.h`. Its `mpi_f08` passes a
/// buffer as a plain address, so those routines are among them.
fn open_mpi_names(routine: &Routine) -> Vec<String> {
    let Function { name, .. } = routine.function;
    let mut names = Vec::new();
    if routine.has_buffer() && routine.f08_name().is_some() {
        names.push(format!("{}_f08", routine.function.public_name()));
    }
    if routine.function.is_open_mpi_extension() {
        names.extend([format!("MPIX_{name}"), format!("MPIX_{name}_f08")]);
    }
    names
}

/// Generates the further symbols that MPICH has for the routine `name` of `mpi_f08`. Its profiling
/// names begin with `PMPIR_`, and version 4.0 ends a large-count routine's name with `_large`.
fn mpich_symbols(routine: &Routine, name: &str, shim: &Ident) -> TokenStream {
    let profiling = |name: &str| format!("P{}", name.replacen('_', "R_", 1));
    let mut names = vec![profiling(name)];
    if name.contains("_c_f08") {
        let large = name.replace("_c_f08", "_f08") + "_large";
        names.extend([profiling(&large), large]);
    }
    names.iter().map(|name| symbol(routine, name, shim, &quote!(#[cfg(abi = "mpich")]))).collect()
}

/// Generates the `bind(C)` symbols, which take the standard's descriptors (`CFI_cdesc_t`). Each
/// passes the call on to the routine's usual symbol, `name`, since that is the one that a profiler
/// written in Fortran replaces.
fn bind_c_symbols(routine: &Routine, label: &str, name: &str) -> TokenStream {
    let usual = Signature::for_routine(routine);
    let Signature { parameters, arguments, .. } = Signature::for_bind_c(routine);
    let (usual_parameters, usual_arguments) = (&usual.parameters, &usual.arguments);
    let public_name = routine.function.public_name();
    let convert = |argument: &Argument| {
        let (given, length) = (argument_name(&argument.name), length(argument));
        match argument.role {
            Role::Buffer(_) => quote! {
                let mut storage = ::std::mem::MaybeUninit::uninit();
                let Some(#given) = fortran::from_c_descriptor(#given, &mut storage) else {
                    return fortran::refuse_descriptor(#public_name, f_ierror);
                };
            },
            Role::Text => quote!(let (#given, #length) = fortran::text_of_c_descriptor(#given);),
            _ => quote!(),
        }
    };
    let conversions = routine.passed_arguments().map(convert);
    let [public, profiling] = ["", "P"].map(|prefix| symbol_name(&format!("{prefix}{name}")));
    let [public_label, profiling_label] =
        ["MPI_", "PMPI_"].map(|prefix| format_ident!("{prefix}{label}"));
    let symbol = interposable(&public.to_string());
    quote! {
        type Usual = unsafe extern "C-unwind" fn(#usual_parameters);
        #[inline(never)]
        unsafe extern "C-unwind" fn from_bind_c(#parameters usual: Usual) {
            unsafe { #(#conversions)* usual(#(#usual_arguments),*) }
        }
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn #public_label(#parameters) {
            static SYMBOL: fortran::InterposableSymbol = #symbol;
            unsafe { from_bind_c(#(#arguments,)* SYMBOL.or::<Usual>(#public)) }
        }
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn #profiling_label(#parameters) {
            unsafe { from_bind_c(#(#arguments,)* #profiling) }
        }
    }
}
