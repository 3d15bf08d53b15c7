//! Queue pairs and shared receive queues.

use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::ptr::null_mut;
use std::sync::Arc;

use rdma_sys::ibv_qp_state::*;
use rdma_sys::*;

use super::{CompletionQueue, Device, Work, access, made, succeeded};
use crate::address::Port;
use crate::discovery::Site;
use crate::settings::Settings;

/// What a datagram must show to be let in.
const QUEUE_KEY: u32 = 0x0c0f_fee0;

macro_rules! mask {
    ($($bit:ident)|+) => { ($(ibv_qp_attr_mask::$bit.0)|+) as i32 };
}

pub struct SharedQueue {
    raw: *mut ibv_srq,
    _device: Arc<Device>,
}

impl SharedQueue {
    pub fn new(device: &Arc<Device>, depth: u32) -> io::Result<Arc<Self>> {
        let attr = ibv_srq_attr { max_wr: depth, max_sge: 1, srq_limit: 0 };
        let mut wanted = ibv_srq_init_attr { srq_context: null_mut(), attr };
        // SAFETY: the domain is live.
        let raw = made(unsafe { ibv_create_srq(device.domain, &mut wanted) })?;
        Ok(Arc::new(Self { raw, _device: device.clone() }))
    }

    /// Posts receives, each with its id and its memory, in as few calls as it can.
    #[inline]
    pub fn post(&self, mut all: impl Iterator<Item = (u64, Option<ibv_sge>)>) -> io::Result<()> {
        let mut batch = [const { MaybeUninit::<(ibv_recv_wr, Option<ibv_sge>)>::uninit() }; 16];
        loop {
            let mut next = null_mut();
            for (place, (wr_id, memory)) in batch.iter_mut().zip(&mut all) {
                let num_sge = memory.is_some().into();
                let (request, memory) = place
                    .write((ibv_recv_wr { wr_id, next, sg_list: null_mut(), num_sge }, memory));
                request.sg_list = memory.as_mut().map_or(request.sg_list, |memory| memory);
                next = request;
            }
            if next.is_null() {
                return Ok(());
            }
            // SAFETY: the chain lies in `batch`, and the device writes only to registered memory.
            succeeded(unsafe { ibv_post_srq_recv(self.raw, next, &mut null_mut()) })?;
        }
    }
}

impl Drop for SharedQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs have gone.
        unsafe { ibv_destroy_srq(self.raw) };
    }
}

pub struct QueuePair {
    raw: *mut ibv_qp,
    pub number: u32,
    pub depth: u32,
    pub inline: usize,
    completions: Arc<CompletionQueue>,
    _receives: Arc<SharedQueue>,
}

impl QueuePair {
    /// No attribute tells how much a device takes inline, so this asks for less until it agrees.
    fn new(
        kind: ibv_qp_type::Type,
        completions: &Arc<CompletionQueue>,
        receives: &Arc<SharedQueue>,
        depth: u32,
        inline: u32,
    ) -> io::Result<Self> {
        let device = &completions.device;
        let depth = depth.min(device.limits.max_qp_wr as u32);
        // SAFETY: the attributes are plain data, and the pair keeps the queues that they name.
        unsafe {
            let mut wanted: ibv_qp_init_attr = zeroed();
            (wanted.send_cq, wanted.recv_cq) = (completions.raw, completions.raw);
            (wanted.srq, wanted.qp_type) = (receives.raw, kind);
            let cap = &mut wanted.cap;
            (cap.max_send_wr, cap.max_send_sge, cap.max_inline_data) = (depth, 1, inline);
            match made(ibv_create_qp(device.domain, &mut wanted)) {
                Err(_) if inline > 0 => Self::new(kind, completions, receives, depth, inline / 2),
                raw => raw.map(|raw| Self {
                    raw,
                    number: (*raw).qp_num,
                    depth,
                    inline: wanted.cap.max_inline_data.min(inline) as usize,
                    completions: completions.clone(),
                    _receives: receives.clone(),
                }),
            }
        }
    }

