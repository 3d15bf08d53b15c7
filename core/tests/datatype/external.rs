//! The external32 representation.

use convoy_core::datatype::Datatype;
use convoy_core::datatype::Primitive::{self, *};
use convoy_core::{Class, Result};
use zerocopy::IntoBytes;

use crate::named;

fn encode(datatype: &Datatype, native: &[u8]) -> Result<Vec<u8>> {
    let count = native.len() / datatype.extent() as usize;
    let mut external = vec![0; count * datatype.external_size()];
    // SAFETY: `native` holds `count` extents.
    unsafe { datatype.pack_external(native.as_ptr(), count, &mut external)? };
    Ok(external)
}

fn decode(datatype: &Datatype, external: &[u8]) -> Result<Vec<u8>> {
    let count = external.len() / datatype.external_size();
    let mut native = vec![0; count * datatype.extent() as usize];
    // SAFETY: `native` holds `count` extents.
    unsafe { datatype.unpack_external(native.as_mut_ptr(), count, external)? };
    Ok(native)
}

fn assert_converts(primitive: Primitive, native: &[u8], external: &[u8]) {
    assert_eq!(encode(&named(primitive), native).unwrap(), external, "{primitive:?}");
    assert_eq!(decode(&named(primitive), external).unwrap(), native, "{primitive:?}");
}

#[test]
fn values_are_big_endian_in_the_standard_sizes() {
    assert_converts(Short, [0x0102_i16].as_bytes(), &[1, 2]);
    assert_converts(Long, [-2_i64].as_bytes(), &[255, 255, 255, 254]);
    assert_converts(UnsignedLong, [0xffff_fffe_u64].as_bytes(), &[255, 255, 255, 254]);
    assert_converts(Wchar, [0xfffd_u32].as_bytes(), &[255, 253]);
    assert_converts(Complex, [1.0_f32, -2.0].as_bytes(), &[0x3f, 0x80, 0, 0, 0xc0, 0, 0, 0]);
    assert_converts(LongInt, [3_i64, 4].as_bytes(), &[0, 0, 0, 3, 0, 0, 0, 4]);
}

#[test]
fn a_long_strided_buffer_converts_in_stages() {
    let spaced = Datatype::resized(0, 16, &named(Long)).unwrap();
    let native: Vec<i64> = (-2000..2000).flat_map(|n| [n, 0]).collect();
    let external: Vec<u8> = (-2000..2000).flat_map(i32::to_be_bytes).collect();
    assert!(encode(&spaced, native.as_bytes()).unwrap() == external);
    assert!(decode(&spaced, &external).unwrap() == native.as_bytes());
}

#[test]
fn what_does_not_fit_is_an_error() {
    let class = |primitive, native| encode(&named(primitive), native).unwrap_err().class();
    assert_eq!(class(Long, [1_i64 << 31].as_bytes()), Class::Conversion);
    assert_eq!(class(UnsignedLong, [1_u64 << 32].as_bytes()), Class::Conversion);
    assert_eq!(class(Wchar, [0x1_f600_u32].as_bytes()), Class::Conversion);
    // SAFETY: there are two ints to read.
    let short = unsafe { named(Int).pack_external([0; 8].as_ptr(), 2, &mut [0; 7]) };
    assert_eq!(short.unwrap_err().class(), Class::Truncate);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn long_double_becomes_quad_and_rounds_on_the_way_back() {
    let (x87, quad) = (|bits: u128| bits.to_le_bytes(), |bits: u128| bits.to_be_bytes());
    // -1.5, infinity, and the least subnormal number.
    assert_converts(LongDouble, &x87(0xbfff_c000 << 48), &quad(0xbfff_8000 << 96));
    assert_converts(LongDouble, &x87(0x7fff_8000 << 48), &quad(0x7fff << 112));
    assert_converts(LongDouble, &x87(1), &quad(1 << 49));

    let narrowed = |bits| decode(&named(LongDouble), &quad(bits));
    let (one, two) = (0x3fff << 112, 0x4000 << 112);
    assert_eq!(narrowed(two - 1).unwrap(), x87(0x4000_8000 << 48));
    assert_eq!(narrowed(one | 1 << 48).unwrap(), x87(0x3fff_8000 << 48));
    assert_eq!(narrowed(one | 3 << 48).unwrap(), x87(0x3fff_8000 << 48 | 2));
    assert_eq!(narrowed(0x7fff << 112 | 1).unwrap(), x87(0x7fff_c000 << 48));
    assert_eq!(narrowed((0x7fff << 112) - 1).unwrap_err().class(), Class::Conversion);
}
