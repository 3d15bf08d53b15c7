//! The windows that hold symmetric memory.
//!
//! One window, among the PEs of a host, allocates the memory. The OpenSHMEM library loads and
//! stores it directly. A segment that some PE cannot reach in that way gets a second window, among
//! all PEs, which stays in one passive target epoch for life.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use convoy_core::comm::{Comm, CommId};
use convoy_core::group::Group;
use convoy_core::osc::{self, Flavor, WindowSpec};
use convoy_core::{Class, Result};
use convoy_runtime::Process;
use convoy_runtime::osc::{Components, Conflicts, Window};

use crate::enter;
use crate::table::{Allocation, CallName, Neighbor, Segment};

#[derive(Default)]
pub struct Memory {
    allocation: OnceCell<Window>,
    /// The window of each [`Segment`].
    exposed: [OnceCell<Exposed>; 3],
}

pub struct Exposed {
    pub window: Window,
    /// How many accesses this PE has started, and how many of those a quiet has completed.
    pub started: Cell<u64>,
    pub completed: Cell<u64>,
    /// Whether the last quiet that had any access to complete had just one.
    pub quiets_each_access: Cell<bool>,
}

impl Exposed {
    /// How many accesses no quiet has completed.
    pub fn unfinished_count(&self) -> u64 {
        self.started.get() - self.completed.get()
    }
}

impl Memory {
    pub fn exposed(&self, segment: Segment) -> &Exposed {
        self.exposed[segment as usize].get().expect("a segment that is not mapped is exposed")
    }

    pub fn all_exposed(&self) -> impl Iterator<Item = &Exposed> {
        self.exposed.iter().filter_map(OnceCell::get)
    }

    pub fn has_window_on(&self, id: CommId) -> bool {
        let mut windows = self.all_exposed().map(|it| &it.window).chain(self.allocation.get());
        windows.any(|window| window.comm().id() == id)
    }

    pub async fn free(&self) -> Result<()> {
        for Exposed { window, .. } in self.all_exposed() {
            window.unlock_all().await?;
            window.free().await?;
        }
        self.allocation.get().expect("shmem_init has allocated").free().await
    }
}

pub extern "C" fn allocate(call: CallName, size: usize, alignment: usize) -> Allocation {
    enter(call, |host| {
        let (process, world) = (host.process, &host.world);
        let on_this_host = process.rank_info().job.ranks_on_host_of(world.rank() as u32);
        let group: Group = on_this_host.map(|rank| world.group().peer(rank as usize)).collect();
        let on_host = process.create_group(world, &Rc::new(group), 0)?;
        let on_host = on_host.expect("a PE is on its own host");

        let local = osc::Segment { base: std::ptr::null_mut(), size, disp_unit: 1 };
        // SAFETY: the window allocates its own memory.
        let window = unsafe { new_window(process, &on_host, Flavor::Allocate, local, alignment) };
        let window = window.map_err(|error| match error.class() {
            Class::NoMem => error.context("lower SHMEM_SYMMETRIC_SIZE, or the PEs to a host"),
            _ => error,
        })?;
        let neighbors = match window.is_inlined() {
            true => on_host,
            false => process.duplicate_blocking(process.comm_self())?,
        };
        host.memory.allocation.get_or_init(|| window);
        Ok(Allocation { neighbor_count: neighbors.size(), neighbors: host.comms.insert(neighbors) })
    })
}

pub extern "C" fn neighbor(index: usize) -> Neighbor {
    enter(&"shmem_init", |host| {
        let window = host.memory.allocation.get().expect("shmem_init has allocated");
        let rank = if window.is_inlined() { index } else { window.comm().rank() };
        let pe = window.comm().group().peer(rank).0 as usize;
        Ok(Neighbor { pe, base: window.segment(rank).base })
    })
}

pub unsafe extern "C" fn expose(call: CallName, segment: Segment, base: *mut u8, size: usize) {
    enter(call, |host| {
        let (process, local) = (host.process, osc::Segment { base, size, disp_unit: 1 });
        // SAFETY: the caller keeps the memory until the window is freed.
        let window = unsafe { new_window(process, &host.world, Flavor::Create, local, 1) }?;
        process.block_on(window.lock_all(Conflicts::None))?;
        let exposed = Exposed {
            window,
            started: Cell::new(0),
            completed: Cell::new(0),
            quiets_each_access: Cell::new(false),
        };
        host.memory.exposed[segment as usize].get_or_init(|| exposed);
        process.start_window_thread();
        Ok(())
    });
}

/// # Safety
/// As for [`Window::new`].
unsafe fn new_window(
    process: &Process,
    members: &Rc<Comm>,
    flavor: Flavor,
    local: osc::Segment,
    alignment: usize,
) -> Result<Window> {
    let components = Components::open(convoy_runtime::registry()?);
    let spec = WindowSpec { comm: process.duplicate_blocking(members)?, flavor, local, alignment };
    // SAFETY: as the caller promises.
    process.block_on(unsafe { Window::new(spec, &components) })
}