    pub fn reliable(
        site: &Site,
        completions: &Arc<CompletionQueue>,
        receives: &Arc<SharedQueue>,
        depth: u32,
        inline: u32,
    ) -> io::Result<Self> {
        let pair = Self::new(ibv_qp_type::IBV_QPT_RC, completions, receives, depth, inline)?;
        let atomics = if site.device.has_atomics() { access::REMOTE_ATOMIC } else { 0 };
        pair.enter(
            IBV_QPS_INIT,
            mask!(IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
            |it| {
                it.port_num = site.number;
                it.qp_access_flags = access::REMOTE_READ | access::REMOTE_WRITE | atomics;
            },
        )?;
        Ok(pair)
    }

    pub fn datagram(
        site: &Site,
        completions: &Arc<CompletionQueue>,
        receives: &Arc<SharedQueue>,
        depth: u32,
    ) -> io::Result<Self> {
        let pair = Self::new(ibv_qp_type::IBV_QPT_UD, completions, receives, depth, 0)?;
        pair.enter(IBV_QPS_INIT, mask!(IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY), |it| {
            (it.port_num, it.qkey) = (site.number, QUEUE_KEY);
        })?;
        pair.enter(IBV_QPS_RTR, 0, |_| {})?;
        pair.enter(IBV_QPS_RTS, mask!(IBV_QP_SQ_PSN), |_| {})?;
        Ok(pair)
    }

    pub fn connect(&self, site: &Site, to: &Port, number: u32, with: &Settings) -> io::Result<()> {
        let reads = site.port.reads.min(to.reads);
        let receiving = mask!(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
            | mask!(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
        self.enter(IBV_QPS_RTR, receiving, |it| {
            (it.ah_attr, it.path_mtu) = (route(site, to, with), site.port.path_to(to).mtu.into());
            (it.dest_qp_num, it.max_dest_rd_atomic, it.min_rnr_timer) = (number, reads, 20);
        })?;
        let sending = mask!(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN)
            | mask!(IBV_QP_MAX_QP_RD_ATOMIC);
        self.enter(IBV_QPS_RTS, sending, |it| {
            it.timeout = with.ib_timeout;
            it.retry_cnt = with.ib_retry_count.min(site.device.most_retries());
            // Credits see to it that a receive is posted, so a finite count turns a bug into an error.
            (it.rnr_retry, it.max_rd_atomic) = (6, reads);
        })
    }

    fn enter(&self, state: Type, mask: i32, set: impl FnOnce(&mut ibv_qp_attr)) -> io::Result<()> {
        // SAFETY: the attributes are plain data.
        unsafe {
            let mut attributes = ibv_qp_attr { qp_state: state, ..zeroed() };
            set(&mut attributes);
            succeeded(ibv_modify_qp(self.raw, &mut attributes, mask | mask!(IBV_QP_STATE)))
        }
    }

    /// Posts requests in order, with one ring of the doorbell.
    #[inline]
    pub fn post(&self, batch: &mut [Work]) -> io::Result<()> {
        let mut next = null_mut();
        for work in batch.iter_mut().rev() {
            (work.request.next, work.request.sg_list) = (next, &raw mut work.memory);
            next = &raw mut work.request;
        }
        // SAFETY: the chain lies in `batch`, and the device touches only registered memory.
        succeeded(unsafe { ibv_post_send(self.raw, next, &mut null_mut()) })
    }

    /// Posts a datagram. The handle must be kept until it has completed.
    pub fn post_to(
        &self,
        site: &Site,
        to: &Port,
        with: &Settings,
        mut work: Work,
    ) -> io::Result<Handle> {
        let device = self.completions.device.clone();
        // SAFETY: the domain is live.
        let ah = made(unsafe { ibv_create_ah(device.domain, &mut route(site, to, with)) })?;
        let handle = Handle { raw: ah, _device: device };
        work.request.wr.ud = ud_t { ah, remote_qpn: to.door, remote_qkey: QUEUE_KEY };
        self.post(&mut [work]).map(|()| handle)
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: it is ours, and every event that was taken was acknowledged.
        unsafe { ibv_destroy_qp(self.raw) };
    }
}

/// An address handle.
pub struct Handle {
    raw: *mut ibv_ah,
    _device: Arc<Device>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        unsafe { ibv_destroy_ah(self.raw) };
    }
}

fn route(site: &Site, to: &Port, settings: &Settings) -> ibv_ah_attr {
    let path = site.port.path_to(to);
    ibv_ah_attr {
        grh: ibv_global_route {
            dgid: ibv_gid { raw: path.gid.unwrap_or_default() },
            flow_label: 0,
            sgid_index: site.gid_index,
            hop_limit: 64,
            traffic_class: settings.traffic_class,
        },
        dlid: path.lid,
        sl: settings.ib_service_level,
        src_path_bits: 0,
        static_rate: 0,
        is_global: path.gid.is_some().into(),
        port_num: site.number,
    }
}
