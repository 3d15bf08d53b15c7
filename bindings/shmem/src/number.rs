//! What the generic routines need to know of their types.

use convoy_shmem_table::Number;

/// The bytes of C's `long double`, which Rust can only move.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct LongDouble([u64; 2]);

/// Exports a function of `long_double.c` as `$symbol`. A Rust library exports only what Rust
/// defines, so this defines a jump, which leaves the arguments as they are.
macro_rules! export_c_function {
    ($function:ident, $entry:ident, $symbol:literal) => {
        #[unsafe(naked)]
        #[unsafe(export_name = $symbol)]
        extern "C" fn $entry() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("jmp {}", sym $function);
            #[cfg(not(target_arch = "x86_64"))]
            std::arch::naked_asm!("b {}", sym $function);
        }
    };
}
pub(crate) use export_c_function;

/// A type of 4 or 8 bytes, on which atomics work.
pub trait Word: Copy + Default {
    fn to_word(self) -> u64;
    fn from_word(word: u64) -> Self;
}

macro_rules! words {
    ($($number:ty as $bits:ty),+) => {$(
        impl Word for $number {
            #[inline(always)]
            fn to_word(self) -> u64 {
                <$bits>::from_ne_bytes(self.to_ne_bytes()).into()
            }

            #[inline(always)]
            fn from_word(word: u64) -> Self {
                Self::from_ne_bytes((word as $bits).to_ne_bytes())
            }
        }
    )+};
}
words!(i32 as u32, u32 as u32, f32 as u32, i64 as u64, u64 as u64, f64 as u64);

pub trait Reducible {
    const NUMBER: Number;
}

macro_rules! reducible {
    ($($number:ty: $name:ident),+) => {$(
        impl Reducible for $number {
            const NUMBER: Number = Number::$name;
        }
    )+};
}
reducible!(i8: Int8, i16: Int16, i32: Int32, i64: Int64);
reducible!(u8: Uint8, u16: Uint16, u32: Uint32, u64: Uint64);
reducible!(f32: Float, f64: Double, LongDouble: LongDouble);
reducible!([f32; 2]: ComplexFloat, [f64; 2]: ComplexDouble);
