//! What can be tested without a device.

mod addresses;
mod credits;
