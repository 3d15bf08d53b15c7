//! Error codes and classes, and their strings (MPI 5.0, "Error Codes and Classes").

use std::collections::BTreeMap;
use std::ffi::c_int;

use convoy_core::{Class, Error, Result, ensure, error};
use parking_lot::Mutex;

use crate::abi;

/// Returns the code that the program sees: the error's class, or the value that one of the
/// program's callbacks returned.
pub fn error_code(error: &Error) -> c_int {
    error.user_code().unwrap_or(abi::ERROR_CLASSES[error.class() as usize])
}

fn predefined_class(code: c_int) -> Option<Class> {
    abi::ERROR_CLASSES.iter().position(|&class| class == code).map(|index| Class::ALL[index])
}

pub fn class_name(code: c_int) -> String {
    predefined_class(code).map_or_else(|| format!("error {code}"), |class| class.name().to_owned())
}

/// Returns the string of an error class that only MPICH's or Open MPI's extensions have.
fn describe_extension_class(code: c_int) -> Option<String> {
    let (_, name) = abi::EXTRA_ERROR_CLASSES.iter().find(|(class, _)| *class == code)?;
    Some(format!("{name}: an error of an extension that Convoy does not have"))
}

/// The error classes and codes that the program has added (MPI 5.0, "Error Classes, Error Codes,
/// and Error Handlers").
pub struct ErrorCodes {
    added: BTreeMap<c_int, AddedCode>,
    /// The cause of each code's latest error, for `MPI_Error_string`.
    latest_cause: BTreeMap<c_int, String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CodeKind {
    Class,
    Code,
}

struct AddedCode {
    class: c_int,
    text: Option<String>,
}

pub static ERROR_CODES: Mutex<ErrorCodes> =
    Mutex::new(ErrorCodes { added: BTreeMap::new(), latest_cause: BTreeMap::new() });

impl ErrorCodes {
    pub fn set_latest_cause(&mut self, code: c_int, cause: String) {
        self.latest_cause.insert(code, cause);
    }

    /// Returns the greatest error class, which is the value of `MPI_LASTUSEDCODE`.
    pub fn last_class(&self) -> c_int {
        self.added.values().map(|added| added.class).fold(abi::ERR_LASTCODE, c_int::max)
    }

    /// Adds a code to `class`, or adds a new class if none is given.
    pub fn add(&mut self, class: Option<c_int>) -> Result<c_int> {
        if let Some(class) = class {
            ensure!(
                self.class_of(class)? == class,
                Arg,
                "{class} is an error code, and not an error class"
            );
        }
        let last = self.added.keys().next_back().map_or(abi::ERR_LASTCODE, |&last| last);
        let code =
            last.checked_add(1).ok_or_else(|| error!(Other, "every error code is in use"))?;
        self.added.insert(code, AddedCode { class: class.unwrap_or(code), text: None });
        Ok(code)
    }

    pub fn remove(&mut self, code: c_int, kind: CodeKind) -> Result<()> {
        let AddedCode { class, text } = self.added(code)?;
        let is_class = kind == CodeKind::Class;
        let kind = if is_class { "class" } else { "code" };
        ensure!((*class == code) == is_class, Arg, "{code} is not an error {kind}");
        ensure!(text.is_none(), Arg, "error {kind} {code} still has a string; remove that first");
        let members = self.added.values().filter(|added| added.class == code).count();
        ensure!(members <= 1, Arg, "error class {code} still has codes; remove those first");
        self.added.remove(&code);
        Ok(())
    }

    /// Sets or removes a code's string, and returns the previous one.
    pub fn replace_text(&mut self, code: c_int, text: Option<String>) -> Result<Option<String>> {
        Ok(std::mem::replace(&mut self.added(code)?.text, text))
    }

    pub fn class_of(&self, code: c_int) -> Result<c_int> {
        match self.added.get(&code) {
            Some(added) => Ok(added.class),
            None => self.text_of(code).map(|_| code),
        }
    }

    pub fn text_of(&self, code: c_int) -> Result<String> {
        if let Some(added) = self.added.get(&code) {
            return Ok(added.text.clone().unwrap_or_default());
        }
        match (predefined_class(code), self.latest_cause.get(&code)) {
            (Some(class), Some(cause)) => Ok(format!("{}: {cause}", class.name())),
            (Some(class), None) => Ok(format!("{}: {}", class.name(), class.meaning())),
            _ if code == abi::SUCCESS => Ok("MPI_SUCCESS: no error".into()),
            _ if code == abi::ERR_LASTCODE => {
                Ok("MPI_ERR_LASTCODE: the last predefined code".into())
            }
            _ => crate::api::tool::error_string(code)
                .or_else(|| describe_extension_class(code))
                .ok_or_else(|| error!(Arg, "{code} is not an error code")),
        }
    }

    fn added(&mut self, code: c_int) -> Result<&mut AddedCode> {
        let added = self.added.get_mut(&code);
        added.ok_or_else(|| {
            error!(Arg, "{code} is not an error code or class that the program has added")
        })
    }
}
