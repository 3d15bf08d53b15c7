//! What the measuring ranks report, as a line of JSON each.

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    Job {
        ranks: usize,
        hosts: usize,
        cells: usize,
    },
    Cell(Cell),
    /// The geometric mean of the round trips of some sizes, in seconds.
    RoundTrip {
        btl: String,
        eager_limit: usize,
        seconds: f64,
    },
}

/// One collective at one size. Each list has the seconds for a call, from batches that took turns.
#[derive(Debug, Serialize, Deserialize)]
pub struct Cell {
    pub collective: String,
    /// As the rules count them.
    pub bytes: usize,
    /// With the user's rules and forced algorithms, and without.
    pub current: Vec<f64>,
    pub default: Vec<f64>,
    pub algorithms: Vec<(String, Vec<f64>)>,
    /// New samples of the default and of the algorithm that beat it, if one did.
    pub rematch: Vec<Vec<f64>>,
}
