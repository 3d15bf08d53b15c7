//! Decides whether a rank that has found nothing to do spins, yields its CPU, or sleeps.
//!
//! A rank with a CPU of its own spins, since a wake-up costs 50 to 80 µs. It cannot be sure that
//! the CPU is its own, so it yields now and then, and learns from how long that takes:
//!
//! - If the yield returns at once, nobody else wants the CPU.
//! - If it returns soon, another waiting rank has had a turn. Such ranks hand the CPU over faster
//!   by yielding than by sleeping, so they go on yielding.
//! - If it takes a time slice, the CPU went to a process that only computes, and yields are paused.
//!   The rank spins meanwhile, unless its waits keep ending only after it has lost the CPU. It is
//!   then in the way of the very rank that it waits for, and sleeps.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// The time between two yields of a rank that has the CPU to itself. It is longer than a round trip
/// over any fast network, and a hundred times as long as such a yield takes.
const SPIN_BETWEEN_YIELDS: Duration = Duration::from_micros(50);
/// A yield this long has let another process run.
const CONTEXT_SWITCH: Duration = Duration::from_micros(2);
/// A rank that is off its CPU for this long has lost it to a process that did not yield back.
const TIME_SLICE: Duration = Duration::from_millis(1);
/// Spinning is paused after this many waits in a row in which the rank has lost its CPU.
const MAX_FUTILE_SPINS: u32 = 3;
/// A rank that shares its CPU polls for this many times less than one that does not.
const OVERSUBSCRIBED_DIVISOR: u32 = 10;
/// Among this many ranks on a CPU that all have work, a yield takes up to one [`TIME_SLICE`].
const RANKS_IN_A_TIME_SLICE: u32 = 4;

pub(crate) struct Idling {
    is_oversubscribed: bool,
    sleep_after: Duration,
    /// A yield this long has gone to a process that did not yield back.
    costly_yield: Duration,
    yields: Backoff,
    spins: Backoff,
    futile_spins: Cell<u32>,
}

/// An unbroken series of polls that have found nothing.
pub(crate) struct IdlePeriod {
    began: Instant,
    next_yield: Instant,
    /// When the rank was last seen to be running.
    last_step: Instant,
    /// Whether the rank has spun while yields were paused, and has lost its CPU in doing so.
    has_spun_in_pause: bool,
    has_lost_cpu: bool,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Step {
    Spin,
    Yield,
    Sleep,
}

impl Idling {
    /// `ranks_per_cpu` is `None` if the rank has a CPU to itself.
    pub fn new(ranks_per_cpu: Option<u32>, sleep_after: Duration) -> Self {
        let slices = ranks_per_cpu.map_or(1, |ranks| ranks.div_ceil(RANKS_IN_A_TIME_SLICE).max(1));
        // The job's own ranks make yields costly whenever they compute, and soon stop doing so.
        let longest_pause = Duration::from_millis(if ranks_per_cpu.is_some() { 64 } else { 2000 });
        Self {
            is_oversubscribed: ranks_per_cpu.is_some(),
            sleep_after: ranks_per_cpu
                .map_or(sleep_after, |_| sleep_after / OVERSUBSCRIBED_DIVISOR * slices),
            costly_yield: TIME_SLICE * slices,
            yields: Backoff::new(longest_pause),
            spins: Backoff::new(longest_pause),
            futile_spins: Cell::new(0),
        }
    }

    pub fn is_oversubscribed(&self) -> bool {
        self.is_oversubscribed
    }

    pub fn begin(&self, now: Instant) -> IdlePeriod {
        let next_yield = if self.is_oversubscribed { now } else { now + SPIN_BETWEEN_YIELDS };
        IdlePeriod {
            began: now,
            next_yield,
            last_step: now,
            has_spun_in_pause: false,
            has_lost_cpu: false,
        }
    }

    /// Says what to do before the next poll. [`Idling::note_yield`] follows a [`Step::Yield`].
    #[inline]
    pub fn next_step(&self, period: &mut IdlePeriod, now: Instant) -> Step {
        period.note_running(now);
        if now < period.next_yield {
            Step::Spin
        } else if now - period.began >= self.sleep_after {
            period.has_spun_in_pause &= period.has_lost_cpu;
            Step::Sleep
        } else if !self.yields.is_paused(now) {
            Step::Yield
        } else if self.is_oversubscribed || self.spins.is_paused(now) {
            Step::Sleep
        } else {
            period.has_spun_in_pause = true;
            Step::Spin
        }
    }

