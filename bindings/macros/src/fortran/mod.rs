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
use self::signature::{Signature, argument_name};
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
    }
    if function.is_open_mpi_extension() {
        let name = format!("mpix_{}", function.name);
        items.extend(symbols(&routine, &name, &shim, quote!(#[cfg(abi = "openmpi")])));
    }
    if let Some(name) = routine.f08_name().map(|name| format!("{prefix}{name}")) {
        if f08_differs || !routine.is_in_mpif() {
            shim = format_ident!("from_f08");
            items.extend(Shim::new(&routine, Module::F08).define(&shim));
        }
        items.extend(symbols(&routine, &name, &shim, quote!()));
        items.extend(routine.binding_label().map(|label| bind_c_symbols(&routine, &label, &name)));
    }
    if items.is_empty() {
        return items;
    }
    let c_symbol = replaceable(&function.public_name());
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
fn replaceable(symbol: &str) -> TokenStream {
    let symbol = Literal::c_string(&CString::new(symbol).expect("a name has no terminator"));
    quote!(fortran::InterposableSymbol::new(#symbol))
}

/// Returns the public and the profiling symbol of a routine, as gfortran spells them.
fn symbol_names(name: &str) -> [Ident; 2] {
    ["", "p"].map(|prefix| format_ident!("{prefix}{}_", name.to_lowercase()))
}

fn symbols(routine: &Routine, name: &str, shim: &Ident, condition: TokenStream) -> TokenStream {
    let Signature { parameters, arguments, output } = Signature::for_routine(routine);
    let entries = [quote!(C_SYMBOL.or::<Entry>(enter)), quote!(enter)];
    let define = |(symbol, entry)| {
        quote! {
            #condition
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn #symbol(#parameters) #output {
                unsafe { #shim(#(#arguments,)* #entry) }
            }
        }
    };
    symbol_names(name).into_iter().zip(entries).map(define).collect()
}

/// Generates the `bind(C)` symbols, which take buffers as C descriptors (`CFI_cdesc_t`). Each
/// converts those to gfortran's descriptors and calls the routine's usual symbol, since that is the
/// one that a profiler written in Fortran replaces.
fn bind_c_symbols(routine: &Routine, label: &str, name: &str) -> TokenStream {
    let Signature { parameters, arguments, .. } = Signature::for_routine(routine);
    let buffers =
        routine.passed_arguments().filter(|argument| matches!(argument.role, Role::Buffer(_)));
    let buffers = buffers.map(|argument| argument_name(&argument.name));
    let conversions = quote! {#(
        let mut descriptor = ::std::mem::MaybeUninit::uninit();
        let #buffers = fortran::from_c_descriptor(#buffers, &mut descriptor);
    )*};
    let [public, profiling] = symbol_names(name);
    let symbol = replaceable(&public.to_string());
    let targets = [
        quote!({
            static SYMBOL: fortran::InterposableSymbol = #symbol;
            SYMBOL.or::<unsafe extern "C-unwind" fn(#parameters)>(#public)
        }),
        quote!(#profiling),
    ];
    let define = |(prefix, target): (&str, TokenStream)| {
        let label = format_ident!("{prefix}{label}");
        quote! {
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn #label(#parameters) {
                unsafe { #conversions let target = #target; target(#(#arguments),*) }
            }
        }
    };
    ["MPI_", "PMPI_"].into_iter().zip(targets).map(define).collect()
}
