//! Opens the BTLs that reach other hosts: the plugins, and TCP.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;

use convoy_core::bootstrap::{Bootstrap, RankInfo};
use convoy_core::btl::{Btl, failover};
use convoy_core::mca::Registry;
use convoy_core::{Result, encryption};
use convoy_loader::Plugin;

use crate::plugins;
use crate::settings::{BtlSettings, Settings};

/// `convoy_btl.h` documents this for the authors of plugins.
const TCP_PRIORITY: i32 = 20;

/// Each plugin of Convoy's own, and the folder in which the kernel lists adapters that need it.
const ADAPTER_FOLDERS: [(&str, &str); 2] =
    [("verbs", "/sys/class/infiniband"), ("ofi", "/sys/class/cxi")];

pub struct OpenBtl {
    pub priority: i32,
    pub name: &'static str,
    pub btl: Box<dyn Btl>,
}

#[derive(Default)]
pub struct Network {
    /// The most preferred comes first.
    pub btls: Vec<OpenBtl>,
    /// A line for each plugin that is not used, which says why.
    pub reasons: String,
}

impl Network {
    pub fn open(
        registry: &Arc<Registry>,
        bootstrap: &Rc<dyn Bootstrap>,
        allowed: &[&str],
    ) -> Result<Self> {
        let mut network = Self::default();
        let (mut loaded, mut missing) = (Vec::new(), Vec::new());
        let (files, components) =
            (plugins::discover(registry), BtlSettings::read(registry).components);
        for file in files.iter().filter(|file| allowed.contains(&file.name())) {
            match file.load(registry)? {
                Ok(plugin) => loaded.push(plugin),
                Err(error) if error.lacks_library => missing.push((file.name(), error.to_string())),
                Err(error) => {
                    bootstrap.warn(file.name(), &error.to_string());
                    network.pass_over(file.name(), &error.to_string());
                }
            }
        }
        for (name, _) in ADAPTER_FOLDERS {
            if components.allows(name) && files.iter().all(|file| file.name() != name) {
                missing.push((name, plugins::not_installed(name)));
            }
        }
        loaded.sort_by_key(|plugin| Reverse(plugin.priority()));
        let encrypts = encryption::Settings::read(registry).encrypt;
        if encrypts {
            network.refuse_unencrypted(&loaded, registry, bootstrap);
        } else {
            loaded.iter().for_each(|plugin| network.open_plugin(plugin, registry, bootstrap));
        }
        for (name, reason) in missing {
            network.pass_over(name, &reason);
            if !encrypts && network.btls.is_empty() && has_adapter_for(name) {
                bootstrap.warn(
                    name,
                    &format!("this host has a fast network, but {name} is not used: {reason}"),
                );
            }
        }
        if allowed.contains(&"tcp") {
            // A rank that yields after every poll cannot afford one that overlooks a socket.
            let rank_info = bootstrap.rank_info();
            let oversubscribed =
                rank_info.oversubscribed || Settings::read(registry).yield_when_idle;
            let btl =
                convoy_btl_tcp::open(registry, &RankInfo { oversubscribed, ..rank_info.clone() })?;
            network.btls.push(OpenBtl { priority: TCP_PRIORITY, name: "tcp", btl });
        }
        network.add_failover();
        Ok(network)
    }

    pub fn has(&self, name: &str) -> bool {
        self.btls.iter().any(|btl| btl.name == name)
    }

    fn pass_over(&mut self, name: &str, reason: &str) {
        self.reasons += &format!("\n  {name}: {reason}");
    }

    /// Passes over every plugin, since none can encrypt. Each is opened for a moment, so that the
    /// warning names only those that the job would have used.
    fn refuse_unencrypted(
        &mut self,
        plugins: &[Plugin],
        registry: &Arc<Registry>,
        bootstrap: &Rc<dyn Bootstrap>,
    ) {
        let mut usable = Vec::new();
        for plugin in plugins {
            self.pass_over(plugin.name(), "it cannot encrypt, and mpi_encrypt is on");
            if plugin.open(registry, bootstrap.rank_info(), Box::new(|_, _| {})).is_ok() {
                usable.push(plugin.name());
            }
        }
        if !usable.is_empty() {
            let message = format!(
                "mpi_encrypt is on, so the job does not use {}, which cannot encrypt; traffic \
                 between hosts needs tcp",
                usable.join(" or ")
            );
            bootstrap.warn(encryption::PARAMETER, &message);
        }
    }

    /// A plugin that declines may warn of an adapter that it cannot use. That is dropped if a more
    /// preferred plugin is open, since the adapter is then likely to be that one's.
    fn open_plugin(
        &mut self,
        plugin: &Plugin,
        registry: &Arc<Registry>,
        bootstrap: &Rc<dyn Bootstrap>,
    ) {
        let held = Rc::new(RefCell::new(Some(Vec::new())));
        let (holder, warner) = (held.clone(), bootstrap.clone());
        let warn = move |topic: &str, message: &str| match &mut *holder.borrow_mut() {
            Some(held) => held.push((topic.to_owned(), message.to_owned())),
            None => warner.warn(topic, message),
        };
        let opened = plugin.open(registry, bootstrap.rank_info(), Box::new(warn));
        let warnings = held.take().filter(|_| opened.is_ok() || self.btls.is_empty());
        for (topic, message) in warnings.into_iter().flatten() {
            bootstrap.warn(&topic, &message);
        }
        match opened {
            Ok(btl) if !btl.can_evict() && bootstrap.clone().failure_detector().is_some() => {
                let reason = "it has no `evict`, which a fault-tolerant job needs";
                let name = plugin.name();
                bootstrap.warn(name, &format!("the plugin {name} is not used: {reason}"));
                self.pass_over(name, reason);
            }
            Ok(btl) => {
                self.btls.push(OpenBtl { priority: plugin.priority(), name: plugin.name(), btl })
            }
            Err(reason) => self.pass_over(plugin.name(), &reason.to_string()),
        }
    }

    /// Puts each BTL that can reset behind the failover layer. TCP is the backup of the first.
    fn add_failover(&mut self) {
        let mut tcp = self.btls.pop_if(|last| last.name == "tcp");
        let mut is_tcp_taken = false;
        for mut open in std::mem::take(&mut self.btls) {
            if open.btl.can_reset() {
                let backup = tcp.take_if(|_| !std::mem::replace(&mut is_tcp_taken, true));
                let (primary, backup) = failover::protect(open.btl, backup.map(|tcp| tcp.btl));
                open.btl = primary;
                tcp =
                    tcp.or(backup.map(|btl| OpenBtl { priority: TCP_PRIORITY, name: "tcp", btl }));
            }
            self.btls.push(open);
        }
        self.btls.extend(tcp);
        self.btls.sort_by_key(|btl| Reverse(btl.priority));
    }
}

fn has_adapter_for(plugin: &str) -> bool {
    let mut folders = ADAPTER_FOLDERS.iter().filter(|&&(name, _)| name == plugin);
    folders.any(|(_, folder)| std::fs::read_dir(folder).is_ok_and(|mut it| it.next().is_some()))
}
