//! Reading what people write: small files, and numbers.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::Result;
use crate::plan::MAX_RANKS;

const MAX_FILE: u64 = 16 << 20;

/// Reads UTF-8, or what a byte order mark says, with every kind of line end made `\n`.
pub fn read_file(what: &str, path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes))
        .map_err(|cause| format!("cannot read the {what} {}: {cause}", path.display()))?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(format!(
            "the {what} {} is past the limit of {} MiB",
            path.display(),
            MAX_FILE >> 20
        ));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads a number of ranks, slots or cores.
pub fn count(text: &str, least: u32) -> Result<u32> {
    let number = text.trim().parse().ok().filter(|number| (least..=MAX_RANKS).contains(number));
    number.ok_or_else(|| format!("{text:?} is not a whole number from {least} to {MAX_RANKS}"))
}
