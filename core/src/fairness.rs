//! When those who could take a lock leave it to one who has waited for it.
//!
//! If they never did, readers whose holds overlap would starve a writer. If they always did, a
//! reader whom a holder waits for would deadlock behind the writer. So they give way during the
//! first half of periods that double, one of which is long enough for the holders to finish.

use std::time::Duration;

/// Half of it outlasts a scheduler's time slice, so the first period usually suffices.
const FIRST_PERIOD: Duration = Duration::from_millis(16);

/// How much longer to give way to one who has `waited`. Zero means that the lock may be taken.
pub fn deferral(waited: Duration) -> Duration {
    let (mut into_period, mut period) = (waited, FIRST_PERIOD);
    while into_period >= period {
        (into_period, period) = (into_period - period, period.saturating_mul(2));
    }
    (period / 2).saturating_sub(into_period)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_of_giving_way_double_and_each_is_followed_by_one_of_taking() {
        let at = |waited| deferral(Duration::from_millis(waited)).as_millis();
        assert_eq!([0, 7, 8, 15, 16, 31, 32, 47, 48, 80].map(at), [8, 1, 0, 0, 16, 1, 0, 0, 32, 0]);
    }
}
