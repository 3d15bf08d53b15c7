//! Finds the drivers that the program has loaded, and asks them about its addresses.

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::rc::Rc;

use convoy_core::Result;
use convoy_core::accelerator::{Accelerators, Allocation};
use convoy_core::bootstrap::Bootstrap;
use convoy_core::loader::{self, Generation};
use convoy_core::mca::Registry;
use rustc_hash::FxHashMap;

use crate::context::Context;
use crate::driver::{ContextName, Driver};
use crate::settings::{Counters, Settings};
use crate::vendor::Vendor;
use crate::watch::Sentinel;

/// Opens the framework, unless every component is left out. `prefix` is the installation, and `name`
/// is that of the rank in messages.
pub fn open(
    registry: &Registry,
    bootstrap: Rc<dyn Bootstrap>,
    prefix: Option<&Path>,
    name: String,
) -> Result<Option<Box<dyn Accelerators>>> {
    // Open MPI has the last two names too, and here they choose nothing.
    registry.select("accelerator", &["cuda", "rocm", "null", "ze"])?;
    let unloaded = Vec::from_iter(Vendor::ALL.into_iter().filter(|it| it.is_allowed(registry)));
    if unloaded.is_empty() {
        return Ok(None);
    }
    let (settings, counters) = (Settings::read(registry), Counters::attach(registry));
    let process = RandomState::new().hash_one(std::process::id());
    let framework = Framework {
        shared: Rc::new(Shared { settings, counters, process, name, bootstrap }),
        unloaded: RefCell::new(unloaded),
        loaded: RefCell::default(),
        sentinel: RefCell::new(Sentinel::new(prefix)),
        generation: Cell::default(),
    };
    framework.look_for_drivers();
    Ok(Some(Box::new(framework)))
}

/// What all contexts share.
pub struct Shared {
    pub settings: Settings,
    pub counters: Counters,
    /// The random number that stands for this process in its IPC keys.
    pub process: u64,
    name: String,
    bootstrap: Rc<dyn Bootstrap>,
}

impl Shared {
    pub fn warn(&self, topic: &str, message: &str) {
        self.bootstrap.warn(topic, &format!("{}: {message}", self.name));
    }

    pub fn abort(&self, message: &str) -> ! {
        self.bootstrap.abort(1, &format!("{}: {message}", self.name))
    }
}

struct Framework {
    shared: Rc<Shared>,
    /// The allowed components whose drivers the program has not loaded.
    unloaded: RefCell<Vec<Vendor>>,
    loaded: RefCell<Vec<Component>>,
    sentinel: RefCell<Sentinel>,
    /// The loader's generation when the libraries were last looked through.
    generation: Cell<Generation>,
}

struct Component {
    vendor: Vendor,
    driver: Rc<dyn Driver>,
    contexts: FxHashMap<ContextName, Rc<Context>>,
}

impl Framework {
    fn look_for_drivers(&self) {
        let (mut loaded, mut sentinel) = (self.loaded.borrow_mut(), self.sentinel.borrow_mut());
        // The sentinel moves first, so that it sees any library which this look misses.
        if loaded.is_empty() {
            sentinel.rearm();
        }
        self.generation.set(loader::generation());
        let paths = loader::library_paths();
        self.unloaded.borrow_mut().retain(|&vendor| {
            let Some(library) = vendor.loaded_among(&paths) else { return true };
            match vendor.bind(library) {
                Ok(driver) => loaded.push(Component { vendor, driver, contexts: FxHashMap::default() }),
                Err(function) => {
                    let name = vendor.name();
                    let message = format!(
                        "{name} buffers cannot be passed to MPI, since the driver lacks {function}; \
                         install a later one"
                    );
                    self.shared.warn("accelerator_driver", &message);
                }
            }
            false
        });
        if !loaded.is_empty() {
            sentinel.disarm();
        }
    }
}

impl Accelerators for Framework {
    fn find(&self, address: usize) -> Option<Allocation> {
        if loader::generation() != self.generation.get() {
            self.look_for_drivers();
        }
        self.loaded.borrow_mut().iter_mut().find_map(|it| it.find(address, &self.shared))
    }

    fn has_driver(&self) -> bool {
        !self.loaded.borrow().is_empty()
    }

    fn has_found_any(&self) -> bool {
        self.loaded.borrow().iter().any(|component| !component.contexts.is_empty())
    }
}

impl Component {
    fn find(&mut self, address: usize, shared: &Rc<Shared>) -> Option<Allocation> {
        let info = match self.driver.pointer_info(address) {
            Ok(info) => info?,
            // A program may go on without a driver that has never worked.
            Err(_) if self.contexts.is_empty() => return None,
            Err(status) => shared.abort(&format!(
                "the GPU's driver cannot tell where a buffer is: {}. An earlier kernel of the \
                 program's has probably failed",
                self.driver.describe(status)
            )),
        };
        let (name, ipc_id) = (info.context, info.ipc_id());
        if self.contexts.get(&name).is_none_or(|known| !known.is_alive_for(&info)) {
            let context = Context::new(self.vendor, self.driver.clone(), name, shared.clone());
            self.contexts.insert(name, context);
        }
        let device = self.contexts[&name].clone();
        device.trim_mappings();
        Some(Allocation { device, addresses: info.addresses, ipc_id, owner: None })
    }
}
