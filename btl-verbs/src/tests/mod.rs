//! The tests that need no device.

mod addresses;
mod selection;
