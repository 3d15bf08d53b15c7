//! The values of `--map-by`, `--rank-by` and `--bind-to`.

use convoy_topology::Level;

use crate::Result;
use crate::text::count;

const OBJECTS: &str = "package, numa, core or hwthread";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum MapBy {
    /// Fills each host's slots before the next's.
    #[default]
    Slot,
    /// As `Slot`, and within a host takes its objects in turn.
    Object(Level),
    /// Takes the hosts in turn, while they have slots.
    Node,
    /// This many ranks on each object, whatever the slots.
    PerObject(u32, Level),
}

/// A number of ranks for each host, which takes the place of its slots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PerHost {
    AtMost(u32),
    /// Ranks that are left over go round the hosts again.
    EachRound(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RankBy {
    Slot,
    Node,
    /// All the ranks of one object, then of the next.
    Fill,
    /// A host's objects in turn, then the next host's.
    Object,
    /// The objects of all hosts in turn.
    Span,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    pub map_by: MapBy,
    pub per_host: Option<PerHost>,
    pub rank_by: Option<RankBy>,
    /// [`Level::Host`] is no binding at all.
    pub bind_to: Option<Level>,
    pub cpus_per_rank: Option<u32>,
    /// Hardware threads count as CPUs, in place of cores.
    pub use_threads: bool,
    pub no_oversubscription: bool,
    /// Mpiexec's own host gets no rank.
    pub no_local: bool,
}

impl Policy {
    /// What slots and `PE=n` count.
    pub fn cpu(&self) -> Level {
        let on_threads = matches!(
            self.map_by,
            MapBy::Object(Level::Thread) | MapBy::PerObject(_, Level::Thread)
        );
        if self.use_threads || on_threads { Level::Thread } else { Level::Core }
    }

    pub fn set_mapping(&mut self, text: &str) -> Result<()> {
        let text = text.to_ascii_lowercase();
        let mut parts = text.split([':', ',']);
        match parts.next().unwrap_or_default() {
            "" => {}
            "slot" => self.map_by = MapBy::Slot,
            "node" => self.map_by = MapBy::Node,
            "ppr" => {
                let (number, object) =
                    parts.next().zip(parts.next()).ok_or("write ppr:N:OBJECT")?;
                let level = if object == "node" { Some(Level::Host) } else { level(object) };
                let level =
                    level.ok_or_else(|| format!("{object:?} is not one of node, {OBJECTS}"))?;
                self.map_by = MapBy::PerObject(count(number, 1)?, level);
            }
            object => {
                let unknown =
                    || format!("{object:?} is not one of slot, node, ppr:N:OBJECT, {OBJECTS}");
                self.map_by = MapBy::Object(level(object).ok_or_else(unknown)?);
            }
        }
        for modifier in parts {
            match modifier.split_once('=').unwrap_or((modifier, "")) {
                ("pe", number) => self.cpus_per_rank = Some(count(number, 1)?),
                ("oversubscribe", "") => self.no_oversubscription = false,
                ("nooversubscribe", "") => self.no_oversubscription = true,
                ("hwtcpus", "") => self.use_threads = true,
                ("corecpus", "") => self.use_threads = false,
                ("nolocal", "") => self.no_local = true,
                _ => {
                    return Err(format!(
                        "{modifier:?} is not one of PE=N, [NO]OVERSUBSCRIBE, HWTCPUS, CORECPUS and NOLOCAL"
                    ));
                }
            }
        }
        Ok(())
    }

    pub fn set_ranking(&mut self, text: &str) -> Result<()> {
        self.rank_by = Some(match text.to_ascii_lowercase().as_str() {
            "slot" => RankBy::Slot,
            "node" => RankBy::Node,
            "fill" => RankBy::Fill,
            "span" => RankBy::Span,
            object => match level(object) {
                Some(Level::Core | Level::Thread) => RankBy::Fill,
                Some(_) => RankBy::Object,
                None => {
                    return Err(format!(
                        "{text:?} is not one of slot, node, fill, span, {OBJECTS}"
                    ));
                }
            },
        });
        Ok(())
    }

    pub fn set_binding(&mut self, text: &str) -> Result<()> {
        let text = text.to_ascii_lowercase();
        let mut parts = text.split([':', ',']);
        let object = parts.next().unwrap_or_default();
        let level = if object == "none" { Some(Level::Host) } else { level(object) };
        self.bind_to =
            Some(level.ok_or_else(|| format!("{object:?} is not one of none, {OBJECTS}"))?);
        // Overloading is always allowed, and binding always supported.
        for modifier in
            parts.filter(|part| !["overload-allowed", "overload", "if-supported"].contains(part))
        {
            let unknown =
                |_| format!("{modifier:?} is not a count, overload-allowed or if-supported");
            self.cpus_per_rank = Some(count(modifier, 1).map_err(unknown)?);
        }
        Ok(())
    }
}

fn level(name: &str) -> Option<Level> {
    match name {
        "package" | "socket" => Some(Level::Package),
        "numa" => Some(Level::Numa),
        "core" => Some(Level::Core),
        "hwthread" | "thread" => Some(Level::Thread),
        _ => None,
    }
}
