//! A communicator's choice of module for each collective function.

use std::fmt;
use std::rc::Rc;

use super::{Call, Collective, Component, Offer, Preference, Team};
use crate::comm::CommSpec;
use crate::group::Group;
use crate::peer::ProcTable;
use crate::task::Task;
use crate::{Error, Result, error};

/// Which of a collective's three functions is called, as in `MPI_Bcast`, `MPI_Ibcast` and
/// `MPI_Bcast_init`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

impl Form {
    pub const ALL: [Self; 3] = [Self::Blocking, Self::Nonblocking, Self::Persistent];
}

/// One collective function, such as `ibarrier`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(pub Collective, pub Form);

impl Slot {
    const COUNT: usize = Collective::ALL.len() * Form::ALL.len();

    pub fn all() -> impl Iterator<Item = Self> {
        Collective::ALL.iter().flat_map(|&collective| Form::ALL.map(|form| Self(collective, form)))
    }

    #[inline]
    const fn index(self) -> usize {
        self.0 as usize * Form::ALL.len() + self.1 as usize
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.0.name();
        f.pad(&match self.1 {
            Form::Blocking => name.to_owned(),
            Form::Nonblocking => format!("i{name}"),
            Form::Persistent => format!("{name}_init"),
        })
    }
}

/// A set of slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slots(u128);

impl Slots {
    /// Returns the slots of every form of these collectives.
    pub const fn of(collectives: &[Collective]) -> Self {
        match collectives {
            [] => Self(0),
            [first, rest @ ..] => {
                Self(0b111 << Slot(*first, Form::Blocking).index() | Self::of(rest).0)
            }
        }
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    #[inline]
    pub fn contains(self, slot: Slot) -> bool {
        self.0 >> slot.index() & 1 != 0
    }
}

impl FromIterator<Slot> for Slots {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        Self(slots.into_iter().fold(0, |bits, slot| bits | 1 << slot.index()))
    }
}

/// What a component may consult when it is asked for an offer.
pub struct Selection<'a> {
    pub proc_table: &'a ProcTable,
    components: &'a [Box<dyn Component>],
}

/// Some of a communicator's ranks, with a table of their own: one level of a hierarchy.
pub struct Subgroup {
    pub group: Rc<Group>,
    pub rank: usize,
    pub table: Rc<Table>,
}

impl Selection<'_> {
    /// Selects modules for a part of a communicator, as if it were a communicator of this spec.
    pub fn subgroup(&self, spec: &CommSpec) -> Subgroup {
        let table = Rc::new(Table::select(self.components, spec, self.proc_table));
        Subgroup { group: spec.group.clone(), rank: spec.rank, table }
    }
}

/// The modules that a communicator has selected, and the one to try first for each slot.
pub struct Table {
    /// Each offer with its component's name. Those that the communicator prefers come first, and
    /// the rest follow by priority.
    offers: Box<[(&'static str, Offer)]>,
    /// For each slot, the index of the first offer that has it, or the number of offers if none
    /// has.
    chosen: [u8; Slot::COUNT],
}

impl Table {
    /// Asks every component for its offers. Of two with one priority, the earlier wins.
    pub fn select(
        components: &[Box<dyn Component>],
        comm: &CommSpec,
        proc_table: &ProcTable,
    ) -> Self {
        let (preference, selection) =
            (Preference::of(&comm.hints), Selection { proc_table, components });
        let mut offers: Box<[_]> = (components.iter())
            .flat_map(|it| {
                let offers = [it.query_forced(comm, &selection), it.query(comm, &selection)];
                offers.into_iter().flatten().map(|offer| (it.name(), offer))
            })
            .filter(|(name, offer)| offer.priority >= 0 || preference.favours(name))
            .collect();
        offers.sort_by(|(one, ours), (other, theirs)| {
            preference.order(one, other).then(theirs.priority.cmp(&ours.priority))
        });
        let mut chosen = [0; Slot::COUNT];
        for slot in Slot::all() {
            let passed_over = offers.iter().take_while(|(_, offer)| !offer.slots.contains(slot));
            chosen[slot.index()] = passed_over.count() as u8;
        }
        Self { offers, chosen }
    }

    /// Returns the name and the priority of the component in a slot.
    pub fn chosen(&self, slot: Slot) -> Option<(&'static str, i32)> {
        let (name, offer) = self.offers.get(usize::from(self.chosen[slot.index()]))?;
        Some((name, offer.priority))
    }

    /// Lists `slot=component` for each slot that is filled, with commas between.
    pub fn summary(&self) -> String {
        let entry = |slot| Some(format!("{slot}={}", self.chosen(slot)?.0));
        Slot::all().filter_map(entry).collect::<Vec<_>>().join(",")
    }

    #[inline(always)]
    pub(crate) fn start(&self, team: Team, call: &Call) -> Result<Task> {
        if let Err(revoked) = team.comm().check_revoked() {
            return Ok(failed_task(team, revoked));
        }
        let slot = Slot(call.collective(), team.form());
        let first = usize::from(self.chosen[slot.index()]);
        let Some((_, offer)) = self.offers.get(first) else { return Err(no_module_error(slot)) };
        offer.module.start(team, call).or_else(|team| self.start_from(first + 1, slot, team, call))
    }

    pub(super) fn start_after_component(
        &self,
        component: &str,
        team: Team,
        call: &Call,
    ) -> Result<Task> {
        let last_offer = self.offers.iter().rposition(|(name, _)| *name == component);
        let slot = Slot(call.collective(), team.form());
        self.start_from(last_offer.map_or(0, |index| index + 1), slot, team, call)
    }

    #[inline(never)]
    fn start_from(&self, first: usize, slot: Slot, mut team: Team, call: &Call) -> Result<Task> {
        for (_, offer) in &self.offers[first..] {
            if offer.slots.contains(slot) {
                match offer.module.start(team, call) {
                    Ok(task) => return Ok(task),
                    Err(declined) => team = declined,
                }
            }
        }
        Err(no_module_error(slot))
    }
}

/// A nonblocking call reports a revocation when it completes, and not when it starts.
#[cold]
#[inline(never)]
fn failed_task(team: Team, error: Error) -> Task {
    team.task(async |_| Err(error))
}

#[cold]
fn no_module_error(slot: Slot) -> Error {
    error!(
        UnsupportedOperation,
        "no collective component offers {slot} on this communicator; leave the parameter `coll` \
         unset, or add basic and inter to it"
    )
}

/// Shows a line for each collective, with the component in each of its three slots.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for &collective in Collective::ALL {
            let filled = Form::ALL.map(|form| Slot(collective, form)).map(|slot| {
                self.chosen(slot).map(|(name, priority)| format!("{slot}: {name} ({priority})"))
            });
            if filled.iter().any(Option::is_some) {
                let [first, second, third] = filled.map(Option::unwrap_or_default);
                writeln!(f, "  {first:36} {second:37} {third}")?;
            }
        }
        Ok(())
    }
}
