//! Several ranks in one thread: attaching, fast boxes, wake-ups, and a death inside a FIFO's lock.

use convoy_core::bootstrap::{Job, JobId, Secret};
use convoy_core::peer::ModexEntry;

use super::*;
use crate::record::{self, RecordKind};

/// What a rank's polls have reported, in order.
#[derive(Default)]
struct Log(Vec<String>);

impl Sink for Log {
    fn deliver(&mut self, Peer(from): Peer, header: &Header, _: &[u8]) {
        self.0.push(format!("{} from {from}", header[0]));
    }

    fn payload_destination(&mut self, _: Peer, _: &Header, _: usize) -> Option<(Region, Token)> {
        None
    }

    fn finished(&mut self, _: Token) {}

    fn peer_failed(&mut self, Peer(peer): Peer, cause: Error) {
        assert!(cause.to_string().starts_with(&format!("rank {peer} ended while")), "{cause}");
        self.0.push(format!("{peer} failed"));
    }

    fn failed(&mut self, error: Error) {
        panic!("{error}")
    }
}

fn new_job(size: u32) -> Job {
    Job::on_one_host(
        JobId(fastrand::u64(..) ^ u64::from(std::process::id())),
        Secret([0; 32]),
        size,
        "here",
    )
}

fn attach(job: &Job, rank: u32) -> Sm {
    attach_with(job, rank, &[])
}

fn attach_with(job: &Job, rank: u32, settings: &[(&str, &str)]) -> Sm {
    let registry = Registry::with_values(&[COMPONENT], settings.iter().copied()).unwrap();
    let (job, universe_size) = (job.clone(), job.size());
    let rank_info = RankInfo { job, rank, app_number: 0, universe_size, oversubscribed: false };
    let mut sm = Sm::open(&registry, &rank_info, Startup::Local).unwrap();
    sm.start(Rc::new(ProcTable::new(rank_info.job, rank, |_| ModexEntry::default()))).unwrap();
    sm
}

fn send(sm: &mut Sm, to: u32, number: u64) -> bool {
    sm.send(Peer(to), &[number, 0, 0, 0], &[], Urgency::Now).is_ok()
}

fn polled(sm: &mut Sm) -> Vec<String> {
    let mut log = Log::default();
    while sm.poll(&mut log).is_made() {}
    log.0
}

#[test]
fn a_late_rank_is_served_after_the_segments_creator_has_gone() {
    let job = new_job(4);
    let (creator, mut second) = (attach(&job, 3), attach(&job, 1));
    drop(creator);
    let mut late = attach(&job, 2);
    assert!(late.reaches(Peer(1)).is_ok() && late.reaches(Peer(0)).is_err());
    assert!(send(&mut late, 1, 7));
    assert_eq!(polled(&mut second), ["7 from 2"]);
}

#[test]
fn ranks_that_start_after_all_others_have_gone_share_a_new_segment() {
    let job = new_job(3);
    drop(attach(&job, 0));
    let [mut one, mut other] = [1, 2].map(|rank| attach(&job, rank));
    assert!(send(&mut one, 2, 7));
    assert_eq!(polled(&mut other), ["7 from 1"]);
}

/// Rank 2 takes the lock of rank 1's FIFO, and rank 0 finds it dead.
#[test]
fn the_lock_of_an_inbox_is_taken_only_from_a_holder_that_has_died() {
    for finishes_record in [false, true] {
        let job = new_job(3);
        let [mut sender, mut receiver, mut holder] = [0, 1, 2].map(|rank| attach(&job, rank));
        assert!(send(&mut holder, 0, 1) && send(&mut holder, 1, 2));
        let peers = &mut holder.module.as_mut().unwrap().peers;
        assert!(peers[1].control.senders.0.fifo.try_lock(2));
        if finishes_record {
            let record_header = RecordHeader { len: 100, sender: 2, kind: RecordKind::Frame };
            // SAFETY: the payload is shorter than a frame.
            assert!(unsafe {
                record::write(&mut peers[1].producer, record_header, &[3; 4], |_| {})
            });
        }
        assert!(!(0..10_000).any(|_| send(&mut sender, 1, 4)) && sender.faulty_module.is_none());

        // SAFETY: the child makes only system calls, and the parent waits for that child alone.
        unsafe {
            match libc::fork() {
                0 => {
                    peers[2].control.owner.0.process.describe_self();
                    libc::_exit(0)
                }
                child => libc::waitpid(child, std::ptr::null_mut(), 0),
            };
        }
        assert!(!(0..10_000).any(|_| send(&mut sender, 1, 4)));
        assert_eq!(polled(&mut sender), ["1 from 2", "2 failed"]);
        assert!(send(&mut sender, 1, 4) && !send(&mut sender, 2, 5));
        let finished = finishes_record.then_some("3 from 2");
        let expected = [Some("2 from 2"), finished, Some("4 from 0")];
        assert_eq!(polled(&mut receiver), Vec::from_iter(expected.into_iter().flatten()));
    }
}

