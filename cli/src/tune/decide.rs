//! Which of the measured choices are better than the default, beyond the noise.

use super::record::Cell;

/// The fewest samples of each side that can show a difference.
pub const LEAST_SAMPLES: usize = 7;
/// A smaller gain is not worth a rule, however steady it is.
const LEAST_SPEEDUP: f64 = 1.05;

fn quantile(samples: &[f64], fraction: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = fraction * sorted.len().saturating_sub(1) as f64;
    // Rounding away from the middle widens the spread, which errs on the side of no change.
    let index = if fraction < 0.5 { place.floor() } else { place.ceil() };
    sorted.get(index as usize).copied().unwrap_or(f64::NAN)
}

pub fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

/// Whether the slower quartile of `samples` beats the faster one of `others`.
fn beats(samples: &[f64], others: &[f64]) -> bool {
    samples.len().min(others.len()) >= LEAST_SAMPLES
        && quantile(samples, 0.75) < quantile(others, 0.25)
        && median(samples) * LEAST_SPEEDUP <= median(others)
}

/// The fastest of the challengers that beat the default.
pub fn winner<'a, T>(
    default: &[f64],
    challengers: &'a [(T, Vec<f64>)],
) -> Option<&'a (T, Vec<f64>)> {
    let winners = challengers.iter().filter(|(_, samples)| beats(samples, default));
    winners.min_by(|(_, one), (_, other)| median(one).total_cmp(&median(other)))
}

/// How many times as fast `after` is. A difference within the noise counts as none.
pub fn speedup(before: &[f64], after: &[f64]) -> f64 {
    if beats(after, before) || beats(before, after) { median(before) / median(after) } else { 1.0 }
}

impl Cell {
    pub fn leader(&self) -> Option<&(String, Vec<f64>)> {
        winner(&self.default, &self.algorithms)
    }

    /// Among hundreds of comparisons some are won by luck, so a leader must win a second time.
    pub fn winner(&self) -> Option<&(String, Vec<f64>)> {
        self.leader()
            .filter(|_| matches!(&*self.rematch, [default, leader] if beats(leader, default)))
    }

    /// The seconds with the defaults, and with the written rules. A winner's are from the rematch,
    /// since the samples that made it the fastest of many flatter it.
    pub fn before_and_after(&self) -> (f64, f64) {
        match (self.winner(), &*self.rematch) {
            (Some(_), [default, winner]) => (median(default), median(winner)),
            _ => (median(&self.default), median(&self.default)),
        }
    }

    pub fn gain_over_default(&self) -> f64 {
        let (before, after) = self.before_and_after();
        self.winner().map_or(1.0, |_| before / after)
    }

    /// Settings that are as fast as the winner, or as the defaults, are taken to be those.
    pub fn gain_over_current(&self) -> f64 {
        let tuned = self.winner().map_or(&self.default, |(_, samples)| samples);
        match (speedup(&self.current, tuned), speedup(&self.current, &self.default)) {
            (1.0, _) => 1.0,
            (_, 1.0) => self.gain_over_default(),
            (gain, _) => gain,
        }
    }
}

pub fn geometric_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len().max(1) as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}
