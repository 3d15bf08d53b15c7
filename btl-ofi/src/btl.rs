//! The plugin's entry points, which open the BTL and pass calls on to its state.

use std::ffi::CStr;
use std::hash::BuildHasher;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::Duration;

use convoy_plugin::{Dmabuf, Header, Host, Key, Limits, Outcome, Region, Remote, Sink, Transport};
use convoy_plugin_support::system::keeping_signals_and_affinity;
use convoy_plugin_support::warn_of_unreached;
use rustc_hash::FxBuildHasher;
use rustix::rand::{GetRandomFlags, getrandom};
use zerocopy::IntoBytes;

use crate::fi::{Endpoint, Libfabric, Offer};
use crate::progress_thread::ProgressThread;
use crate::provider;
use crate::settings::{Counters, Settings};
use crate::state::{Address, MAX_READS, OVERHEAD, State, published_address_of};

/// The least length of a buffer, which leaves room for a payload.
const MIN_SLOT_LEN: usize = 256;

pub struct OfiBtl {
    thread: ProgressThread,
    address: Address,
    published: Vec<u8>,
    limits: Limits,
    /// The provider and the domain, for the user.
    path: String,
    host: Host,
}

impl OfiBtl {
    /// Opens the first of `providers` that works. `None` stands for libfabric's own choice.
    fn open_first(
        host: &Host,
        settings: &Settings,
        providers: &[Option<&str>],
    ) -> Result<Self, String> {
        let (library, mut reasons) = (Libfabric::get()?, Vec::new());
        for &name in providers {
            let offer = provider::choose(library.offers(name), name, settings, host.me() as usize);
            let for_gpus = offer.as_ref().filter(|_| provider::wants_gpus(settings));
            let for_gpus = for_gpus.and_then(|offer| library.offer_for_gpus(offer));
            if let Some(Ok(btl)) = for_gpus.map(|offer| Self::new(host, settings, &offer)) {
                return Ok(btl);
            }
            let missing = || provider::why_none_suits(&library.offers(name), name, settings);
            match offer.ok_or_else(missing).and_then(|offer| Self::new(host, settings, &offer)) {
                Ok(btl) => return Ok(btl),
                Err(reason) => reasons.push(reason),
            }
        }
        Err(reasons.join("; "))
    }

    fn new(host: &Host, settings: &Settings, offer: &Offer) -> Result<Self, String> {
        let path = format!("{} on {}", offer.provider(), offer.domain());
        if provider::serves_one_host(offer) && host.ranks_on_host() < host.ranks() {
            return Err(format!("{path} reaches no other host"));
        }
        let with_path = |cause: String| format!("cannot set up {path}: {cause}");
        let (default_slot_len, default_eager) = provider::default_sizes(&offer.provider());
        let or_default = |value, default| if value == 0 { default } else { value };
        let slot_len =
            or_default(settings.max_send_size, default_slot_len).max(MIN_SLOT_LEN) / 64 * 64;
        let mut random = [0u64; 2];
        getrandom(random.as_mut_bytes(), GetRandomFlags::empty())
            .map_err(|it| with_path(it.to_string()))?;
        let provider = FxBuildHasher.hash_one((offer.provider(), offer.address_format()));
        let address = Address { password: random[0], provider, slot_len: slot_len as u64 };
        let endpoint = Endpoint::open(offer, 2 * settings.buffers + MAX_READS, random[1])
            .map_err(with_path)?;
        let published = [address.as_bytes(), &endpoint.name().map_err(with_path)?].concat();
        let limits = Limits {
            eager: or_default(settings.eager_limit, default_eager),
            copied_frame: slot_len - OVERHEAD,
            // A read cannot be taken back, and some providers wait for a dead peer without end.
            get: if host.is_fault_tolerant() { 0 } else { endpoint.max_read_len },
            ..Limits::default()
        };
        let state = State::new(host, endpoint, address, settings.buffers).map_err(with_path)?;
        let thread = ProgressThread::start(state).map_err(|it| with_path(it.to_string()))?;
        Ok(Self { thread, address, published, limits, path, host: host.clone() })
    }
}

impl Transport for OfiBtl {
    const HELP: &CStr = c"Messages over libfabric: EFA, Slingshot, Omni-Path and others.";
    const PRIORITY: i32 = 60;
    const CAN_FORGET: bool = true;
    const CAN_EVICT: bool = true;
    const TAKES_DMABUFS: bool = true;

