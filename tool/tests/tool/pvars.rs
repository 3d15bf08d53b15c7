use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use convoy_core::mca::Pvar;
use convoy_tool::{
    CommReader, Error, PvarClass, PvarHandle, PvarValues, Result, SessionHandle, Tool,
};

use crate::{Counters, started};

fn index(tool: &Tool, name: &str) -> i32 {
    (0..).find(|&index| tool.pvar_get_info(index).unwrap().name == name).unwrap()
}

fn open(tool: &Tool, session: SessionHandle, name: &str) -> PvarHandle {
    tool.pvar_handle_alloc(session, index(tool, name), None).unwrap().0
}

fn one(value: u64) -> Result<PvarValues> {
    Ok(PvarValues::UnsignedLongLong(vec![value]))
}

#[test]
fn a_variable_is_found_by_name_and_class() {
    let (tool, _) = started();
    for index in 0..tool.pvar_get_num().unwrap() {
        let info = tool.pvar_get_info(index).unwrap();
        assert_eq!(tool.pvar_get_index(info.name, info.class), Ok(index));
        assert_eq!(tool.pvar_get_index(info.name, PvarClass::State), Err(Error::InvalidName));
    }
    assert!(tool.pvar_get_index("pml_monitoring_messages_count", PvarClass::Size).is_ok());
    assert_eq!(tool.pvar_get_info(-1), Err(Error::InvalidIndex));
}

#[test]
fn all_handles_passes_over_continuous_and_stopped_ones_and_other_sessions() {
    let (tool, registry) = started();
    let counters = Counters::attach(&registry);
    let [ours, theirs] = [(); 2].map(|()| tool.pvar_session_create().unwrap());
    let [sent, idle, bytes, depth] =
        ["pml_sent", "pml_sent", "pml_bytes", "pml_depth"].map(|name| open(&tool, ours, name));
    let other = open(&tool, theirs, "sent_alias");
    assert_eq!(tool.pvar_start(ours, bytes), Err(Error::PvarNoStartStop));
    assert_eq!(tool.pvar_stop(ours, bytes), Err(Error::PvarNoStartStop));
    tool.pvar_start(ours, sent).unwrap();
    tool.pvar_start(theirs, PvarHandle::ALL).unwrap();
    counters.sent.add(2);
    tool.pvar_stop(ours, PvarHandle::ALL).unwrap();
    counters.sent.add(3);
    counters.bytes.add(7);
    counters.depth.set(9);
    let read = || [sent, idle, bytes, depth].map(|handle| tool.pvar_read(ours, handle));
    assert_eq!(read(), [2, 0, 7, 9].map(one));

    tool.pvar_reset(ours, PvarHandle::ALL).unwrap();
    assert_eq!(read(), [0, 0, 0, 9].map(one));
    assert_eq!(tool.pvar_read(theirs, other), one(5));
    assert_eq!(tool.pvar_reset(ours, depth), Err(Error::PvarNoWrite));
    assert_eq!(tool.pvar_readreset(ours, depth), Err(Error::PvarNoWrite));
    assert_eq!(tool.pvar_write(ours, depth, &one(1).unwrap()), Err(Error::PvarNoWrite));
}

#[test]
fn wrong_handles_and_sessions_are_errors() {
    let (tool, _) = started();
    let [ours, theirs] = [(); 2].map(|()| tool.pvar_session_create().unwrap());
    let [freed, live] = [(); 2].map(|()| open(&tool, ours, "pml_sent"));
    tool.pvar_handle_free(ours, freed).unwrap();
    for handle in [freed, PvarHandle(0), PvarHandle::ALL, PvarHandle(usize::MAX)] {
        assert_eq!(tool.pvar_read(ours, handle), Err(Error::InvalidHandle));
        assert_eq!(tool.pvar_handle_free(ours, handle), Err(Error::InvalidHandle));
    }
    assert_eq!(tool.pvar_stop(theirs, live), Err(Error::InvalidHandle));
    tool.pvar_session_free(ours).unwrap();
    assert_eq!(tool.pvar_stop(ours, PvarHandle::ALL), Err(Error::InvalidSession));
    assert_eq!(tool.pvar_session_free(ours), Err(Error::InvalidSession));
}

#[test]
fn timers_are_in_seconds() {
    let (tool, registry) = started();
    let session = tool.pvar_session_create().unwrap();
    let timer = open(&tool, session, "pml_asleep");
    tool.pvar_start(session, timer).unwrap();
    tool.pvar_write(session, timer, &PvarValues::Double(vec![2.0])).unwrap();
    Counters::attach(&registry).asleep.add(Duration::from_millis(250));
    assert_eq!(tool.pvar_read(session, timer), Ok(PvarValues::Double(vec![2.25])));
    for bad in [vec![-1.0], vec![f64::NAN], vec![]] {
        let outcome = tool.pvar_write(session, timer, &PvarValues::Double(bad));
        assert!(matches!(outcome, Err(Error::Invalid(_))));
    }
}

