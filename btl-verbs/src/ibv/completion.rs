//! Completion queues.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;

use rdma_sys::*;

use super::{Device, check_status, non_null, string_from_c};

#[derive(Clone, Copy)]
pub struct Completion {
    pub id: u64,
    pub queue_pair: u32,
    pub len: usize,
    status: u32,
    vendor_error: u32,
}

impl Completion {
    pub fn succeeded(&self) -> bool {
        self.status == ibv_wc_status::IBV_WC_SUCCESS
    }

    /// Returns the status of a failed completion as text, and advice for the user.
    pub fn status_and_advice(&self) -> (String, &'static str) {
        use ibv_wc_status::*;
        let advice = match self.status {
            IBV_WC_RETRY_EXC_ERR => {
                "Check that the peer is alive and that both links are up (`ibv_devinfo`); on a \
                 congested fabric, raise btl_verbs_ib_timeout"
            }
            IBV_WC_LOC_PROT_ERR | IBV_WC_REM_ACCESS_ERR | IBV_WC_REM_INV_REQ_ERR => {
                "Check that the program frees no buffer that is in use, and stays within its buffers"
            }
            _ => "Check that the link is up (`ibv_devinfo`), and the kernel's log on both hosts",
        };
        // SAFETY: there is a string for every status.
        let name = unsafe { string_from_c(ibv_wc_status_str(self.status)) };
        (format!("{name} (status {}, vendor error {:#x})", self.status, self.vendor_error), advice)
    }
}

/// A completion queue, with a completion channel of its own.
pub struct CompletionQueue {
    pub(super) raw: *mut ibv_cq,
    channel: *mut ibv_comp_channel,
    pub(super) device: Arc<Device>,
}

impl CompletionQueue {
    /// The most completions that one poll takes, which bounds the poll's time.
    pub const MAX_COMPLETIONS_PER_POLL: usize = 16;

    pub fn new(device: &Arc<Device>, entries: u32) -> io::Result<Arc<Self>> {
        // SAFETY: the context is open, and the queue owns what is made.
        unsafe {
            let channel = non_null(ibv_create_comp_channel(device.context))?;
            let mut queue = Self { raw: null_mut(), channel, device: device.clone() };
            queue.raw =
                non_null(ibv_create_cq(device.context, entries as _, null_mut(), channel, 0))?;
            rustix::io::ioctl_fionbio(queue.channel_fd(), true)?;
            Ok(Arc::new(queue))
        }
    }

    /// Appends up to [`Self::MAX_COMPLETIONS_PER_POLL`] completions. If the queue itself has
    /// failed, the device reports that in an asynchronous event.
    #[inline]
    pub fn poll(&self, into: &mut Vec<Completion>) {
        let mut batch = MaybeUninit::<[ibv_wc; Self::MAX_COMPLETIONS_PER_POLL]>::uninit();
        let batch = batch.as_mut_ptr().cast::<ibv_wc>();
        // SAFETY: the call fills as many entries as it returns.
        unsafe {
            for index in 0..ibv_poll_cq(self.raw, Self::MAX_COMPLETIONS_PER_POLL as _, batch) {
                let entry = batch.add(index as usize);
                let mut completion = Completion {
                    id: (*entry).wr_id,
                    queue_pair: (*entry).qp_num,
                    status: (*entry).status,
                    len: 0,
                    vendor_error: 0,
                };
                if !completion.succeeded() {
                    completion.vendor_error = (*entry).vendor_err;
                } else if (*entry).opcode == ibv_wc_opcode::IBV_WC_RECV {
                    completion.len = (*entry).byte_len as usize;
                }
                into.push(completion);
            }
        }
    }

    pub fn channel_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps it open.
        unsafe { BorrowedFd::borrow_raw((*self.channel).fd) }
    }

    /// Makes the descriptor readable when the next completion arrives.
    pub fn arm(&self) -> io::Result<()> {
        // SAFETY: the queue is live.
        check_status(unsafe { ibv_req_notify_cq(self.raw, 0) })
    }

    /// Consumes the channel's events, so that the descriptor is no longer readable.
    pub fn acknowledge_events(&self) {
        let (mut queue, mut context) = (null_mut(), null_mut());
        // SAFETY: the channel does not block, and has only our queue.
        unsafe {
            while ibv_get_cq_event(self.channel, &mut queue, &mut context) == 0 {
                ibv_ack_cq_events(queue, 1);
            }
        }
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs have gone, and every event that was taken was acknowledged.
        unsafe {
            if !self.raw.is_null() {
                ibv_destroy_cq(self.raw);
            }
            ibv_destroy_comp_channel(self.channel);
        }
    }
}
