//! Reduction kernels in PTX, which NVIDIA's driver compiles for whichever GPU it has.
//!
//! A kernel takes the addresses of the left operand, the right operand and the result, and the number
//! of elements. It gives the same bits as the host's kernel does, except in the payload of a NaN.

use std::ffi::CStr;

use convoy_core::datatype::{Kind, Precision, Primitive};
use convoy_core::op::Builtin;

pub const ENTRY: &CStr = c"reduce";

/// The type of number that a kernel works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Number {
    /// PTX's letter for it: `s`, `u` or `f`.
    class: char,
    pub bytes: usize,
}

impl Number {
    /// Returns the number that `op` combines in a vector of `scalar`, if PTX has it.
    pub fn of(op: Builtin, scalar: Primitive) -> Option<Self> {
        let (class, bytes) = match (scalar.kind(), op) {
            (Kind::Signed, _) => ('s', scalar.size()),
            (Kind::Unsigned | Kind::Logical | Kind::Byte, _) => ('u', scalar.size()),
            (Kind::Real(format), _) | (Kind::Complex(format), Builtin::Sum) => match format {
                Precision::Single => ('f', 4),
                Precision::Double => ('f', 8),
                _ => return None,
            },
            _ => return None,
        };
        (bytes <= 8).then_some(Self { class, bytes })
    }
}

/// Returns the instructions that combine `%a` and `%b` into `%a`, in registers of `bits`.
fn instructions(op: Builtin, class: char, bits: usize) -> Option<String> {
    let typed = format!("{class}{bits}");
    let binary = |name: &str| format!("{name} %a, %a, %b;");
    // The `min` and `max` instructions treat a NaN and a negative zero otherwise than the host does.
    let select =
        |test| format!("setp.{test}.{typed} %p, %a, %b;\n    selp.{typed} %a, %a, %b, %p;");
    let logical = |name| {
        format!(
            "setp.ne.{typed} %p, %a, 0;\n    setp.ne.{typed} %q, %b, 0;\n    \
             {name}.pred %p, %p, %q;\n    selp.{typed} %a, 1, 0, %p;"
        )
    };
    Some(match (op, class) {
        (Builtin::Min, _) => select("lt"),
        (Builtin::Max, _) => select("gt"),
        (Builtin::Sum, 'f') => binary(&format!("add.rn.{typed}")),
        (Builtin::Prod, 'f') => binary(&format!("mul.rn.{typed}")),
        (_, 'f') => return None,
        (Builtin::Sum, _) => binary(&format!("add.{typed}")),
        (Builtin::Prod, _) => binary(&format!("mul.lo.{typed}")),
        (Builtin::Band, _) => binary(&format!("and.b{bits}")),
        (Builtin::Bor, _) => binary(&format!("or.b{bits}")),
        (Builtin::Bxor, _) => binary(&format!("xor.b{bits}")),
        (Builtin::Land, _) => logical("and"),
        (Builtin::Lor, _) => logical("or"),
        (Builtin::Lxor, _) => logical("xor"),
        _ => return None,
    })
}

/// Returns the text of a module, or `None` if the operation has no kernel.
pub fn module(op: Builtin, Number { class, bytes }: Number) -> Option<String> {
    // A load widens a narrow integer to its register, and a store cuts it short again.
    let (stored, bits) = (format!("{class}{}", 8 * bytes), (8 * bytes).max(32));
    let (combine, entry) = (instructions(op, class, bits)?, ENTRY.to_str().ok()?);
    Some(format!(
        ".version 6.0
.target sm_50
.address_size 64
.visible .entry {entry}(.param .u64 left, .param .u64 right, .param .u64 out, .param .u64 count)
{{
    .reg .pred %p, %q;
    .reg .u32 %block, %blocks, %thread, %threads;
    .reg .u64 %left, %right, %out, %count, %index, %step, %at;
    .reg .{class}{bits} %a, %b;
    ld.param.u64 %left, [left];
    ld.param.u64 %right, [right];
    ld.param.u64 %out, [out];
    ld.param.u64 %count, [count];
    mov.u32 %block, %ctaid.x;
    mov.u32 %blocks, %nctaid.x;
    mov.u32 %thread, %tid.x;
    mov.u32 %threads, %ntid.x;
    cvt.u64.u32 %index, %thread;
    mad.wide.u32 %index, %block, %threads, %index;
    mul.wide.u32 %step, %blocks, %threads;
next:
    setp.ge.u64 %p, %index, %count;
    @%p ret;
    mad.lo.u64 %at, %index, {bytes}, %left;
    ld.{stored} %a, [%at];
    mad.lo.u64 %at, %index, {bytes}, %right;
    ld.{stored} %b, [%at];
    {combine}
    mad.lo.u64 %at, %index, {bytes}, %out;
    st.{stored} [%at], %a;
    add.u64 %index, %index, %step;
    bra next;
}}
"
    ))
}
