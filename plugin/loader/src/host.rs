//! The table through which a plugin calls Convoy, which is the plugin's host. `convoy_btl.h`
//! documents each entry.

use std::cell::{OnceCell, RefCell};
use std::ffi::{CStr, c_char};
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;

use convoy_core::bootstrap::{JobId, RankInfo};
use convoy_core::mca::{ComponentList, PvarCell, Registry, Value};
use convoy_core::peer::{Name, Peer, ProcTable};
use convoy_plugin::abi;

use crate::declaration::Declaration;

/// A function that shows a warning, given its topic and its message.
pub type Warn = Box<dyn Fn(&str, &str)>;

/// Convoy's side of one plugin. The table comes first, so that a pointer to it is a pointer to the
/// whole.
#[repr(C)]
pub struct Host {
    table: abi::Host,
    plugin: &'static str,
    /// The registry, or `None` while the plugin declares its parameters.
    registry: Option<Arc<Registry>>,
    declaration: RefCell<Declaration>,
    warn: Warn,
    pub proc_table: OnceCell<Rc<ProcTable>>,
    cells: RefCell<Vec<Arc<PvarCell>>>,
    reason: RefCell<Option<String>>,
    /// The bytes that the last call returned to the plugin.
    returned: RefCell<Vec<u8>>,
}

impl Host {
    /// Makes the host for the plugin's `declare` entry, which only collects declarations.
    pub fn for_declaration(plugin: &'static str) -> Self {
        Self {
            table: abi::Host {
                size: size_of::<abi::Host>(),
                number,
                text: text_parameter,
                counter,
                warn,
                explain,
                me: 0,
                ranks: 0,
                my_name: abi::Name::default(),
                address_of,
                describe,
                find,
                ranks_on_host: 0,
                is_requested: false,
                is_fault_tolerant: false,
            },
            plugin,
            registry: None,
            declaration: RefCell::default(),
            warn: Box::new(|_, _| {}),
            proc_table: OnceCell::new(),
            cells: RefCell::default(),
            reason: RefCell::default(),
            returned: RefCell::default(),
        }
    }

    /// Makes the host for an open BTL.
    pub fn for_open_btl(
        plugin: &'static str,
        registry: Arc<Registry>,
        RankInfo { job, rank, .. }: &RankInfo,
        warn: Warn,
    ) -> Rc<Self> {
        let is_requested = registry.get("btl").is_some_and(|it: ComponentList| it.requests(plugin));
        let is_fault_tolerant = registry.get("mpi_ft_enable").unwrap_or(false);
        let mut host = Self { registry: Some(registry), warn, ..Self::for_declaration(plugin) };
        (host.table.me, host.table.ranks) = (*rank, job.size());
        host.table.my_name = abi::Name { job: job.id.0, rank: (*rank).into() };
        host.table.ranks_on_host = job.ranks_on_host_of(*rank).count() as u32;
        host.table.is_requested = is_requested;
        host.table.is_fault_tolerant = is_fault_tolerant;
        Rc::new(host)
    }

    pub fn table(&self) -> *const abi::Host {
        ptr::from_ref(self).cast()
    }

    pub fn into_declaration(self) -> Declaration {
        self.declaration.into_inner()
    }

    /// Returns the reason why the plugin's last call failed.
    pub fn take_failure_reason(&self) -> String {
        self.reason.take().unwrap_or_else(|| "the plugin gave no reason".into())
    }

    /// Looks a parameter up, or declares it.
    unsafe fn value(&self, parameter: &abi::Parameter, default: Value) -> Value {
        // SAFETY: the caller passes what the plugin gave.
        let (name, help) = unsafe { (self.full_name(parameter.name), text(parameter.help)) };
        let Some(registry) = &self.registry else {
            self.declaration.borrow_mut().parameter(name, help, parameter, default.clone());
            return default;
        };
        let entry = registry.index_of(&name).and_then(|index| registry.parameter(index));
        entry.map_or(default, |entry| entry.value)
    }

    unsafe fn full_name(&self, name: *const c_char) -> String {
        // SAFETY: the caller passes what the plugin gave.
        format!("btl_{}_{}", self.plugin, unsafe { text(name) })
    }

    /// Keeps `bytes`, and a zero after them, until the next call.
    fn keep_returned(&self, bytes: impl Into<Vec<u8>>) -> *const u8 {
        let mut returned = self.returned.borrow_mut();
        *returned = bytes.into();
        returned.push(0);
        returned.as_ptr()
    }
}

/// # Safety
/// `text` is null or ends with a zero.
pub unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller promises.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.unwrap_or_default().to_string_lossy().into()
}

/// Defines entries whose bodies see the whole host as `$host`.
macro_rules! entries {
    ($(fn $entry:ident($host:ident $(, $name:ident: $type:ty)*) $(-> $result:ty)? $body:block)+) => {$(
        unsafe extern "C" fn $entry(table: *const abi::Host, $($name: $type),*) $(-> $result)? {
            // SAFETY: a plugin passes back the table that it was given, with valid arguments.
            unsafe {
                let $host = &*table.cast::<Host>();
                $body
            }
        }
    )+};
}

entries! {
    fn number(host, parameter: *const abi::Parameter) -> i64 {
        match host.value(&*parameter, Value::Number((*parameter).number.into())) {
            Value::Number(number) => number as i64,
            Value::Text(_) => (*parameter).number,
        }
    }

    fn text_parameter(host, parameter: *const abi::Parameter) -> *const c_char {
        host.keep_returned(host.value(&*parameter, Value::text(text((*parameter).text))).to_string()).cast()
    }

    fn counter(host, name: *const c_char, help: *const c_char, kind: u32) -> *mut u64 {
        let name = host.full_name(name);
        let cell = host.registry.as_ref().map(|registry| registry.cell(&name)).unwrap_or_else(|| {
            host.declaration.borrow_mut().counter(name, text(help), kind);
            Arc::default()
        });
        host.cells.borrow_mut().push(cell.clone());
        cell.as_ptr()
    }

    fn warn(host, topic: *const c_char, message: *const c_char) {
        (host.warn)(&host.full_name(topic), &text(message))
    }

    fn explain(host, reason: *const c_char) {
        host.reason.replace(Some(text(reason)));
    }

    fn address_of(host, peer: u32, len: &mut usize) -> *const u8 {
        let address = host.proc_table.get().and_then(|it| it.modex_value(Peer(peer), host.plugin));
        *len = address.as_ref().map_or(0, Vec::len);
        address.map_or(ptr::null(), |address| host.keep_returned(address))
    }

    fn describe(host, peer: u32) -> *const c_char {
        let known = host.proc_table.get().map(|it| it.describe(Peer(peer)).to_string());
        host.keep_returned(known.unwrap_or_else(|| format!("rank {peer}"))).cast()
    }

    fn find(host, name: &abi::Name, peer: &mut u32) -> bool {
        let name = name.rank.try_into().ok().map(|rank| Name { job: JobId(name.job), rank });
        let found = host.proc_table.get().zip(name).and_then(|(it, name)| it.find(name));
        found.map(|found| *peer = found.0).is_some()
    }
}