/// The model updates every handle at every event, as the standard describes them.
#[test]
fn counters_and_watermarks_agree_with_a_naive_model() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (tool, registry) = started();
        let counters = Counters::attach(&registry);
        let watermark = seed % 2 == 0;
        let name = if watermark { "pml_deepest" } else { "pml_sent" };
        let mut starting = 0;
        let mut models: Vec<(SessionHandle, PvarHandle, bool, u64)> = Vec::new();
        for step in 0..300 {
            if step % 60 == 0 {
                let session = tool.pvar_session_create().unwrap();
                models.push((session, open(&tool, session, name), false, starting));
            }
            for _ in 0..random.u8(..4) {
                let amount = random.u64(..1000);
                counters.sent.add(amount);
                counters.deepest.set(amount);
                starting = if watermark { amount } else { 0 };
                for (_, _, _, value) in models.iter_mut().filter(|model| model.2) {
                    *value = if watermark { amount.max(*value) } else { *value + amount };
                }
            }
            let (session, handle, running, value) = random.choice(&mut models).unwrap();
            let target = if random.bool() { *handle } else { PvarHandle::ALL };
            match random.u8(..6) {
                0 => {
                    tool.pvar_start(*session, target).unwrap();
                    (*running, *value) = (true, starting.max(*value));
                }
                1 => {
                    tool.pvar_stop(*session, target).unwrap();
                    *running = false;
                }
                2 => {
                    tool.pvar_reset(*session, target).unwrap();
                    *value = starting;
                }
                3 => {
                    assert_eq!(tool.pvar_readreset(*session, *handle), one(*value), "seed {seed}");
                    *value = starting;
                }
                _ => assert_eq!(tool.pvar_read(*session, *handle), one(*value), "seed {seed}"),
            }
        }
    }
}

#[test]
fn readreset_loses_no_event_to_a_running_writer() {
    const EVENTS: u64 = 200_000;
    let (tool, registry) = started();
    let session = tool.pvar_session_create().unwrap();
    let bytes = open(&tool, session, "pml_bytes");
    let take = || match tool.pvar_readreset(session, bytes) {
        Ok(PvarValues::UnsignedLongLong(values)) => values[0],
        other => panic!("{other:?}"),
    };
    let counters = Counters::attach(&registry);
    let taken: u64 = std::thread::scope(|scope| {
        scope.spawn(|| (0..EVENTS).for_each(|_| counters.bytes.add(1)));
        (0..2000).map(|_| take()).sum()
    });
    assert_eq!(taken + take(), EVENTS);
}

struct Comm(Weak<Mutex<[u64; 3]>>);

impl CommReader for Comm {
    fn peers(&self) -> usize {
        3
    }

    fn read(&self, _: &Pvar, values: &mut [u64]) -> Result<()> {
        let totals = self.0.upgrade().ok_or(Error::NotAccessible)?;
        values.copy_from_slice(&totals.lock().unwrap()[..values.len()]);
        Ok(())
    }
}

#[test]
fn bound_variables_are_computed_for_their_communicator() {
    let (tool, _) = started();
    let session = tool.pvar_session_create().unwrap();
    let totals = Arc::new(Mutex::new([1, 2, 3]));
    let bind = |name| {
        let comm = Box::new(Comm(Arc::downgrade(&totals)));
        tool.pvar_handle_alloc(session, index(&tool, name), Some(comm)).unwrap()
    };
    let (queue, queue_layout) = bind("posted_recvq_length");
    let (sent, sent_layout) = bind("pml_monitoring_messages_count");
    assert_eq!((queue_layout.count, sent_layout.count), (1, 3));
    tool.pvar_start(session, sent).unwrap();
    *totals.lock().unwrap() = [5, 2, 4];
    tool.pvar_stop(session, sent).unwrap();
    assert_eq!(tool.pvar_read(session, queue), Ok(PvarValues::Unsigned(vec![5])));

    drop(totals);
    assert_eq!(tool.pvar_read(session, queue), Err(Error::NotAccessible));
    assert_eq!(tool.pvar_read(session, sent), Ok(PvarValues::UnsignedLongLong(vec![4, 0, 1])));
    let unbound = tool.pvar_handle_alloc(session, index(&tool, "posted_recvq_length"), None);
    assert!(matches!(unbound, Err(Error::Invalid(_))));
}
