//! The attribute `#[shmem]`, which makes the C entry points of an OpenSHMEM routine.
//!
//! This crate is internal: its API may change in any release.

use convoy_shmem_signatures::{Attribute, Symbol, parameters};
use proc_macro::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{ItemFn, ReturnType, Signature, parse_macro_input};

/// Exports a function under each name that the patterns stand for, and under the same names with a
/// `p` in front, for profilers.
///
/// | Argument | Meaning |
/// |---|---|
/// | `"shmem_{rma}_put"` | A name for each type of the set `rma`, with that type as `T` |
/// | `"shmem_[ctx_]quiet"` | Two names. The one without `ctx_` passes the default context as `ctx` |
/// | `open_mpi = "shmemx_{int32}_p"` | Names that Open MPI's binaries use, and no header declares |
/// | `op = Op::Sum` | The value of a parameter that C does not pass |
///
/// A parameter called `call` gets the name by which the program has called the routine.
#[proc_macro_attribute]
pub fn shmem(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let attribute = parse_macro_input!(arguments as Attribute);
    let mut function = parse_macro_input!(item as ItemFn);
    // The entry points are only jumps, so all the types with one representation share their code.
    if !function.attrs.iter().any(|it| it.path().is_ident("inline")) {
        function.attrs.push(syn::parse_quote!(#[inline(never)]));
    }
    let entries = attribute.symbols.iter().map(|it| entry_points(&function.sig, &attribute, it));
    quote!(#function #(#entries)*).into()
}

fn entry_points(function: &Signature, attribute: &Attribute, symbol: &Symbol) -> impl ToTokens {
    let (name, callee, output) = (&symbol.name, &function.ident, &function.output);
    let names = [name.clone(), format!("p{name}")];
    let entries = [format_ident!("entry"), format_ident!("profiling_entry")];
    let element = symbol.element.as_ref();
    if element.is_some_and(|it| it.name == "longdouble") && takes_element_by_value(function) {
        let in_c = format_ident!("convoy_{name}");
        return quote!(const _: () = {
            unsafe extern "C" { fn #in_c(); }
            #(crate::number::export_c_function!(#in_c, #entries, #names);)*
        };);
    }

    let passed = parameters(function).filter(|(name, _)| attribute.is_passed(name, symbol));
    let inputs = Vec::from_iter(passed.map(|(name, kind)| quote!(#name: #kind)));
    let values = Vec::from_iter(parameters(function).map(|(parameter, _)| {
        match attribute.fixed.iter().find(|(fixed, _)| fixed == parameter) {
            Some((_, value)) => quote!(#value),
            None if parameter == "call" => quote!(crate::call::Call(&#name)),
            None if attribute.is_passed(parameter, symbol) => quote!(#parameter),
            None => quote!(crate::context::Ctx::DEFAULT),
        }
    }));
    let element = element.map(|it| syn::parse_str::<syn::Type>(it.in_rust).expect("it is a type"));
    let (alias, generics) = element.map(|it| (quote!(type T = #it;), quote!(::<T>))).unzip();
    let definition = quote!((#(#inputs),*) #output { #callee #generics (#(#values),*) });
    quote!(const _: () = {
        #alias
        #(#[unsafe(export_name = #names)] extern "C" fn #entries #definition)*
    };)
}

fn takes_element_by_value(function: &Signature) -> bool {
    let is_element = |kind: &syn::Type| kind.to_token_stream().to_string() == "T";
    matches!(&function.output, ReturnType::Type(_, kind) if is_element(kind))
        || parameters(function).any(|(_, kind)| is_element(kind))
}
