//! Queue pairs and shared receive queues.

use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::ptr::null_mut;
use std::sync::Arc;

use rdma_sys::ibv_qp_state::*;
use rdma_sys::*;

use super::{CompletionQueue, Device, WorkRequest, access, check_status, non_null};
use crate::address::PortAddress;
use crate::discovery::LocalPort;
use crate::settings::Settings;

/// The Q_Key, which a datagram must carry to be accepted.
const QKEY: u32 = 0x0c0f_fee0;

macro_rules! mask {
    ($($bit:ident)|+) => { ($(ibv_qp_attr_mask::$bit.0)|+) as i32 };
}

pub struct SharedReceiveQueue {
    raw: *mut ibv_srq,
    _device: Arc<Device>,
}

impl SharedReceiveQueue {
    pub fn new(device: &Arc<Device>, depth: u32) -> io::Result<Arc<Self>> {
        let attr = ibv_srq_attr { max_wr: depth, max_sge: 1, srq_limit: 0 };
        let mut init_attr = ibv_srq_init_attr { srq_context: null_mut(), attr };
        // SAFETY: the domain is live.
        let raw = non_null(unsafe { ibv_create_srq(device.domain, &mut init_attr) })?;
        Ok(Arc::new(Self { raw, _device: device.clone() }))
    }

    /// Posts receives, each with its id and its buffer, in as few calls as it can.
    pub fn post(&self, mut receives: impl Iterator<Item = (u64, ibv_sge)>) -> io::Result<()> {
        let mut batch = [const { MaybeUninit::<(ibv_recv_wr, ibv_sge)>::uninit() }; 16];
        loop {
            let mut next = null_mut();
            for (entry, (wr_id, sge)) in batch.iter_mut().zip(&mut receives) {
                let (request, sge) = entry
                    .write((ibv_recv_wr { wr_id, next, sg_list: null_mut(), num_sge: 1 }, sge));
                request.sg_list = sge;
                next = request;
            }
            if next.is_null() {
                return Ok(());
            }
            // SAFETY: the chain lies in `batch`, and the device writes only to registered memory.
            check_status(unsafe { ibv_post_srq_recv(self.raw, next, &mut null_mut()) })?;
        }
    }
}

impl Drop for SharedReceiveQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs have gone.
        unsafe { ibv_destroy_srq(self.raw) };
    }
}

/// A send that finds no receive is repeated without limit, since the peer may be computing.
const UNLIMITED_RNR_RETRIES: u8 = 7;

/// The device has refused a work request.
pub struct PostError {
    /// The number of the batch's requests that were posted before it.
    pub posted: usize,
    pub cause: io::Error,
}

pub struct QueuePair {
    raw: *mut ibv_qp,
    pub number: u32,
    pub depth: u32,
    _completions: Arc<CompletionQueue>,
    _receives: Arc<SharedReceiveQueue>,
}

impl QueuePair {
    fn new(
        kind: ibv_qp_type::Type,
        completions: &Arc<CompletionQueue>,
        receives: &Arc<SharedReceiveQueue>,
        depth: u32,
        max_inline_data: u32,
    ) -> io::Result<Self> {
        let device = &completions.device;
        let depth = depth.min(device.attributes.max_qp_wr as u32);
        // SAFETY: the attributes are plain data, and the pair keeps the queues that they name.
        unsafe {
            let mut init_attr: ibv_qp_init_attr = zeroed();
            (init_attr.send_cq, init_attr.recv_cq) = (completions.raw, completions.raw);
            (init_attr.srq, init_attr.qp_type) = (receives.raw, kind);
            let cap = &mut init_attr.cap;
            (cap.max_send_wr, cap.max_send_sge, cap.max_inline_data) = (depth, 1, max_inline_data);
            non_null(ibv_create_qp(device.domain, &mut init_attr)).map(|raw| Self {
                raw,
                number: (*raw).qp_num,
                depth,
                _completions: completions.clone(),
                _receives: receives.clone(),
            })
        }
    }

