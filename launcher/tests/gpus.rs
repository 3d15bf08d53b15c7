//! Which GPUs the ranks of a host get.

use convoy_launcher::gpus::{Gpu, Inventory};

const FIRST_SOCKET: &[u32] = &[0];
const SECOND_SOCKET: &[u32] = &[4, 5];
const UNBOUND: &[u32] = &[];

/// The host has two sockets of four CPUs. GPUs `a` and `b` are near the second socket.
fn shares(ranks: &[&[u32]], each: usize) -> Result<String, String> {
    let gpus = [("a", 4), ("b", 4), ("c", 0), ("d", 0)].map(|(word, first)| Gpu {
        word: word.into(),
        near_cpus: (first..first + 4).collect(),
        ..Gpu::default()
    });
    let shares = Inventory { gpus: gpus.into(), faults: Vec::new() }.share_out(ranks, each)?;
    Ok(Vec::from_iter(shares.into_iter().map(|(_, words)| words)).join(" "))
}

#[test]
fn ranks_get_near_gpus_and_share_one_only_when_all_are_in_use() {
    let (first, second) = (FIRST_SOCKET, SECOND_SOCKET);
    for (ranks, each, expected) in [
        (&[first, second][..], 1, "c a"),
        (&[first, first, second, second], 1, "c d a b"),
        (&[first, first, first, second], 1, "c d b a"),
        (&[first; 5], 1, "c d a b c"),
        (&[[first; 4], [second; 4]].concat(), 1, "c d c d a b a b"),
        (&[UNBOUND; 5], 1, "a b c d a"),
        (&[first, second], 2, "c,d a,b"),
        (&[first, second], 4, "c,d,a,b a,b,c,d"),
    ] {
        assert_eq!(shares(ranks, each).as_deref(), Ok(expected), "{ranks:?} with {each} each");
    }
}

#[test]
fn a_rank_cannot_have_more_gpus_than_its_host() {
    assert!(shares(&[FIRST_SOCKET], 5).is_err_and(|message| message.starts_with("it has 4")));
}
