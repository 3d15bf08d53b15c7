//! MPI for Rust programs: safe, and with no C library beneath it.
//!
//! ```
//! use convoy::Op;
//!
//! convoy::run(|world| {
//!     let mut sum = [world.rank() + 1];
//!     world.allreduce(&mut sum, Op::SUM)?;
//!     assert_eq!(sum, [world.size() * (world.size() + 1) / 2]);
//!     Ok(())
//! });
//! ```
//!
//! Start a program with `convoy run -n 4 PROGRAM`, or with srun. By itself it is a job of one.
//!
//! A message is a slice of any [`Pod`] type: numbers, arrays, and structures that derive it. It
//! travels as bytes, so both ends must agree on the type. Blocking calls borrow their buffers, and
//! nonblocking ones [own them](Request).

#![warn(missing_docs)]

mod collective;
mod comm;
mod error;
mod job;
mod message;
mod op;
mod request;
mod settings;
mod ulfm;
mod view;

pub use bytemuck::Pod;
pub use comm::Comm;
pub use error::{Error, Result};
pub use job::run;
pub use message::{Message, Status};
pub use op::{Integer, Number, Op};
pub use request::Request;
pub use settings::{Counter, parameter, set_parameter};
