//! Reads the arguments of `#[shmem]`, and lists the symbols that they stand for.

use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, LitStr, Result, Token};

use crate::types::{self, Type};

/// The part of a pattern that gives a routine a second form, which takes a context.
const OPTIONAL_CTX: &str = "[ctx_]";

#[derive(Default)]
pub struct Attribute {
    pub symbols: Vec<Symbol>,
    /// The parameters that C does not pass, with their values.
    pub fixed: Vec<(Ident, Expr)>,
}

pub struct Symbol {
    pub name: String,
    /// The type that `T` stands for.
    pub element: Option<Type>,
    /// Whether this is the form that leaves out the function's first argument, the context.
    pub has_default_ctx: bool,
    /// The name of the C11 macro that selects this symbol by type. A symbol that only Open MPI's
    /// binaries use has none.
    pub generic: Option<String>,
    pub is_declared: bool,
}

impl Parse for Attribute {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let mut attribute = Self::default();
        while !input.is_empty() {
            if input.peek(LitStr) {
                attribute.symbols.extend(expand(&input.parse()?, true)?);
            } else {
                let (key, _): (Ident, Token![=]) = (input.parse()?, input.parse()?);
                match key == "open_mpi" {
                    true => attribute.symbols.extend(expand(&input.parse()?, false)?),
                    false => attribute.fixed.push((key, input.parse()?)),
                }
            }
            input.parse::<Option<Token![,]>>()?;
        }
        Ok(attribute)
    }
}

impl Attribute {
    /// Whether C passes the parameter with this name to `symbol`.
    pub fn is_passed(&self, parameter: &Ident, symbol: &Symbol) -> bool {
        parameter != "call"
            && !(symbol.has_default_ctx && parameter == "ctx")
            && self.fixed.iter().all(|(name, _)| name != parameter)
    }
}

fn expand(pattern: &LitStr, is_declared: bool) -> Result<Vec<Symbol>> {
    let (text, mut symbols) = (pattern.value(), Vec::new());
    let ctx_forms: &[_] = if text.contains(OPTIONAL_CTX) { &["", "ctx_"] } else { &[""] };
    for form in ctx_forms {
        let has_default_ctx = ctx_forms.len() > 1 && form.is_empty();
        let name = text.replace(OPTIONAL_CTX, form);
        let parts = name.split_once('{').and_then(|(head, it)| Some((head, it.split_once('}')?)));
        let Some((head, (list, tail))) = parts else {
            symbols.push(Symbol {
                name,
                element: None,
                has_default_ctx,
                generic: None,
                is_declared,
            });
            continue;
        };
        for element in types::resolve(list).map_err(|text| Error::new(pattern.span(), text))? {
            let has_generic = is_declared && element.in_c != "void" && !tail.ends_with("_to_all");
            symbols.push(Symbol {
                name: format!("{head}{}{tail}", element.name),
                generic: has_generic.then(|| format!("shmem{tail}")),
                element: Some(element),
                has_default_ctx,
                is_declared,
            });
        }
    }
    Ok(symbols)
}

/// Returns the name and the type of each parameter.
pub fn parameters(function: &syn::Signature) -> impl Iterator<Item = (&Ident, &syn::Type)> {
    function.inputs.iter().filter_map(|input| match input {
        syn::FnArg::Typed(syn::PatType { pat, ty, .. }) => match &**pat {
            syn::Pat::Ident(name) => Some((&name.ident, &**ty)),
            _ => None,
        },
        syn::FnArg::Receiver(_) => None,
    })
}
