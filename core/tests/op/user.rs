//! A program's own operation sees aligned buffers in its datatype's layout.

use std::cell::Cell;
use std::rc::Rc;

use convoy_core::Class;
use convoy_core::datatype::{Datatype, Primitive};
use convoy_core::op::Op;
use zerocopy::IntoBytes;

use crate::assert_combines;

/// Returns an operation that subtracts the ints at `places` in each element, and so does not
/// commute.
fn subtract(places: &'static [isize]) -> Rc<Op> {
    let function = move |input: *const u8, inout: *mut u8, count, datatype: &Rc<Datatype>| {
        for element in 0..count as isize {
            for at in places.iter().map(|place| element * datatype.extent() + place) {
                let left = input.wrapping_offset(at).cast::<i32>();
                let right = inout.wrapping_offset(at).cast::<i32>();
                assert!(left.is_aligned() && right.is_aligned());
                // SAFETY: each buffer has `count` elements, with ints at these places.
                unsafe { *right = *left - *right };
            }
        }
    };
    Op::user(Box::new(function), false)
}

fn ints(places: &[isize]) -> Rc<Datatype> {
    let places: Vec<_> = places.iter().map(|&at| at as i64).collect();
    let types = vec![Datatype::primitive(Primitive::Int); places.len()];
    Datatype::structure(&vec![1; places.len()], &places, &types).unwrap()
}

#[test]
fn operands_arrive_in_order_in_any_layout() {
    let layouts: [(&[isize], Option<i64>); _] = [
        (&[0, 4], None),
        (&[400, 404], None),
        (&[4, 0], None),
        (&[-100, 28], None),
        (&[0, 4], Some(24)),
        (&[0, 8], Some(-12)),
    ];
    for (places, extent) in layouts {
        let plain = ints(places);
        let datatype = extent.map_or(plain.clone(), |to| Datatype::resized(0, to, &plain).unwrap());
        let reducer = subtract(places).reducer(&datatype).unwrap();
        assert!(reducer.unit() == 8 && !reducer.commutes() && reducer.kernel().is_none());
        for count in [0, 1, 3, 200] {
            let operands = [5, 2, 3].map(|by| (0..2 * count).map(|n| by * n).collect::<Vec<i32>>());
            for skew in [0, 1, 4, 8] {
                let operands = operands.each_ref().map(|numbers| numbers.as_bytes());
                assert_combines(&reducer, operands, skew, &format!("{places:?}, {extent:?}"));
            }
        }
    }
}

#[test]
fn assigning_a_whole_struct_does_not_write_past_the_packed_data() {
    // SAFETY: the buffers hold one `struct { double; int; }`, padding included.
    let assign = |input: *const u8, inout: *mut u8, _, _: &_| unsafe {
        inout.write_bytes(0, 16);
        inout.copy_from(input, 12);
    };
    let pair = Datatype::primitive(Primitive::DoubleInt);
    let reducer = Op::user(Box::new(assign), true).reducer(&pair).unwrap();
    assert_combines(&reducer, [&[1; 12], &[2; 12], &[1; 12]], 0, "assignment");
}

#[test]
fn aligned_dense_operands_are_not_copied() {
    let seen = Rc::new(Cell::new(None));
    let record = seen.clone();
    let op = Op::user(
        Box::new(move |input, inout, count, _| record.set(Some((input, inout, count)))),
        true,
    );
    let (left, mut right) = ([0_i32; 3], [0_i32; 3]);
    let (left, right) = (left.as_ptr().cast::<u8>(), right.as_mut_ptr().cast::<u8>());
    // SAFETY: both arrays have 12 bytes.
    unsafe { op.reducer(&ints(&[0])).unwrap().combine_bytes(left, right, right, 12).unwrap() };
    assert_eq!(seen.get(), Some((left, right, 3)));
}

#[test]
fn a_layout_too_wide_to_allocate_is_an_error() {
    let places = &[0, 1 << 61];
    let (left, mut right) = ([0_u8; 8], [0_u8; 8]);
    let (reducer, right) = (subtract(places).reducer(&ints(places)).unwrap(), right.as_mut_ptr());
    // SAFETY: both arrays hold one packed element.
    let result = unsafe { reducer.combine_bytes(left.as_ptr(), right, right, 8) };
    assert_eq!(result.unwrap_err().class(), Class::NoMem);
}
