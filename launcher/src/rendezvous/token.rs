//! The secret that the hosts of a rendezvous share.

use std::collections::BTreeSet;
use std::path::Path;

use crate::Result;
use crate::node::cipher::Key;
use crate::text::read_file;

const TOKEN_VARIABLE: &str = "CONVOY_TOKEN";
/// Whoever records a handshake can test guesses at the token, as fast as their machines allow.
const MIN_LENGTH: usize = 20;
const MIN_DISTINCT: usize = 6;
const REMEDY: &str = "make one with `openssl rand -hex 32`, and give every host the same";

/// Returns the key that the token stands for. It removes the token from the environment, so that
/// no child inherits it.
pub fn take_key(file: Option<&Path>) -> Result<Key> {
    let variable = std::env::var_os(TOKEN_VARIABLE);
    // SAFETY: the process has no other thread yet.
    unsafe { std::env::remove_var(TOKEN_VARIABLE) };
    let (token, source) = match (file, variable) {
        (Some(path), _) => (read_file("token file", path)?, path.display().to_string()),
        (None, Some(token)) => (token.to_string_lossy().into_owned(), TOKEN_VARIABLE.into()),
        (None, None) => {
            return Err(format!(
                "--rendezvous needs a secret token, in {TOKEN_VARIABLE} or --token-file; {REMEDY}"
            ));
        }
    };
    if token.contains(char::REPLACEMENT_CHARACTER) {
        return Err(format!("the token in {source} is not text; {REMEDY}"));
    }
    let letters = Vec::from_iter(token.trim().chars());
    let is_repeated = (1..MIN_LENGTH.min(letters.len() / 2 + 1))
        .any(|period| letters[period..] == letters[..letters.len() - period]);
    if letters.len() < MIN_LENGTH
        || BTreeSet::from_iter(&letters).len() < MIN_DISTINCT
        || is_repeated
    {
        return Err(format!(
            "the token in {source} is too weak: it needs {MIN_LENGTH} random characters or more; \
             {REMEDY}"
        ));
    }
    Ok(blake3::derive_key("Convoy rendezvous token", token.trim().as_bytes()))
}