    pub fn new_reliable(
        local_port: &LocalPort,
        completions: &Arc<CompletionQueue>,
        receives: &Arc<SharedReceiveQueue>,
        depth: u32,
        max_inline_data: u32,
    ) -> io::Result<Self> {
        let pair =
            Self::new(ibv_qp_type::IBV_QPT_RC, completions, receives, depth, max_inline_data)?;
        let atomics = if local_port.device.has_atomics() { access::REMOTE_ATOMIC } else { 0 };
        pair.modify(
            IBV_QPS_INIT,
            mask!(IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
            |it| {
                (it.port_num, it.pkey_index) = (local_port.number, local_port.pkey_index);
                it.qp_access_flags = access::REMOTE_READ | access::REMOTE_WRITE | atomics;
            },
        )?;
        Ok(pair)
    }

    pub fn new_datagram(
        local_port: &LocalPort,
        completions: &Arc<CompletionQueue>,
        receives: &Arc<SharedReceiveQueue>,
        depth: u32,
    ) -> io::Result<Self> {
        let pair = Self::new(ibv_qp_type::IBV_QPT_UD, completions, receives, depth, 0)?;
        pair.start_datagrams(local_port).map(|()| pair)
    }

    /// Makes a datagram queue pair that has failed work again, under the same number.
    pub fn restart_datagrams(&self, local_port: &LocalPort) -> io::Result<()> {
        self.modify(IBV_QPS_RESET, 0, |_| {})?;
        self.start_datagrams(local_port)
    }

    fn start_datagrams(&self, local_port: &LocalPort) -> io::Result<()> {
        self.modify(IBV_QPS_INIT, mask!(IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY), |it| {
            (it.port_num, it.pkey_index, it.qkey) =
                (local_port.number, local_port.pkey_index, QKEY);
        })?;
        self.modify(IBV_QPS_RTR, 0, |_| {})?;
        self.modify(IBV_QPS_RTS, mask!(IBV_QP_SQ_PSN), |_| {})
    }

    /// Connects to a peer's queue pair, by moving this one through RTR to RTS. Both ends give the
    /// same `first_psn`. It differs between connections, so that a packet of an old one is not taken
    /// by a new queue pair with the same number.
    pub fn connect(
        &self,
        local_port: &LocalPort,
        to: &PortAddress,
        remote_qp_number: u32,
        first_psn: u32,
        settings: &Settings,
    ) -> io::Result<()> {
        let max_rd_atomic = local_port.address.max_rd_atomic.min(to.max_rd_atomic);
        let receiving = mask!(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
            | mask!(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
        self.modify(IBV_QPS_RTR, receiving, |it| {
            (it.ah_attr, it.path_mtu) = (
                address_vector(local_port, to, settings),
                local_port.address.path_to(to).mtu.into(),
            );
            (it.dest_qp_num, it.max_dest_rd_atomic, it.min_rnr_timer) =
                (remote_qp_number, max_rd_atomic, settings.ib_min_rnr_timer);
            it.rq_psn = first_psn;
        })?;
        let sending = mask!(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN)
            | mask!(IBV_QP_MAX_QP_RD_ATOMIC);
        self.modify(IBV_QPS_RTS, sending, |it| {
            it.timeout = settings.ib_timeout;
            it.retry_cnt = settings.ib_retry_count.min(local_port.device.max_retry_count());
            (it.rnr_retry, it.max_rd_atomic, it.sq_psn) =
                (UNLIMITED_RNR_RETRIES, max_rd_atomic, first_psn);
        })
    }

    /// Stops the queue pair. The device then completes its outstanding requests with an error.
    pub fn enter_error_state(&self) -> io::Result<()> {
        self.modify(IBV_QPS_ERR, 0, |_| {})
    }

    fn modify(&self, state: Type, mask: i32, set: impl FnOnce(&mut ibv_qp_attr)) -> io::Result<()> {
        // SAFETY: the attributes are plain data.
        unsafe {
            let mut attributes = ibv_qp_attr { qp_state: state, ..zeroed() };
            set(&mut attributes);
            check_status(ibv_modify_qp(self.raw, &mut attributes, mask | mask!(IBV_QP_STATE)))
        }
    }

    /// Posts work requests in order, with one call of `ibv_post_send`.
    #[inline]
    pub fn post(&self, batch: &mut [WorkRequest]) -> Result<(), PostError> {
        let mut next = null_mut();
        for work in batch.iter_mut().rev() {
            (work.request.next, work.request.sg_list) = (next, &raw mut work.sge);
            next = &raw mut work.request;
        }
        let mut refused = null_mut();
        // SAFETY: the chain lies in `batch`, and the device touches only registered memory.
        check_status(unsafe { ibv_post_send(self.raw, next, &mut refused) }).map_err(|cause| {
            let posted = batch.iter().position(|work| std::ptr::eq(&work.request, refused));
            // If the provider does not say which request failed, all of them count as posted.
            PostError { posted: posted.unwrap_or(batch.len()), cause }
        })
    }

    /// Posts a datagram. The caller must keep the address handle until the send has completed.
    pub fn post_datagram(
        &self,
        to: &AddressHandle,
        remote_qpn: u32,
        mut work: WorkRequest,
    ) -> io::Result<()> {
        work.request.wr.ud = ud_t { ah: to.raw, remote_qpn, remote_qkey: QKEY };
        self.post(&mut [work]).map_err(|error| error.cause)
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: this value owns the queue pair, and every event that was taken was acknowledged.
        unsafe { ibv_destroy_qp(self.raw) };
    }
}

pub struct AddressHandle {
    raw: *mut ibv_ah,
    _device: Arc<Device>,
}

impl AddressHandle {
    /// On RoCE this waits for the neighbour's link address, for a second if it does not answer.
    pub fn new(local_port: &LocalPort, to: &PortAddress, settings: &Settings) -> io::Result<Self> {
        let (device, mut vector) =
            (local_port.device.clone(), address_vector(local_port, to, settings));
        // SAFETY: the domain is live.
        let raw = non_null(unsafe { ibv_create_ah(device.domain, &mut vector) })?;
        Ok(Self { raw, _device: device })
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        // SAFETY: this value owns the address handle.
        unsafe { ibv_destroy_ah(self.raw) };
    }
}

fn address_vector(local_port: &LocalPort, to: &PortAddress, settings: &Settings) -> ibv_ah_attr {
    let path = local_port.address.path_to(to);
    ibv_ah_attr {
        grh: ibv_global_route {
            dgid: ibv_gid { raw: path.gid.unwrap_or_default() },
            flow_label: 0,
            sgid_index: local_port.gid_index,
            hop_limit: 64,
            traffic_class: local_port.traffic_class,
        },
        dlid: path.lid,
        sl: settings.ib_service_level,
        src_path_bits: 0,
        static_rate: 0,
        is_global: path.gid.is_some().into(),
        port_num: local_port.number,
    }
}
