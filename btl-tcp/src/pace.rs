//! Decides which polls make a system call, and which call.
//!
//! This BTL is polled in the same loop as shared memory, so an idle poll must cost next to nothing.
//! Yet a reply should be read by the first `recv` after it lands, with no `epoll_wait` before it.

use rustix::time::{ClockId, clock_gettime};

/// The most polls from one look at epoll to the next: with no peer, with peers that are all quiet,
/// and while hot sockets are being read.
const ALONE_GAP: u32 = 1024;
const QUIET_GAP: u32 = 32;
const HOT_GAP: u32 = 16;

/// How many polls in a row must find a hot socket empty before it is left to epoll.
const HEAT: u32 = 512;

/// A reading of a clock that costs a few loads, and moves every few milliseconds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Tick(i64, i64);

impl Tick {
    #[inline]
    pub fn now() -> Self {
        let time = clock_gettime(ClockId::MonotonicCoarse);
        Self(time.tv_sec, time.tv_nsec)
    }
}

#[derive(Clone, Copy)]
pub enum Activity {
    Alone,
    Quiet,
    Hot,
}

/// When to look at epoll. The gap doubles each time that a look finds nothing.
pub struct Pace {
    gap: u32,
    countdown: u32,
    looked_at: Tick,
    /// A poll that misses something costs a whole turn on the CPU.
    crowded: bool,
}

impl Pace {
    pub fn new(crowded: bool) -> Self {
        Self { gap: 1, countdown: 0, looked_at: Tick::default(), crowded }
    }

    /// The clock is for a program that polls only now and then.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        self.countdown = self.countdown.saturating_sub(1);
        self.countdown == 0 || Tick::now() != self.looked_at
    }

    pub fn hurry(&mut self) {
        self.countdown = 0;
    }

    pub fn note_look(&mut self, found: bool) {
        self.gap = if found { 1 } else { self.gap * 2 };
        self.countdown = self.gap;
        self.looked_at = Tick::now();
    }

    #[inline]
    pub fn suit(&mut self, activity: Activity) {
        let longest = match activity {
            Activity::Alone => ALONE_GAP,
            _ if self.crowded => 1,
            Activity::Quiet => QUIET_GAP,
            Activity::Hot => HOT_GAP,
        };
        self.gap = self.gap.min(longest);
        self.countdown = self.countdown.min(longest);
    }
}

/// The links that delivered last, with the polls that each has left. Every poll reads them.
///
/// Two serve a ring or a pair. With more, one look at epoll is cheaper than a read of each.
#[derive(Default)]
pub struct Hot([(usize, u32); 2]);

impl Hot {
    #[inline]
    pub fn touch(&mut self, link: usize) {
        let known = self.0.iter().position(|&(key, heat)| key == link && heat > 0);
        let colder = usize::from(self.0[1].1 < self.0[0].1);
        self.0[known.unwrap_or(colder)] = (link, HEAT);
    }

    /// Counts a poll, and gives the links to read in it.
    #[inline]
    pub fn cool(&mut self) -> impl Iterator<Item = usize> + use<> {
        let links = self.links();
        self.0.iter_mut().for_each(|(_, heat)| *heat = heat.saturating_sub(1));
        links
    }

    #[inline]
    pub fn links(&self) -> impl Iterator<Item = usize> + use<> {
        self.0.into_iter().filter_map(|(link, heat)| (heat > 0).then_some(link))
    }
}
