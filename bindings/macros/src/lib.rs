//! `#[mpi]`, which makes the C entry points of a typed Rust function.
//!
//! The function's parameter types convert and check its arguments. The attribute adds the `MPI_`
//! and `PMPI_` symbols, the large-count `_c` variants where a type has a large form, and Fortran's
//! symbols. Each calls through the bindings' `entry` module, which takes the lock, catches panics
//! and runs the error handler. `convoy_signatures::Style` lists the attribute's arguments.
//!
//! This crate is internal: its API may change in any release.

mod fortran;

use convoy_signatures::{Function, Parameter, Style};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use syn::punctuated::Punctuated;
use syn::{ItemFn, ReturnType, parse_macro_input};

#[proc_macro_attribute]
pub fn mpi(
    words: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let words = parse_macro_input!(words with Punctuated::parse_terminated);
    let item = parse_macro_input!(item as ItemFn);
    let expand = |style| {
        let functions = convoy_signatures::functions(&item, style)?;
        let entry_points = functions.iter().map(|function| entry_points(&item, style, function));
        Ok(quote! {
            #[allow(clippy::too_many_arguments)]
            #item
            #(#entry_points)*
        })
    };
    Style::parse(&words).and_then(expand).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Generates the exported symbols of one C function, and the private `enter` that they all call.
fn entry_points(item: &ItemFn, style: Style, function: &Function) -> TokenStream {
    let passed: Vec<_> =
        function.parameters.iter().filter(|parameter| parameter.c.is_some()).collect();
    let names: Vec<_> = passed.iter().map(|parameter| local_name(parameter)).collect();
    let types: Vec<_> = passed.iter().map(|parameter| raw_type(parameter, function)).collect();
    let (output, body) = match (&function.return_type, &item.sig.output) {
        (Some(_), ReturnType::Type(_, output)) => {
            let body = &item.sig.ident;
            (quote!(#output), quote!(#body(#(#names),*)))
        }
        _ => (quote!(::std::ffi::c_int), guarded_body(item, style, function)),
    };
    let signature = quote!((#(#names: #types),*) -> #output);
    let symbol = |prefix: &str, condition: TokenStream| {
        let name = format_ident!("{prefix}{}", function.name);
        quote! {
            #condition
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn #name #signature { unsafe { enter(#(#names),*) } }
        }
    };
    // Neither symbol calls the other, so a tool that replaces one sees only the program's calls.
    let mut symbols = Vec::from(function.prefixes().map(|prefix| symbol(prefix, quote!())));
    if function.is_open_mpi_extension() {
        symbols.extend(["MPIX_", "PMPIX_"].map(|it| symbol(it, quote!(#[cfg(abi = "openmpi")]))));
    }
    let language = function.language_marker_parameter().map(local_name).map(
        |marker| quote!(let arg_language = unsafe { crate::language::Language::of(&#marker) };),
    );
    let fortran = fortran::entry_points(function, quote!((#(#types),*) -> #output));
    // The symbols jump to `enter` and leave no frame, so its own name must tell a stack's reader
    // which function it is.
    let enter = format_ident!("enter_{}", function.public_name());
    quote! {
        #[allow(non_snake_case, clippy::too_many_arguments, clippy::undocumented_unsafe_blocks)]
        const _: () = {
            #[inline(never)]
            unsafe extern "C-unwind" fn #enter #signature { #language #body }
            use #enter as enter;
            #(#symbols)*
            #fortran
        };
    }
}

/// Generates the body of `enter`: it converts the arguments and calls the Rust function, inside the
/// `entry` wrapper for its style.
fn guarded_body(item: &ItemFn, style: Style, function: &Function) -> TokenStream {
    let conversions =
        function.parameters.iter().map(|parameter| conversion(parameter, style, function));
    let (body, name) = (&item.sig.ident, function.public_name());
    let locals: Vec<_> = function.parameters.iter().map(local_name).collect();
    let (own, added) = locals.split_at(item.sig.inputs.len());
    let call = match function
        .collective_runner
        .map(|collective_runner| format_ident!("{collective_runner}"))
    {
        // The communicator is the last parameter of every collective.
        Some(collective_runner) => {
            let (comm, others) = own.split_last().expect("a collective has a communicator");
            // The `Call` is borrowed in place, since moving it costs more than building it.
            quote!(match &#body(#(#others,)* &#comm) {
                Ok(call) => crate::api::collective::#collective_runner(call, &#comm, #(#added),*),
                Err(error) => Err(error.clone()),
            })
        }
        None => quote!(#body(#(#own),*)),
    };
    let has_errhandler =
        |parameter: &&Parameter| parameter.c.as_ref().is_some_and(|c| c.has_errhandler);
    let target = match function.parameters.iter().find(has_errhandler) {
        Some(parameter) => {
            let (rust, raw) = (without_reference(parameter), local_name(parameter));
            quote!(move |mpi| unsafe { <#rust as crate::errors::ErrhandlerArgument>::error_target(mpi, #raw) })
        }
        None => quote!(|_| None),
    };
    let action = quote!({ #(#conversions)* #call });
    match style {
        Style::Running | Style::Collective | Style::Extension => {
            quote!(crate::entry::running(&#name, #target, #[inline(always)] move |_mpi| #action))
        }
        Style::Anytime => quote!(crate::entry::anytime(#name, #[inline(always)] move || #action)),
        Style::Tool => quote!(crate::entry::tool(#[inline(always)] move || #action)),
    }
}

/// Returns the name of the variable that holds an argument. The prefix keeps it from shadowing the
/// function.
fn local_name(parameter: &Parameter) -> Ident {
    format_ident!("arg_{}", parameter.c_name())
}

/// Returns the parameter's type, without the `&` with which a collective borrows its communicator.
fn without_reference(parameter: &Parameter) -> &syn::Type {
    match &parameter.rust {
        syn::Type::Reference(reference) => &reference.elem,
        rust => rust,
    }
}

/// Returns the type in which C passes the parameter.
fn raw_type(parameter: &Parameter, function: &Function) -> TokenStream {
    let rust = without_reference(parameter);
    match &parameter.c {
        _ if function.return_type.is_some() => quote!(#rust),
        Some(c) if c.widens && function.large => quote!(<#rust as crate::args::Widening>::Large),
        Some(c) if c.widens => quote!(<#rust as crate::args::Widening>::Int),
        _ => quote!(<#rust as crate::args::CType>::Raw),
    }
}

/// Generates the statement that converts and checks one argument.
fn conversion(parameter: &Parameter, style: Style, function: &Function) -> TokenStream {
    let (rust, local, name) =
        (without_reference(parameter), local_name(parameter), parameter.c_name());
    // The `Mpi` token proves that the lock is held. A function that runs without the lock has no
    // token, so a parameter that needs one is a compile error.
    let access = match style {
        Style::Running | Style::Collective | Style::Extension => {
            quote!(crate::args::Access::from_mpi(_mpi))
        }
        Style::Anytime | Style::Tool => quote!(()),
    };
    let convert = match &parameter.c {
        None if parameter.is_mpi_token() => return quote!(let #local: #rust = #access;),
        None if parameter.is_language() => return quote!(),
        None if function.large => return quote!(let #local = #rust::LargeCount;),
        None => return quote!(let #local = #rust::Int;),
        Some(c) if c.widens && function.large => {
            quote!(crate::args::Widening > ::from_large(#local, #name))
        }
        Some(c) if c.widens => quote!(crate::args::Widening > ::from_int(#local, #name)),
        Some(_) => quote!(crate::args::FromC > ::from_c(#access, #local, #name)),
    };
    quote!(let #local = unsafe { <#rust as #convert }?;)
}
