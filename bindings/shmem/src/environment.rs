//! The standard's environment variables (OpenSHMEM 1.5, "Environment Variables").

use std::io::Write;

use crate::call::Call;
use crate::state::State;

pub const VENDOR: &str = concat!("Convoy ", env!("CARGO_PKG_VERSION"));

/// Returns a variable's name and value. The prefix `SMA_` is deprecated.
fn variable(name: &str) -> Option<(String, String)> {
    ["SHMEM_", "SMA_"].into_iter().find_map(|prefix| {
        let name = format!("{prefix}{name}");
        let value = std::env::var_os(&name)?.to_string_lossy().into_owned();
        Some((name, value))
    })
}

/// Returns the size of the heap, if a variable sets it. The second name is Open MPI's.
pub fn symmetric_size(call: Call) -> Option<usize> {
    let (name, value) = variable("SYMMETRIC_SIZE").or_else(|| variable("SYMMETRIC_HEAP_SIZE"))?;
    Some(parse_size(value.trim()).unwrap_or_else(|| {
        call.fail(format_args!(
            "{name} is {value:?}; give a size of at most 64T, such as 4096, 20m or 1.5G"
        ))
    }))
}

/// Reads a number that may have a fraction and a unit. Whatever follows the unit is ignored.
fn parse_size(text: &str) -> Option<usize> {
    const MAX_SIZE: u128 = 1 << 46;
    let end = text.find(|it: char| !it.is_ascii_digit() && it != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(end);
    let power = match unit.chars().next() {
        Some(unit) => "kmgt".find(unit.to_ascii_lowercase())? + 1,
        None => 0,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    let size = digits.checked_mul(1 << (10 * power))?.div_ceil(divisor);
    (size <= MAX_SIZE).then_some(size as usize)
}

/// Prints what `SHMEM_VERSION`, `SHMEM_INFO` and `SHMEM_DEBUG` ask for.
pub fn print_requested(state: &State) {
    let (is_set, mut text) = (|name| variable(name).is_some(), String::new());
    if state.my_pe == 0 && (is_set("VERSION") || is_set("INFO")) {
        text += &format!("{VENDOR}, OpenSHMEM 1.5\n");
    }
    if state.my_pe == 0 && is_set("INFO") {
        text += &format!(
            "SHMEM_SYMMETRIC_SIZE  The size of each PE's symmetric heap, now {} bytes\n\
             SHMEM_VERSION         If set, PE 0 prints the library's version\n\
             SHMEM_INFO            If set, PE 0 prints this text\n\
             SHMEM_DEBUG           If set, each PE says where its symmetric memory is\n",
            state.memory.heap.len
        );
    }
    if is_set("DEBUG") {
        let (heap, data) = (&state.memory.heap, &state.memory.static_data);
        text += &format!("PE {}: heap {heap}; static data {data}\n", state.my_pe);
    }
    // If standard error is closed there is nobody to tell.
    let _ = std::io::stderr().write_all(text.as_bytes());
}
