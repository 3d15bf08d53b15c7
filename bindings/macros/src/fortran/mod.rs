//! The Fortran entry points of a function.
//!
//! A public one goes on through the C symbol of the same name, which a profiler may have replaced. A
//! profiling one goes straight to `enter`, so a tool that wraps both languages sees each call once.

mod shim;

use std::ffi::CString;

use convoy_signatures::Function;
use convoy_signatures::fortran::{Argument, Role, Routine};
use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote};
use shim::Shim;

/// `c_signature` is that of the C entry points.
pub fn entry_points(function: &Function, c_signature: TokenStream) -> TokenStream {
    let Some(routine) = Routine::of(function) else { return quote!() };
    let is_detached = |argument: &Argument| argument.role == Role::Detached;
    let f08_differs = routine.has_buffer() || routine.passed().any(is_detached);
    let (mut items, mut shim) = (quote!(), format_ident!("from_mpif"));
    if routine.is_in_mpif() {
        items.extend(Shim::new(&routine, false).define(&shim));
        for name in routine.mpif_names() {
            items.extend(symbols(&routine, &format!("mpi_{name}"), &shim, quote!()));
        }
    }
    if function.was_extension() {
        let name = format!("mpix_{}", function.name);
        items.extend(symbols(&routine, &name, &shim, quote!(#[cfg(abi = "openmpi")])));
    }
    if let Some(name) = routine.f08_name().map(|name| format!("mpi_{name}")) {
        if f08_differs || !routine.is_in_mpif() {
            shim = format_ident!("from_f08");
            items.extend(Shim::new(&routine, true).define(&shim));
        }
        items.extend(symbols(&routine, &name, &shim, quote!()));
        items.extend(routine.binding_label().map(|label| labels(&routine, &label, &name)));
    }
    if items.is_empty() {
        return items;
    }
    let c_symbol = replaceable(&format!("MPI_{}", function.name));
    quote! {
        #[cfg(feature = "fortran")]
        const _: () = {
            use crate::fortran;
            type Entry = unsafe extern "C-unwind" fn #c_signature;
            static C_SYMBOL: fortran::Replaceable = #c_symbol;
            #items
        };
    }
}

fn replaceable(symbol: &str) -> TokenStream {
    let symbol = Literal::c_string(&CString::new(symbol).expect("a name has no terminator"));
    quote!(fortran::Replaceable::new(#symbol))
}

/// The public and the profiling name, as gfortran spells them.
fn spellings(name: &str) -> [Ident; 2] {
    ["", "p"].map(|prefix| format_ident!("{prefix}{}_", name.to_lowercase()))
}

fn symbols(routine: &Routine, name: &str, shim: &Ident, condition: TokenStream) -> TokenStream {
    let Signature { parameters, arguments, output } = Signature::of(routine);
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
    spellings(name).into_iter().zip(entries).map(define).collect()
}

/// The symbols that take C's descriptors. They go on with gfortran's to the routine's usual symbols,
/// since those are what a profiler in Fortran replaces.
fn labels(routine: &Routine, label: &str, name: &str) -> TokenStream {
    let Signature { parameters, arguments, .. } = Signature::of(routine);
    let buffers = routine.passed().filter(|argument| matches!(argument.role, Role::Buffer(_)));
    let buffers = buffers.map(|argument| given(&argument.name));
    let conversions = quote! {#(
        let mut descriptor = ::std::mem::MaybeUninit::uninit();
        let #buffers = fortran::from_c_descriptor(#buffers, &mut descriptor);
    )*};
    let [public, profiling] = spellings(name);
    let symbol = replaceable(&public.to_string());
    let targets = [
        quote!({
            static SYMBOL: fortran::Replaceable = #symbol;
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

/// What gfortran passes to a routine.
struct Signature {
    /// Each ends in a comma.
    parameters: TokenStream,
    arguments: Vec<Ident>,
    output: Option<TokenStream>,
}

impl Signature {
    fn of(routine: &Routine) -> Self {
        let mut references: Vec<_> = routine.passed().map(|it| given(&it.name)).collect();
        references.extend(routine.has_ierror().then(|| given("ierror")));
        let lengths: Vec<_> = routine.passed().filter(|it| it.has_length()).map(length).collect();
        let output = routine.function.value.as_ref().map(|value| match value.plain.as_str() {
            "double @" => quote!(-> f64),
            _ => quote!(-> i64),
        });
        let parameters = quote!(#(#references: fortran::Ref,)* #(#lengths: usize,)*);
        Self { parameters, arguments: [references, lengths].concat(), output }
    }
}

fn given(name: &str) -> Ident {
    format_ident!("f_{name}")
}

fn length(argument: &Argument) -> Ident {
    format_ident!("length_of_{}", argument.name)
}
