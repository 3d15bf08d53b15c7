//! Reads the signature of an `#[mpi]` function, and derives the C functions that it implements.
//!
//! The attribute makes the entry points from the result, and `convoy-generate` makes the headers.
//! This crate is internal: its API may change in any release.

pub mod fortran;
mod types;

use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, FnArg, Ident, ItemFn, Pat, Result, ReturnType, Token, Type, parse_quote};
pub use types::CType;

/// The argument of the `#[mpi]` attribute, which says when and how the function runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// No argument: the function needs MPI to be initialized, and holds the lock.
    Running,
    /// `anytime`: any thread may call the function, even before `MPI_Init` or after `MPI_Finalize`.
    /// It does not take the lock, so it can have no parameter that needs the `Mpi` token.
    Anytime,
    /// `tool`: the function belongs to MPI_T, so it returns its errors and calls no error handler.
    Tool,
    /// `collective`: the function builds a `Call` from its arguments, and implements the blocking,
    /// nonblocking and persistent forms.
    Collective,
    /// `extension`: as with no argument, but the standard lacks the function, so its name begins
    /// with `MPIX_`.
    Extension,
}

impl Style {
    pub fn parse(words: &Punctuated<Ident, Token![,]>) -> Result<Self> {
        match words.iter().map(Ident::to_string).collect::<Vec<_>>().join(",").as_str() {
            "" => Ok(Self::Running),
            "anytime" => Ok(Self::Anytime),
            "tool" => Ok(Self::Tool),
            "collective" => Ok(Self::Collective),
            "extension" => Ok(Self::Extension),
            _ => Err(Error::new(
                words.span(),
                "expected `anytime`, `tool`, `collective` or `extension`",
            )),
        }
    }
}

#[derive(Clone)]
pub struct Parameter {
    pub name: Ident,
    pub rust: Type,
    /// The C type, or `None` for a parameter that the caller does not pass: a `Form`, which tells
    /// the function whether its `_c` variant was called, a `Language`, which tells it the caller's
    /// language, or an `Mpi`, the token through which it reaches MPI's state.
    pub c: Option<CType>,
}

impl Parameter {
    fn new(name: Ident, rust: Type) -> Result<Self> {
        let c =
            if ["Form", "Language", "Mpi"].contains(&rust.to_token_stream().to_string().as_str()) {
                None
            } else {
                Some(CType::from_rust_type(&rust)?)
            };
        Ok(Self { name, rust, c })
    }

    pub fn is_language(&self) -> bool {
        self.c.is_none() && self.name == "language"
    }

    pub fn is_mpi_token(&self) -> bool {
        self.c.is_none() && self.name == "mpi"
    }

    /// Returns the name as the standard spells it.
    pub fn c_name(&self) -> String {
        self.name.to_string().trim_start_matches('_').to_owned()
    }
}

/// One C function, which has a public name and a profiling name.
#[derive(Clone)]
pub struct Function {
    pub is_extension: bool,
    /// The name without its prefix, such as `Send_c`.
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// Whether this is the large-count variant.
    pub large: bool,
    /// The type that the function returns, unless it returns an error code.
    pub return_type: Option<CType>,
    /// The function of `api::collective` that runs this form of a collective.
    pub collective_runner: Option<&'static str>,
}

impl Function {
    /// Returns the prefixes of the public name and of the profiling name.
    pub fn prefixes(&self) -> [&'static str; 2] {
        if self.is_extension { ["MPIX_", "PMPIX_"] } else { ["MPI_", "PMPI_"] }
    }

    pub fn public_name(&self) -> String {
        format!("{}{}", self.prefixes()[0], self.name)
    }

    fn takes_language(&self) -> bool {
        self.parameters.iter().any(Parameter::is_language)
    }

    /// Returns the last callback or attribute parameter of a function that takes a `Language`. The
    /// address in that argument identifies a call from Fortran, even one that has passed through a
    /// profiler written in C.
    pub fn language_marker_parameter(&self) -> Option<&Parameter> {
        let is_marker = |parameter: &&Parameter| {
            let is_callback =
                parameter.c.as_ref().is_some_and(|c| c.ordinary.contains("_function"));
            is_callback || parameter.c_name() == "attribute_val"
        };
        self.parameters.iter().rfind(is_marker).filter(|_| self.takes_language())
    }

    /// Whether Open MPI 4 has the function as an extension, with the prefix `MPIX_`.
    pub fn is_open_mpi_extension(&self) -> bool {
        self.collective_runner == Some("persistent") && !self.large
    }
}

/// Returns the C functions that a Rust function implements.
pub fn functions(item: &ItemFn, style: Style) -> Result<Vec<Function>> {
    let name = item.sig.ident.to_string();
    let parameters = item.sig.inputs.iter().map(parameter).collect::<Result<Vec<_>>>()?;
    let return_type = match &item.sig.output {
        ReturnType::Type(_, rust) if !rust.to_token_stream().to_string().contains("Result") => {
            Some(CType::from_rust_type(rust)?)
        }
        _ => None,
    };
    let form = |name: String, extra: &[Parameter], collective_runner| Function {
        name: name[..1].to_uppercase() + &name[1..],
        parameters: [&parameters, extra].concat(),
        is_extension: style == Style::Extension,
        large: false,
        return_type: return_type.clone(),
        collective_runner,
    };
    let mut functions = if style == Style::Collective {
        let info = Parameter::new(parse_quote!(info), parse_quote!(Hints))?;
        let request = Parameter::new(parse_quote!(request), parse_quote!(Out<Request>))?;
        vec![
            form(name.clone(), &[], Some("blocking")),
            form(format!("i{name}"), std::slice::from_ref(&request), Some("nonblocking")),
            form(format!("{name}_init"), &[info, request], Some("persistent")),
        ]
    } else {
        vec![form(name, &[], None)]
    };
    if parameters.iter().flat_map(|parameter| &parameter.c).any(|c| c.ordinary != c.large) {
        let large_variant = |ordinary: &Function| Function {
            name: format!("{}_c", ordinary.name),
            large: true,
            ..ordinary.clone()
        };
        functions.extend(functions.iter().map(large_variant).collect::<Vec<_>>());
    }
    Ok(functions)
}

fn parameter(argument: &FnArg) -> Result<Parameter> {
    if let FnArg::Typed(typed) = argument
        && let Pat::Ident(pattern) = &*typed.pat
    {
        return Parameter::new(pattern.ident.clone(), (*typed.ty).clone());
    }
    Err(Error::new(
        argument.span(),
        "expected a parameter with the name that the standard gives it",
    ))
}
