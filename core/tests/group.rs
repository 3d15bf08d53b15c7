//! Groups, against plain lists.

use convoy_core::Class;
use convoy_core::group::{Group, Similarity};
use convoy_core::peer::Peer;
use fastrand::Rng;

fn members(rng: &mut Rng) -> Vec<Peer> {
    let mut peers: Vec<_> = (rng.u32(..4)..12).step_by(rng.usize(1..4)).map(Peer).collect();
    match rng.u8(..3) {
        0 => rng.shuffle(&mut peers),
        1 => peers.reverse(),
        _ => {}
    }
    peers.truncate(rng.usize(..14));
    peers
}

fn numbers(group: &Group) -> Vec<u32> {
    group.peers().map(|peer| peer.0).collect()
}

#[test]
fn set_operations_agree_with_lists() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..3000 {
        let (a, b) = (members(&mut rng), members(&mut rng));
        let (first, second) = (Group::from_iter(a.clone()), Group::from_iter(b.clone()));
        for peer in (0..14).map(Peer) {
            assert_eq!(first.rank_of(peer), a.iter().position(|&member| member == peer));
        }
        let (shared, own): (Vec<_>, Vec<_>) = a.iter().partition(|peer| b.contains(peer));
        let added = b.iter().filter(|peer| !a.contains(peer));
        assert!(first.union(&second).peers().eq(a.iter().chain(added).copied()));
        let expected = match own.is_empty() && a.len() == b.len() {
            true if a == b => Similarity::Identical,
            true => Similarity::Similar,
            false => Similarity::Unequal,
        };
        assert_eq!(first.compare(&second), expected);
        assert!(first.intersection(&second).peers().eq(shared));
        assert!(first.difference(&second).peers().eq(own));
    }
}

#[test]
fn selections_follow_ranks_and_ranges() {
    let group = Group::range(Peer(10), 8);
    assert_eq!(numbers(&group.incl(&[7, 0, 3]).unwrap()), [17, 10, 13]);
    assert_eq!(numbers(&group.excl(&[7, 0, 3]).unwrap()), [11, 12, 14, 15, 16]);
    // Only the ranks that a range reaches need to exist.
    let ranges = [[7, 2, -2], [0, 9, 10]];
    assert_eq!(numbers(&group.range_incl(&ranges).unwrap()), [17, 15, 13, 10]);
    assert_eq!(numbers(&group.range_excl(&ranges).unwrap()), [11, 12, 14, 16]);
    assert_eq!(group.incl(&[]).unwrap(), Group::empty());
}

#[test]
fn bad_selections_are_refused() {
    let group = Group::range(Peer(0), 8);
    for ranks in [[0, 8], [-1, 0], [3, 3]] {
        assert_eq!(group.incl(&ranks).unwrap_err().class(), Class::Rank);
        assert_eq!(group.excl(&ranks).unwrap_err().class(), Class::Rank);
    }
    assert_eq!(group.range_incl(&[[0, i32::MAX, 1]]).unwrap_err().class(), Class::Rank);
    assert_eq!(group.range_incl(&[[0, 4, 0]]).unwrap_err().class(), Class::Arg);
    assert_eq!(group.range_excl(&[[4, 0, 1]]).unwrap_err().class(), Class::Arg);
}
