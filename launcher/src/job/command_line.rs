//! Parses mpiexec's command line and application files, by the rows of [`super::table`].

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::options::{AppContext, Options, split_assignment};
use super::table;
use crate::rendezvous::RendezvousOptions;
use crate::{Result, shell, text};

impl Options {
    pub fn parse(arguments: &[OsString]) -> Result<Self> {
        let mut options = Self::default();
        options.read_arguments(arguments.iter().cloned().collect())?;
        if let Some(path) = options.appfile.take() {
            let text = text::read_file("application file", &path)?;
            for (line, number) in continued_lines(&text) {
                let words =
                    shell::split(&line).map(|words| words.into_iter().map(Into::into).collect());
                let read = words.and_then(|words| options.read_arguments(words));
                read.map_err(|problem| format!("{}, line {number}: {problem}", path.display()))?;
            }
            if options.apps.is_empty() && options.info_option.is_none() {
                return Err(format!("the application file {} names no program", path.display()));
            }
            if options.appfile.is_some() {
                return Err(format!(
                    "{} names another application file, which it may not",
                    path.display()
                ));
            }
        }
        if options.info_option.is_none() {
            options.check_program_given()?;
            // Placement options may also follow the last program, on a line of their own.
            options.apps[0].policy_changes.append(&mut options.current_app.policy_changes);
            let files = options.apps.iter_mut().map(|app| &mut app.hosts.files);
            for files in files.filter(|files| files.is_empty()) {
                files.extend(options.default_hostfile.clone());
            }
        }
        Ok(options)
    }

    fn check_program_given(&self) -> Result<()> {
        let AppContext { count, hosts, directory, environment, .. } = &self.current_app;
        let has_options_without_program =
            count.is_some() || directory.is_some() || !environment.exports.is_empty();
        if self.apps.is_empty() || has_options_without_program || !hosts.is_empty() {
            return Err("no program was given; try `mpiexec -n 2 ./program`, or --help".into());
        }
        Ok(())
    }

    fn read_arguments(&mut self, mut words: VecDeque<OsString>) -> Result<()> {
        while self.info_option.is_none()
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
            self.current_app.command = command.collect();
            if self.current_app.command.first().is_none_or(|program| program.is_empty()) {
                return Err("a program's name is missing or empty".into());
            }
            self.rendezvous.command.extend_from_slice(&self.current_app.command);
            self.apps.push(std::mem::take(&mut self.current_app));
        }
        Ok(())
    }

    /// Reads one option and its values. One dash is as good as two, and the first value may follow
    /// `=`.
    fn read_option(&mut self, word: &OsStr, words: &mut VecDeque<OsString>) -> Result<()> {
        let (mut spelling, mut attached) = split_assignment(word);
        // `-n4` is accepted, as in srun.
        if let Some(digits) = word.to_str().and_then(|word| word.strip_prefix("-n"))
            && digits.parse::<u64>().is_ok()
        {
            (spelling, attached) = ("-n".into(), Some(digits.into()));
        }
        let spelling = spelling.to_string_lossy();
        let option = table::find_option(&spelling)?;
        let mut values = Vec::from_iter(attached);
        let wanted = option.values.split_whitespace().count();
        if values.len() > wanted && !matches!(option.effect, table::Effect::Refused) {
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
        let changes = self.current_app.policy_changes.len();
        let had_hosts = !self.current_app.hosts.is_empty();
        option.apply(self, &values).map_err(|problem| format!("{spelling}: {problem}"))?;
        if !RendezvousOptions::PER_HOST.contains(&option.names) {
            self.rendezvous.command.push(spelling.as_ref().into());
            self.rendezvous.command.extend_from_slice(&values);
        }
        if self.apps.is_empty() && self.current_app.policy_changes.len() > changes {
            self.placement_options.push((spelling.clone().into_owned(), values));
        }
        let gave_hosts = !had_hosts && !self.current_app.hosts.is_empty();
        self.dialect.record_option(&spelling, option.is_hydra_only(&spelling), gave_hosts);
        Ok(())
    }
}

/// Joins each line that ends in a backslash to the next. Returns each joined line with the number
/// of its last part.
fn continued_lines(text: &str) -> Vec<(String, usize)> {
    let (mut lines, mut joined_so_far) = (Vec::new(), String::new());
    for (line, number) in text.lines().chain([""]).zip(1..) {
        match line.strip_suffix('\\').filter(|_| !line.trim_start().starts_with('#')) {
            Some(start) => joined_so_far += start,
            None => lines.push((std::mem::take(&mut joined_so_far) + line, number)),
        }
    }
    lines
}
