//! Decides which polls make a system call, and which call they make.
//!
//! This BTL is polled in the same loop as shared memory, so an idle poll must cost next to nothing.
//! Yet a reply should be read by the first `recv` after it arrives, with no `epoll_wait` before it.
//! So most polls skip epoll, and the endpoints that delivered last are *hot*: every poll reads
//! them.

use rustix::time::{ClockId, clock_gettime};

/// The most polls between two calls of `epoll_wait` when the process has no endpoint. Only a new
/// connection can arrive then, and shared memory should not pay for looking.
const MAX_INTERVAL_WITHOUT_ENDPOINTS: u32 = 1024;
/// The same limit when no endpoint is hot. It bounds the delay of a message that was not expected.
const MAX_INTERVAL_WHEN_IDLE: u32 = 32;
/// The same limit while endpoints are hot. It is lower because each poll then makes a system call,
/// and so takes longer.
const MAX_INTERVAL_WHEN_HOT: u32 = 16;

/// The number of polls after its last input for which an endpoint stays hot. That many reads
/// outlast a round trip within a cluster, so a ping-pong never goes back to epoll.
const HOT_POLLS: u32 = 512;

/// A reading of `CLOCK_MONOTONIC_COARSE`, which costs a few loads and advances every few
/// milliseconds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct CoarseTime {
    seconds: i64,
    nanoseconds: i64,
}

impl CoarseTime {
    #[inline]
    pub fn now() -> Self {
        let time = clock_gettime(ClockId::MonotonicCoarse);
        Self { seconds: time.tv_sec, nanoseconds: time.tv_nsec }
    }
}

/// How busy the endpoints are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EndpointActivity {
    NoEndpoints,
    Idle,
    Hot,
}

/// Whether a call of `epoll_wait` was needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EpollResult {
    /// It reported input or a connection that polls without epoll would have missed.
    Useful,
    NothingNew,
}

/// Decides which polls call `epoll_wait`. After a call that was needed, every poll does so for as
/// long as an endpoint stays hot, since a rank with many peers gets most of its input that way.
/// The interval then doubles whenever a call finds nothing new.
pub struct EpollSchedule {
    interval: u32,
    calls_before_doubling: u32,
    polls_left: u32,
    last_call: CoarseTime,
    /// The host has more ranks than CPUs. A poll that misses a message then costs a whole time
    /// slice, so every poll calls `epoll_wait`.
    is_oversubscribed: bool,
}

impl EpollSchedule {
    pub fn new(is_oversubscribed: bool) -> Self {
        Self {
            interval: 1,
            calls_before_doubling: 0,
            polls_left: 0,
            last_call: CoarseTime::default(),
            is_oversubscribed,
        }
    }

    /// Counts a poll, and returns whether it should call `epoll_wait`. The clock makes sure that
    /// a program which seldom polls does not wait for the whole interval.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        self.polls_left = self.polls_left.saturating_sub(1);
        self.polls_left == 0 || CoarseTime::now() != self.last_call
    }

    pub fn make_due_now(&mut self) {
        self.polls_left = 0;
    }

    pub fn record_call(&mut self, result: EpollResult) {
        match result {
            EpollResult::Useful => (self.interval, self.calls_before_doubling) = (1, HOT_POLLS),
            EpollResult::NothingNew if self.calls_before_doubling > 0 => {
                self.calls_before_doubling -= 1
            }
            EpollResult::NothingNew => self.interval *= 2,
        }
        self.polls_left = self.interval;
        self.last_call = CoarseTime::now();
    }

    #[inline]
    pub fn limit_interval(&mut self, activity: EndpointActivity) {
        let limit = match activity {
            EndpointActivity::NoEndpoints => MAX_INTERVAL_WITHOUT_ENDPOINTS,
            _ if self.is_oversubscribed => 1,
            EndpointActivity::Idle => MAX_INTERVAL_WHEN_IDLE,
            EndpointActivity::Hot => MAX_INTERVAL_WHEN_HOT,
        };
        self.interval = self.interval.min(limit);
        self.polls_left = self.polls_left.min(limit);
    }
}

#[derive(Clone, Copy, Default)]
struct HotEndpoint {
    key: usize,
    /// The entry is unused when this is 0.
    polls_left: u32,
}

/// The endpoints that delivered last. Two are enough for a pair of ranks or a ring of them. With
/// more, one `epoll_wait` is cheaper than a read of each.
#[derive(Default)]
pub struct HotEndpoints([HotEndpoint; 2]);

impl HotEndpoints {
    /// Makes an endpoint hot, in place of the one that has been idle longer.
    #[inline]
    pub fn insert(&mut self, key: usize) {
        let present =
            self.0.iter().position(|endpoint| endpoint.key == key && endpoint.polls_left > 0);
        let older = usize::from(self.0[1].polls_left < self.0[0].polls_left);
        self.0[present.unwrap_or(older)] = HotEndpoint { key, polls_left: HOT_POLLS };
    }

    /// Counts a poll, and returns the keys of the endpoints that it should read.
    #[inline]
    pub fn begin_poll(&mut self) -> impl Iterator<Item = usize> + use<> {
        let keys = self.keys();
        for endpoint in &mut self.0 {
            endpoint.polls_left = endpoint.polls_left.saturating_sub(1);
        }
        keys
    }

    #[inline]
    pub fn keys(&self) -> impl Iterator<Item = usize> + use<> {
        self.0.into_iter().filter_map(|endpoint| (endpoint.polls_left > 0).then_some(endpoint.key))
    }
}
