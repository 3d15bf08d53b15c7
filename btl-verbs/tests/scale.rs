//! One rank's part in a dense Alltoall on 100 hosts of 128 ranks, on the stand-in for libibverbs.
//!
//! The rank's peers are real BTLs too. This machine has too few descriptors for all of them at once,
//! so they come in waves, each of which is larger than the rank's cache of connections.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::rc::Rc;
use std::time::{Duration, Instant};

use convoy_core::Error;
use convoy_core::bootstrap::{HostMap, Job, JobId, RankInfo, Secret};
use convoy_core::btl::{Btl, Header, Region, Sink, Token, Urgency, failover};
use convoy_core::peer::{ModexEntry, Peer, ProcTable};
use convoy_testkit::plugin::opener;

const RANKS_PER_HOST: u32 = 128;
const RANKS: u32 = 100 * RANKS_PER_HOST;
const WAVE: usize = 1056;
const PAYLOAD: [u8; 1000] = [7; 1000];

/// The sender of each frame that has arrived.
#[derive(Default)]
struct Senders(Vec<Peer>);

impl Sink for Senders {
    fn deliver(&mut self, from: Peer, _: &Header, payload: &[u8]) {
        assert_eq!(payload, PAYLOAD);
        self.0.push(from);
    }

    fn payload_destination(&mut self, _: Peer, _: &Header, _: usize) -> Option<(Region, Token)> {
        None
    }

    fn finished(&mut self, _: Token) {}

    fn failed(&mut self, error: Error) {
        panic!("{error}");
    }
}

fn play_host(name: &CStr) {
    // SAFETY: the stand-in has this function, and the name lasts for good.
    unsafe {
        let function = libc::dlsym(libc::RTLD_DEFAULT, c"stand_in_set_host".as_ptr());
        assert!(!function.is_null(), "the stand-in is not preloaded");
        std::mem::transmute::<*mut libc::c_void, extern "C" fn(*const c_char)>(function)(
            name.as_ptr(),
        );
    }
}

/// The script that runs this reads the counts of the host `measured`.
#[test]
fn a_rank_exchanges_a_frame_with_every_rank_of_the_other_hosts() {
    let job = Job::on_one_host(JobId(1), Secret([0; 32]), RANKS, "host");
    let job = Job { hosts: HostMap::by_slot(RANKS, RANKS_PER_HOST), ..job };
    let entries = Rc::new(RefCell::new(HashMap::new()));
    let start = |open: &dyn Fn(&RankInfo) -> convoy_core::Result<Box<dyn Btl>>, rank| {
        let rank_info = RankInfo {
            job: job.clone(),
            rank,
            app_number: 0,
            universe_size: RANKS,
            oversubscribed: false,
        };
        let (mut btl, mut entry) =
            (failover::protect(open(&rank_info).unwrap(), None).0, ModexEntry::default());
        entry.insert("verbs", &btl.address()).unwrap();
        entries.borrow_mut().insert(rank, entry);
        let entries = entries.clone();
        btl.start(Rc::new(ProcTable::new(job.clone(), rank, move |peer| {
            entries.borrow()[&peer].clone()
        })))
        .unwrap();
        btl
    };
    play_host(c"measured");
    let (mut rank, mut senders) = (start(&opener("verbs", &[]), 0), Senders::default());
    play_host(c"others");
    let small = [
        ("btl_verbs_receive_buffers", "16"),
        ("btl_verbs_send_buffers", "4"),
        ("btl_verbs_registration_cache", "0"),
    ];
    let (open, others) =
        (opener("verbs", &small), Vec::from_iter((RANKS_PER_HOST..RANKS).map(Peer)));
    for wave in others.chunks(WAVE) {
        let mut peers = Vec::from_iter(
            wave.iter().map(|peer| (start(&open, peer.0), Senders::default(), false)),
        );
        let (mut unsent, total) = (wave.to_vec(), senders.0.len() + wave.len());
        let deadline = Instant::now() + Duration::from_secs(120);
        let send = |btl: &mut dyn Btl, to| btl.send(to, &[0; 4], &PAYLOAD, Urgency::Now).is_ok();
        while senders.0.len() < total || peers.iter().any(|(_, got, _)| got.0.is_empty()) {
            unsent.retain(|&to| !send(&mut *rank, to));
            for (peer, got, has_sent) in &mut peers {
                *has_sent = *has_sent || send(&mut **peer, Peer(0));
                peer.poll(got);
                rank.poll(&mut senders);
            }
            assert!(Instant::now() < deadline, "{} frames have arrived", senders.0.len());
        }
        peers.iter_mut().for_each(|(peer, ..)| peer.disconnect(Peer(0)));
        while peers.iter_mut().any(|(peer, ..)| peer.is_disconnecting(Peer(0))) {
            for (peer, got, _) in &mut peers {
                peer.poll(got);
                rank.poll(&mut senders);
            }
            assert!(Instant::now() < deadline, "the peers cannot disconnect");
        }
        assert!(peers.iter().all(|(_, got, _)| got.0 == [Peer(0)]));
    }
    senders.0.sort();
    assert_eq!(senders.0, others);
}
