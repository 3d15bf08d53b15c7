//! One case of a test program, under `mpiexec`.

use super::outcome::Outcome;
use super::script::Script;

/// The BTLs that can join two ranks of this machine.
pub const FABRICS: [&str; 2] = ["sm", "tcp"];

#[derive(Clone)]
pub struct Job {
    program: &'static str,
    /// The case's name, and its arguments.
    case: String,
    ranks: usize,
    options: String,
}

impl Job {
    /// A job of two ranks.
    pub fn new(program: &'static str, case: &str) -> Self {
        Self { program, case: case.into(), ranks: 2, options: String::new() }
    }

    pub fn ranks(self, ranks: usize) -> Self {
        Self { ranks, ..self }
    }

    pub fn mca(&self, name: &str, value: &str) -> Self {
        Self { options: format!("{} --mca {name} '{value}'", self.options), ..self.clone() }
    }

    pub fn over(&self, fabric: &str) -> Self {
        self.mca("btl", &format!("self,{fabric}"))
    }

    pub fn run(&self) -> Outcome {
        let Self { program, case, ranks, options } = self;
        Script::new(format!("mpiexec -n {ranks}{options} ./{program} {case}"))
            .program(program)
            .run()
    }

    #[track_caller]
    pub fn passes(&self) {
        self.run().passes(self.ranks);
    }

    #[track_caller]
    pub fn passes_on_each_fabric(&self) {
        for fabric in FABRICS {
            self.over(fabric).passes();
        }
    }
}
