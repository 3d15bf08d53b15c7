//! `convoy tune`: measures on the user's hosts, and writes the settings that beat the defaults.

mod decide;
mod findings;
mod measure;
mod record;

use std::ffi::OsString;
use std::io::{BufRead, BufReader, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Instant;

pub use findings::Findings;

use crate::Result;

const USAGE: &str = "\
Usage: convoy tune [--budget SECONDS] [--output DIRECTORY] [MPIEXEC OPTIONS]

Measures the collective algorithms and the eager limits on the ranks that mpiexec would start with
the same options, and writes tuned.conf and tuned-rules.json for `mpiexec --tune tuned.conf`.

  --budget SECONDS     About how long to measure, from 1 to 86400 (default 60)
  --output DIRECTORY   Where to write, which every host must see (default .)";

/// What makes this program a measuring rank.
const RANK_FLAG: &str = "--as-rank";
const EAGER_BTLS: [&str; 2] = ["sm", "tcp"];
/// The eager limits to try, as multiples of the default. None is lower: a program that counts on
/// its sends being buffered could hang.
const EAGER_FACTORS: [usize; 3] = [1, 4, 16];
const EAGER_ROUNDS: usize = 9;
/// Of the budget.
const COLLECTIVES_SHARE: f64 = 0.7;

pub fn run(arguments: &[OsString]) -> Result<u8> {
    if arguments.first().is_some_and(|word| word == RANK_FLAG) {
        let seconds = arguments.get(1).and_then(|word| word.to_str()?.parse().ok());
        return measure::run(seconds).map(|()| 0).map_err(|error| error.to_string());
    }
    let Some(mut tuner) = Tuner::parse(arguments)? else { return crate::answer(USAGE) };
    let (parameters, rules) = tuner.paths()?;
    tuner.measure()?;
    replace(&rules, &tuner.findings.rules())?;
    replace(&parameters, &tuner.findings.parameters(&rules))?;
    let usage = format!("mpiexec --tune {}", tuner.output.join("tuned.conf").display());
    crate::answer(format!("{}To use the result: {usage}", tuner.findings.report()))
}

struct Tuner {
    budget: f64,
    output: PathBuf,
    /// For mpiexec.
    options: Vec<OsString>,
    begun: Instant,
    findings: Findings,
}

impl Tuner {
    /// None if help was asked for.
    fn parse(arguments: &[OsString]) -> Result<Option<Self>> {
        let (mut budget, mut output, mut options) = (60.0, PathBuf::from("."), Vec::new());
        let mut words = arguments.iter();
        while let Some(word) = words.next() {
            let text = word.to_string_lossy();
            let (name, joined) =
                text.split_once('=').map_or((&*text, None), |it| (it.0, Some(it.1)));
            let mut value = || {
                let value = joined.map(OsString::from).or_else(|| words.next().cloned());
                value.ok_or_else(|| format!("{name} needs a value"))
            };
            match name {
                "--help" | "-h" => return Ok(None),
                "--output" => output = value()?.into(),
                "--budget" => {
                    let value = value()?;
                    let seconds = value.to_str().and_then(|it| it.parse().ok());
                    budget =
                        seconds.filter(|it| (1.0..=86_400.0).contains(it)).ok_or_else(|| {
                            format!("--budget takes from 1 to 86400 seconds, not {value:?}")
                        })?;
                }
                _ => options.push(word.clone()),
            }
        }
        Ok(Some(Self {
            budget,
            output,
            options,
            begun: Instant::now(),
            findings: Findings::default(),
        }))
    }

    /// The parameter file and the rules file. Checked first, so that no measurement is wasted.
    fn paths(&self) -> Result<(PathBuf, PathBuf)> {
        let prepare = || {
            std::fs::create_dir_all(&self.output)?;
            rustix::fs::access(&self.output, rustix::fs::Access::WRITE_OK)?;
            self.output.canonicalize()
        };
        let shown = self.output.display();
        let directory = prepare().map_err(|cause| format!("cannot write in {shown}: {cause}"))?;
        if directory.to_str().is_none_or(|path| path.contains(['"', ',', '\n', '\r'])) {
            return Err(format!(
                "the path of {shown} must be UTF-8 with no quotation mark, comma or line break; \
                 choose another with --output"
            ));
        }
        Ok((directory.join("tuned.conf"), directory.join("tuned-rules.json")))
    }

    fn measure(&mut self) -> Result<()> {
        self.job(&[], Some(self.budget * COLLECTIVES_SHARE))?;
        // A limit is fixed when a job starts, so each sample takes a job.
        let defaults =
            convoy_core::mca::Registry::with_values(&convoy_runtime::descriptors(), [("", ""); 0])
                .map_err(|error| error.to_string())?;
        for factor in EAGER_FACTORS.repeat(EAGER_ROUNDS) {
            let settings = EAGER_BTLS.map(|btl| {
                let name = format!("btl_{btl}_eager_limit");
                let limit = factor * defaults.get::<usize>(&name).unwrap_or(0);
                ["--mca".into(), name, limit.to_string()]
            });
            self.job(settings.as_flattened(), None)?;
            if self.elapsed() > self.budget {
                break;
            }
        }
        Ok(())
    }

    fn job(&mut self, settings: &[String], seconds: Option<f64>) -> Result<()> {
        let mut command = crate::own_mpiexec(&self.options)?;
        command.args(settings).arg(crate::own_path()?).args(["tune", RANK_FLAG]);
        command.args(seconds.map(|it| it.to_string())).stdout(Stdio::piped());
        let mut child =
            command.spawn().map_err(|cause| format!("cannot start mpiexec: {cause}"))?;
        let lines =
            child.stdout.take().into_iter().flat_map(|out| BufReader::new(out).split(b'\n'));
        for line in lines.map_while(Result::ok) {
            // An option such as --tag-output puts words of its own in front.
            let start = line.iter().position(|&byte| byte == b'{').unwrap_or(0);
            if let Ok(record) = serde_json::from_slice(&line[start..]) {
                self.findings.add(record);
                self.show_progress();
            }
        }
        let status = child.wait().map_err(|cause| format!("cannot wait for mpiexec: {cause}"))?;
        draw("");
        if !status.success() {
            return Err(format!("the measuring job failed ({status}), and nothing was written"));
        } else if self.findings.ranks == 0 {
            return Err("no measurements came; pass mpiexec's options without a program".into());
        }
        Ok(())
    }

    fn elapsed(&self) -> f64 {
        self.begun.elapsed().as_secs_f64()
    }

    fn show_progress(&self) {
        const WIDTH: usize = 30;
        let Findings { cells, expected_cells, .. } = &self.findings;
        let measured = COLLECTIVES_SHARE * cells.len() as f64 / *expected_cells as f64;
        let done = measured.max(self.elapsed() / self.budget).min(1.0);
        let subject = cells.last().filter(|_| cells.len() < *expected_cells);
        let subject =
            subject.map_or(if cells.is_empty() { "" } else { "eager limits" }, |it| &it.collective);
        let bar = "#".repeat((done * WIDTH as f64) as usize);
        draw(&format!("[{bar:WIDTH$}] {:3.0}% {subject}", done * 100.0));
    }
}

/// Replaces the terminal's last line.
fn draw(line: &str) {
    if std::io::stderr().is_terminal() {
        let _ = write!(std::io::stderr(), "\r{line}\x1b[K");
    }
}

/// A job that starts meanwhile reads the old file or the new one, and never a part.
fn replace(path: &Path, text: &str) -> Result<()> {
    let draft = path.with_extension(format!("{}.new", std::process::id()));
    std::fs::write(&draft, text).and_then(|()| std::fs::rename(&draft, path)).map_err(|cause| {
        let _ = std::fs::remove_file(&draft);
        format!("cannot write {}: {cause}", path.display())
    })
}