    /// Records a yield that has lasted from the period's last step until `now`.
    pub fn note_yield(&self, period: &mut IdlePeriod, now: Instant) {
        let start = std::mem::replace(&mut period.last_step, now);
        if now - start >= self.costly_yield {
            self.yields.pause(start, now);
        } else if now - start < CONTEXT_SWITCH && !self.is_oversubscribed {
            period.next_yield = now + SPIN_BETWEEN_YIELDS;
        }
    }

    /// Ends a period. It reads the `clock` only if the period shows whether spinning pays.
    #[inline]
    pub fn end(&self, mut period: IdlePeriod, clock: impl FnOnce() -> Instant) {
        if !period.has_spun_in_pause {
            return;
        }
        let now = clock();
        period.note_running(now);
        self.futile_spins.update(|count| if period.has_lost_cpu { count + 1 } else { 0 });
        if self.futile_spins.get() >= MAX_FUTILE_SPINS {
            self.spins.pause(period.began, now);
        }
    }
}

impl IdlePeriod {
    fn note_running(&mut self, now: Instant) {
        let gap = now - std::mem::replace(&mut self.last_step, now);
        self.has_lost_cpu |= self.has_spun_in_pause && gap >= TIME_SLICE;
    }
}

/// Pauses something that has proved costly, for longer each time that it soon does so again.
struct Backoff {
    longest: Duration,
    /// When the last pause ends, and its length.
    last_pause: Cell<Option<(Instant, Duration)>>,
}

impl Backoff {
    /// The first pause is short, since any machine is busy now and then.
    const SHORTEST: Duration = Duration::from_millis(2);
    /// After this long without a pause, the earlier ones are forgotten.
    const FORGET_AFTER: Duration = Duration::from_millis(50);

    fn new(longest: Duration) -> Self {
        Self { longest, last_pause: Cell::new(None) }
    }

    fn is_paused(&self, now: Instant) -> bool {
        self.last_pause.get().is_some_and(|(end, _)| now < end)
    }

    /// Begins a pause after an attempt that has lasted from `start` until `now`.
    fn pause(&self, start: Instant, now: Instant) {
        let recent = self.last_pause.get().filter(|&(end, _)| start - end < Self::FORGET_AFTER);
        let length = recent.map_or(Self::SHORTEST, |(_, last)| self.longest.min(4 * last));
        self.last_pause.set(Some((now + length, length)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A rank on a made-up clock, on which a poll takes a microsecond.
    struct Rank {
        idling: Idling,
        now: Instant,
    }

    impl Rank {
        fn new() -> Self {
            Self { idling: Idling::new(None, Duration::from_millis(10)), now: Instant::now() }
        }

        /// Waits for so many polls, and returns the number of yields and whether it has slept.
        fn wait(
            &mut self,
            polls: u32,
            yield_takes: u64,
            ends_after_losing_cpu: bool,
        ) -> (u32, bool) {
            let (mut period, mut yields, mut has_slept) = (self.idling.begin(self.now), 0, false);
            for _ in 0..polls {
                self.now += Duration::from_micros(1);
                match self.idling.next_step(&mut period, self.now) {
                    Step::Spin => {}
                    Step::Sleep => has_slept = true,
                    Step::Yield => {
                        (self.now, yields) =
                            (self.now + Duration::from_micros(yield_takes), yields + 1);
                        self.idling.note_yield(&mut period, self.now);
                    }
                }
            }
            self.now += 3 * TIME_SLICE * u32::from(ends_after_losing_cpu && !has_slept);
            self.idling.end(period, || self.now);
            (yields, has_slept)
        }
    }

    #[test]
    fn a_rank_with_its_own_cpu_seldom_yields_and_sleeps_only_after_the_limit() {
        assert_eq!(Rank::new().wait(3000, 0, false), (60, false));
        assert!(Rank::new().wait(10_001, 0, false).1);
    }

    #[test]
    fn ranks_that_wait_on_one_cpu_keep_yielding_to_each_other() {
        assert_eq!(Rank::new().wait(149, 5, false), (100, false));
    }

    #[test]
    fn a_rank_beside_a_busy_process_spins() {
        let mut rank = Rank::new();
        let waits = Vec::from_iter((0..1000).map(|index| rank.wait(300, 3000, index % 10 == 9)));
        assert!(waits.iter().all(|&(_, has_slept)| !has_slept));
        assert!(waits.iter().map(|&(yields, _)| yields).sum::<u32>() < 10);
    }

    #[test]
    fn a_rank_that_keeps_the_awaited_one_from_running_sleeps() {
        let mut rank = Rank::new();
        let sleeps = (0..1000).filter(|_| rank.wait(300, 3000, true).1).count();
        assert!(sleeps > 950, "{sleeps}");
    }
}
