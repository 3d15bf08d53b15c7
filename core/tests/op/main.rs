//! Reductions, in each form of aliasing and at each alignment.

mod builtin;
mod user;

use convoy_core::op::Reducer;

/// Checks `left` op `right` into a third buffer, into the left and into the right, each starting
/// `skew` bytes past a 16-byte boundary. Nothing but the output may change.
fn assert_combines(
    reducer: &Reducer,
    [left, right, expected]: [&[u8]; 3],
    skew: usize,
    what: &str,
) {
    let len = left.len();
    let pitch = (len + 32).next_multiple_of(16);
    for target in 0..3 {
        let mut memory = vec![0xa5_u8; 3 * pitch + 32];
        let first = memory.as_ptr().align_offset(16) + skew;
        let places = [0, 1, 2].map(|n| first + n * pitch);
        memory[places[0]..][..len].copy_from_slice(left);
        memory[places[1]..][..len].copy_from_slice(right);
        let mut wanted = memory.clone();
        wanted[places[target]..][..len].copy_from_slice(expected);

        let base = memory.as_mut_ptr();
        let operands = places.map(|at| base.wrapping_add(at));
        // SAFETY: the three places are apart, and each has `len` bytes.
        unsafe { reducer.combine_bytes(operands[0], operands[1], operands[target], len).unwrap() };
        assert!(memory == wanted, "{what}: {len} bytes into buffer {target}, skewed by {skew}");
    }
}