/// Polls every rank until none has anything to do, and returns what rank 0 was sent.
fn settle(ranks: &mut [Sm]) -> Vec<String> {
    let mut received = Vec::new();
    for _ in 0..3 {
        received.extend(polled(&mut ranks[0]));
        ranks[1..].iter_mut().for_each(|rank| assert_eq!(polled(rank), [""; 0]));
    }
    received
}

fn holders_of_fast_boxes(ranks: &[Sm]) -> Vec<usize> {
    let route = |&rank: &usize| ranks[rank].module.as_ref().unwrap().peers[0].route;
    (1..ranks.len()).filter(|rank| route(rank) == local_peer::Route::FastBox).collect()
}

#[test]
fn fast_boxes_follow_the_busy_peers_and_frames_stay_in_order() {
    let job = new_job(7);
    let settings = [("btl_sm_max_rings", "2")];
    let mut ranks = Vec::from_iter((0..7).map(|rank| attach_with(&job, rank, &settings)));
    let mut sent = [0; 7];
    for busy in [[1, 2], [3, 4], [4, 5], [1, 6]] {
        for _ in 0..100 {
            let mut expected = Vec::new();
            for rank in busy.into_iter().flat_map(|rank| [rank; 3]) {
                sent[rank] += 1;
                assert!(send(&mut ranks[rank], 0, sent[rank]));
                expected.push(format!("{} from {rank}", sent[rank]));
            }
            let mut received = settle(&mut ranks);
            received.sort_by_key(|line| line.chars().last());
            assert_eq!(received, expected);
        }
        assert_eq!(holders_of_fast_boxes(&ranks), busy);
    }
}

#[test]
fn peers_that_are_equally_busy_do_not_take_turns_at_the_fast_boxes() {
    let job = new_job(7);
    let settings = [("btl_sm_max_rings", "2")];
    let mut ranks = Vec::from_iter((0..7).map(|rank| attach_with(&job, rank, &settings)));
    for round in 0..500 {
        assert!(ranks[1..].iter_mut().all(|rank| send(rank, 0, round)));
        assert_eq!(settle(&mut ranks).len(), 6);
        assert!(round < 20 || holders_of_fast_boxes(&ranks) == [1, 2]);
    }
}

#[test]
fn a_write_to_a_word_wakes_only_the_ranks_that_sleep_for_it() {
    let job = new_job(5);
    let mut ranks = [0, 1, 2, 3, 4].map(|rank| attach(&job, rank));
    let [word, other] = [1, 2].map(|id: u64| WordId(id.try_into().unwrap()));
    let awaited = [
        AwaitedWords::One(word),
        AwaitedWords::One(other),
        AwaitedWords::Several,
        AwaitedWords::None,
    ];
    for (rank, words) in ranks[1..].iter_mut().zip(awaited) {
        rank.set_awaited_words(words);
        assert_ne!(rank.arm(), Sleep::No);
    }
    ranks[0].notify(word);
    let is_woken = |rank: &Sm| rustix::io::read(rank.descriptor().unwrap(), &mut [0; 8]).is_ok();
    assert_eq!(ranks.each_ref().map(is_woken), [false, true, false, true, false]);
}

#[test]
fn the_rings_and_fragment_buffers_of_a_rank_take_under_3_75_mib_on_a_host_of_any_size() {
    let registry = Registry::with_values(&[COMPONENT], [("btl_sm_area_size", "0")]).unwrap();
    for ranks in [1, 2, 4, 9, 17, 256, 4096] {
        let each = segment::SegmentLayout::new(ranks, &Settings::read(&registry)).bytes() / ranks;
        assert!(each < 15 << 18, "{each} bytes for each of {ranks}");
    }
}