    fn declare(host: &Host) {
        Settings::read(host);
        Counters::attach(host);
    }

    fn open(host: Host) -> Result<Self, String> {
        let settings = Settings::read(&host);
        let mut providers = Vec::from_iter(
            settings.provider_include.split_terminator(',').map(|it| Some(it.trim())),
        );
        if providers.is_empty() {
            providers.extend(provider::for_hardware(Path::new("/sys/class")).into_iter().map(Some));
            providers.extend(host.is_requested().then_some(None));
        }
        if providers.is_empty() {
            return Err("this host has no adapter that needs libfabric".into());
        }
        // Some providers install signal handlers, and bind the thread that opens them.
        keeping_signals_and_affinity(|| Self::open_first(&host, &settings, &providers))
            .inspect_err(|reason| host.warn("setup", &format!("ofi is not used: {reason}")))
    }

    fn limits(&self, limits: &mut Limits) {
        let Limits { eager, copied_frame, get, .. } = self.limits;
        (limits.eager, limits.copied_frame, limits.get) = (eager, copied_frame, get);
    }

    fn address(&self) -> &[u8] {
        &self.published
    }

    fn reaches(&mut self, peer: u32) -> Result<(), String> {
        let reason = match published_address_of(&self.host, peer) {
            Err(reason) => reason,
            Ok((theirs, _)) if theirs.provider != self.address.provider => {
                format!("its provider is not that of {}; see btl_ofi_provider_include", self.path)
            }
            Ok((theirs, _)) if theirs.slot_len != self.address.slot_len => {
                "the two differ in btl_ofi_max_send_size".into()
            }
            Ok(_) => return Ok(()),
        };
        warn_of_unreached(&self.host, "libfabric", peer, &reason);
        Err(reason)
    }

    #[inline]
    fn send(
        &mut self,
        to: u32,
        header: &Header,
        len: usize,
        _is_burst: bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        self.thread.with_state(|state| state.send(&self.host, to, header, len, fill))
    }

    #[inline]
    fn poll(&mut self, sink: &mut Sink) -> bool {
        self.thread.with_state(|state| state.poll(&self.host, sink))
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.thread.descriptor()
    }

    fn arm(&mut self) -> Option<Duration> {
        self.thread.arm()
    }

    fn disarm(&mut self) {
        self.thread.disarm();
    }

    fn close(&mut self) -> bool {
        self.thread.with_state(|state| state.close(&self.host))
    }

    /// A window's memory is not registered, so its accesses go by messages.
    fn register(&mut self, reader: Option<u32>, region: Region) -> Option<Key> {
        reader.and_then(|_| self.thread.with_state(|state| state.register(region)))
    }

    fn deregister(&mut self, key: &Key) {
        self.thread.with_state(|state| state.deregister(key));
    }

    unsafe fn get(&mut self, from: Remote, into: Region, token: u64) -> Outcome {
        let started =
            self.thread.with_state(|state| state.start_read(&self.host, from, into, token));
        started.unwrap_or(Outcome::Refused)
    }

    fn register_dmabuf(&mut self, dmabuf: &Dmabuf) -> Option<Key> {
        self.thread.with_state(|state| state.register_dmabuf(dmabuf))
    }

    fn get_into_dmabuf(
        &mut self,
        from: Remote,
        into: &Key,
        bytes: Range<usize>,
        token: u64,
    ) -> Outcome {
        let start = |state: &mut State| {
            state.start_read_into_dmabuf(&self.host, from, (into, bytes), token)
        };
        self.thread.with_state(start).unwrap_or(Outcome::Refused)
    }

    fn path(&mut self, _peer: u32) -> Option<String> {
        Some(self.path.clone())
    }

    fn disconnect(&mut self, peer: u32) {
        self.thread.with_state(|state| state.disconnect(&self.host, peer));
    }

    fn is_disconnecting(&mut self, peer: u32) -> bool {
        self.thread.with_state(|state| state.is_disconnecting(&self.host, peer))
    }

    fn forget(&mut self, peer: u32) -> bool {
        self.thread.with_state(|state| state.forget(&self.host, peer))
    }

    fn evict(&mut self, peer: u32) -> bool {
        self.thread.with_state(|state| state.evict(peer))
    }
}
