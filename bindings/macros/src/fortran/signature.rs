//! The signature with which Fortran calls a routine.

use convoy_signatures::fortran::{Argument, Routine};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

/// A routine's parameters: a reference for each argument, then the hidden lengths of its strings.
pub struct Signature {
    /// The declarations, each of which ends in a comma.
    pub parameters: TokenStream,
    pub arguments: Vec<Ident>,
    pub output: Option<TokenStream>,
}

impl Signature {
    pub fn for_routine(routine: &Routine) -> Self {
        let strings = routine.passed_arguments().filter(|it| it.has_hidden_length());
        Self::new(routine, strings.map(length).collect())
    }

    /// A `bind(C)` routine has no hidden lengths: each string comes with a descriptor.
    pub fn for_bind_c(routine: &Routine) -> Self {
        Self::new(routine, Vec::new())
    }

    fn new(routine: &Routine, lengths: Vec<Ident>) -> Self {
        let mut references: Vec<_> =
            routine.passed_arguments().map(|it| argument_name(&it.name)).collect();
        references.extend(routine.has_ierror().then(|| argument_name("ierror")));
        let output =
            routine.function.return_type.as_ref().map(|value| match value.ordinary.as_str() {
                "double @" => quote!(-> f64),
                _ => quote!(-> i64),
            });
        let parameters = quote!(#(#references: fortran::Ref,)* #(#lengths: usize,)*);
        Self { parameters, arguments: [references, lengths].concat(), output }
    }
}

pub fn argument_name(name: &str) -> Ident {
    format_ident!("f_{name}")
}

pub fn length(argument: &Argument) -> Ident {
    format_ident!("length_of_{}", argument.name)
}
