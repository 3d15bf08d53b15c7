//! Open MPI's options whose values are lists of directives.

use libc::{SIGCONT, SIGTSTP};

use super::values::{apply_flag, apply_option};
use crate::Result;
use crate::job::options::Options;
use crate::signals;
use crate::text::{match_keyword, parse_bool};

/// Splits `a,b=1` into pairs of a name and its value.
fn split(list: &str) -> impl Iterator<Item = (&str, &str)> {
    list.split(',').map(|directive| directive.split_once('=').unwrap_or((directive, "")))
}

/// Applies the directives of `--output`.
pub fn apply_output_directives(options: &mut Options, list: &str) -> Result<()> {
    let names = "tag tag-detailed tag-fullname rank timestamp merge-stderr-to-stdout directory \
        filename xml copy nocopy raw";
    let list = list.replace(':', ",");
    for (name, value) in split(&list).filter(|(name, _)| !name.is_empty()) {
        let style = &mut options.style;
        match match_keyword(name, names)? {
            name @ ("directory" | "filename") if value.is_empty() => {
                return Err(format!("write {name}=PATH"));
            }
            "directory" => style.directory = Some(value.into()),
            "filename" => style.file = Some(value.into()),
            _ if !value.is_empty() && !parse_bool(value)? => {}
            "tag" | "tag-fullname" => style.tag = true,
            "tag-detailed" => (style.tag, style.tag_host) = (true, true),
            "rank" => apply_flag(options, "-l")?,
            "timestamp" => style.timestamp = true,
            "merge-stderr-to-stdout" => style.merge_stderr = true,
            "copy" => style.writes_only_to_files = false,
            "nocopy" => style.writes_only_to_files = true,
            "xml" => apply_flag(options, "--xml")?,
            // `raw` changes only how soon an unfinished line is shown.
            _ => {}
        }
    }
    Ok(())
}

/// Applies the directives of `--display`.
pub fn apply_display_directives(options: &mut Options, list: &str) -> Result<()> {
    for (name, _) in split(list) {
        if name.contains(':') {
            return Err("Convoy's reports have only one form; leave the qualifier out".into());
        }
        match match_keyword(name, "allocation bindings map map-devel topo cpus")? {
            "allocation" => options.display.allocation = true,
            "topo" | "cpus" => options.display.topology = true,
            _ => options.display.bindings = true,
        }
    }
    Ok(())
}

/// Applies the directives of `--runtime-options`.
pub fn apply_runtime_directives(options: &mut Options, list: &str) -> Result<()> {
    let names = "donotlaunch timeout spawn-timeout exec-agent default-exec-agent fwd-environment \
        show-progress report-state-on-timeout get-stack-traces aggregate-help-messages \
        error-nonzero-status abort-nonzero-status notifyerrors recoverable autorestart continuous \
        max-restarts output-proctable stop-on-exec stop-in-init stop-in-app \
        report-child-jobs-separately";
    for (name, value) in split(list) {
        let (name, is_on) = (match_keyword(name, names)?, parse_bool(value).unwrap_or(true));
        let outcome = match name {
            "timeout" | "exec-agent" => apply_option(options, name, value),
            "error-nonzero-status" | "abort-nonzero-status" => {
                options.tolerates_nonzero_status = Some(!is_on);
                Ok(())
            }
            "aggregate-help-messages" => Ok(()),
            _ if !is_on => Ok(()),
            "default-exec-agent" => apply_option(options, "--exec-agent", ""),
            "donotlaunch" => apply_flag(options, "--do-not-launch"),
            "notifyerrors" | "recoverable" => apply_flag(options, "--enable-recovery"),
            "autorestart" => apply_flag(options, "--continuous"),
            _ => apply_flag(options, name),
        };
        outcome.map_err(|problem| format!("{name}: {problem}"))?;
    }
    Ok(())
}

/// Checks the list of `--forward-signals`. mpiexec always forwards the same signals, so the list
/// may only name some of those.
pub fn check_forward_signals(list: &str) -> Result<()> {
    for word in list.to_ascii_uppercase().split(',') {
        match signal_named(word) {
            Some(SIGTSTP | SIGCONT) => {}
            Some(signal) if signals::is_forwarded_to_ranks(signal) => {}
            _ => {
                let names = SIGNALS.map(|(name, _)| name).join(", ");
                return Err(format!(
                    "mpiexec always passes on {names}, and no other; use one of those"
                ));
            }
        }
    }
    Ok(())
}

/// Applies the parameter `plm`, with which Open MPI selects its launch component.
pub fn apply_plm_parameter(options: &mut Options, list: &str) -> Result<()> {
    let has = |wanted: &str| list.trim_start_matches('^').split(',').any(|name| name == wanted);
    match (list.starts_with('^'), has("slurm")) {
        (true, false) => Ok(()),
        (false, true) if has("rsh") || has("ssh") => Ok(()),
        (false, true) => apply_option(options, "-launcher", "slurm"),
        (false, false) if has("isolated") => apply_option(options, "-rmk", "user"),
        _ => apply_option(options, "-launcher", "ssh"),
    }
}

const SIGNALS: [(&str, i32); 13] = [
    ("HUP", libc::SIGHUP),
    ("INT", libc::SIGINT),
    ("QUIT", libc::SIGQUIT),
    ("TERM", libc::SIGTERM),
    ("USR1", libc::SIGUSR1),
    ("USR2", libc::SIGUSR2),
    ("ALRM", libc::SIGALRM),
    ("ABRT", libc::SIGABRT),
    ("URG", libc::SIGURG),
    ("XCPU", libc::SIGXCPU),
    ("PWR", libc::SIGPWR),
    ("TSTP", SIGTSTP),
    ("CONT", SIGCONT),
];

fn signal_named(word: &str) -> Option<i32> {
    let named = SIGNALS.iter().find(|(name, _)| *name == word.trim_start_matches("SIG"));
    named.map(|&(_, signal)| signal).or(word.parse().ok())
}

/// Reads the name or number of a signal with which a job can be warned of its end.
pub fn parse_warning_signal(word: &str) -> Result<i32> {
    signal_named(&word.to_ascii_uppercase())
        .filter(|&it| signals::is_forwarded_to_ranks(it))
        .ok_or_else(|| {
            let usable =
                SIGNALS.iter().filter(|&&(_, signal)| signals::is_forwarded_to_ranks(signal));
            format!(
                "{word:?} is none of {}",
                Vec::from_iter(usable.map(|&(name, _)| name)).join(", ")
            )
        })
}
