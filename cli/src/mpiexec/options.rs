//! Reads mpiexec's command line. The options themselves are in [`super::table`].

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::spawned::Descent;
use super::table;
use crate::plan::hosts::Selection;
use crate::plan::policy::Policy;
use crate::plan::soft::Soft;
use crate::{Result, shell, text};

/// A variable for the ranks. With no value it takes mpiexec's own, and may end in `*`.
pub type Export = (OsString, Option<OsString>);
pub type PolicyChange = Box<dyn Fn(&mut Policy) -> Result<()>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Question {
    Help,
    Version,
}

#[derive(Clone, Copy)]
pub enum StdinTarget {
    Rank(u32),
    All,
    Nobody,
}

impl Default for StdinTarget {
    fn default() -> Self {
        Self::Rank(0)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Style {
    /// The number of a spawned job.
    pub job: Option<String>,
    pub tag: bool,
    pub prepend_rank: bool,
    pub timestamp: bool,
    pub merge_stderr: bool,
    pub directory: Option<PathBuf>,
}

/// One program, and the options that are its alone.
#[derive(Default)]
pub struct Section {
    pub command: Vec<OsString>,
    pub count: Option<u32>,
    pub hosts: Selection,
    pub directory: Option<PathBuf>,
    pub exports: Vec<Export>,
    /// Only a spawn gives these: where to look for the program first, which numbers of ranks up to
    /// `count` will do, and `MPI_APPNUM`.
    pub search: Vec<PathBuf>,
    pub soft: Option<Soft>,
    pub app_number: Option<u32>,
}

#[derive(Default)]
pub struct Options {
    pub question: Option<Question>,
    pub sections: Vec<Section>,
    /// The section that is being read.
    pub section: Section,
    pub exports: Vec<Export>,
    pub export_all: bool,
    pub mca: Vec<(String, String)>,
    pub tune: Vec<PathBuf>,
    /// To be made in order, on top of what the parameters say.
    pub policy: Vec<PolicyChange>,
    pub report_bindings: bool,
    pub dry_run: bool,
    pub prefix: Option<PathBuf>,
    pub stdin: StdinTarget,
    pub style: Style,
    pub timeout: Option<u32>,
    pub appfile: Option<PathBuf>,
    pub descent: Option<Descent>,
}

impl Options {
    pub fn parse(arguments: &[OsString]) -> Result<Self> {
        let mut options = Self::default();
        options.read(arguments.iter().cloned().collect())?;
        if let Some(path) = options.appfile.take() {
            for (line, number) in text::read_file("application file", &path)?.lines().zip(1..) {
                let words =
                    shell::split(line).map(|words| words.into_iter().map(Into::into).collect());
                let read = words.and_then(|words| options.read(words));
                read.map_err(|problem| format!("{}, line {number}: {problem}", path.display()))?;
            }
            if options.sections.is_empty() && options.question.is_none() {
                return Err(format!("the application file {} names no program", path.display()));
            }
            if options.appfile.is_some() {
                return Err(format!(
                    "{} names another application file, which it may not",
                    path.display()
                ));
            }
        }
        if options.question.is_none() {
            options.check()?;
        }
        Ok(options)
    }

    fn check(&self) -> Result<()> {
        let Section { count, hosts, directory, exports, .. } = &self.section;
        let dangling = count.is_some() || directory.is_some() || !exports.is_empty();
        if self.sections.is_empty() || dangling || !hosts.list.is_empty() || !hosts.files.is_empty()
        {
            return Err("no program was given; try `mpiexec -n 2 ./program`, or --help".into());
        }
        Ok(())
    }

    fn read(&mut self, mut words: VecDeque<OsString>) -> Result<()> {
        while self.question.is_none()
            && let Some(word) = words.pop_front()
        {
            if word.as_bytes().starts_with(b"-") && word != "--" {
                self.read_option(&word, &mut words)?;
                continue;
            }
            if word != "--" {
                words.push_front(word);
            }
            let command = std::iter::from_fn(|| words.pop_front()).take_while(|word| word != ":");
            self.section.command = command.collect();
            if self.section.command.first().is_none_or(|program| program.is_empty()) {
                return Err("a program's name is missing or empty".into());
            }
            self.sections.push(std::mem::take(&mut self.section));
        }
        Ok(())
    }

    /// One dash does as well as two, and the first value may follow `=`.
    fn read_option(&mut self, word: &OsStr, words: &mut VecDeque<OsString>) -> Result<()> {
        let (mut spelling, mut attached) = split_assignment(word);
        // `-n4`, as srun has it.
        if let Some(digits) = word.to_str().and_then(|word| word.strip_prefix("-n"))
            && digits.parse::<u64>().is_ok()
        {
            (spelling, attached) = ("-n".into(), Some(digits.into()));
        }
        let spelling = spelling.to_string_lossy();
        let option = table::find(&spelling)?;
        let mut values = Vec::from_iter(attached);
        let wanted = option.values.split_whitespace().count();
        if values.len() > wanted {
            return Err(format!("{spelling} takes no value"));
        }
        while values.len() < wanted {
            // Hydra takes `-genv NAME=VALUE` as well as `-genv NAME VALUE`.
            if let [first] = &values[..]
                && let (name, Some(value)) = split_assignment(first)
            {
                values = vec![name, value];
                continue;
            }
            values.push(
                words.pop_front().ok_or_else(|| format!("{spelling} needs {}", option.values))?,
            );
        }
        (option.apply)(self, &values).map_err(|problem| format!("{spelling}: {problem}"))
    }
}

/// Splits at the first `=`.
pub fn split_assignment(word: &OsStr) -> Export {
    let mut parts = word
        .as_bytes()
        .splitn(2, |&byte| byte == b'=')
        .map(|part| OsStr::from_bytes(part).to_owned());
    (parts.next().unwrap_or_default(), parts.next())
}

pub fn parse_seconds(text: &str) -> Result<u32> {
    text.trim().parse().map_err(|_| format!("{text:?} is not a whole number of seconds"))
}
