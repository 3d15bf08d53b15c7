//! Many transfers, of which a bounded number are in flight.

use std::iter::Fuse;

use convoy_core::coll::Transfer;
use smallvec::SmallVec;

/// Draws transfers from an iterator that posts them, and awaits them in that order.
pub struct Window<'a, I> {
    unposted: Fuse<I>,
    /// A ring. Awaiting a transfer a second time does nothing.
    posted: SmallVec<[Transfer<'a>; 16]>,
    oldest: usize,
}

impl<'a, I: Iterator<Item = Transfer<'a>>> Window<'a, I> {
    /// Enough to keep a network busy, without a request and a buffer for every rank of a large job.
    const WIDTH: usize = 64;

    /// Posts the first transfers now.
    #[inline(always)]
    pub fn open(transfers: I) -> Self {
        Self::of_width(Self::WIDTH, transfers)
    }

    #[inline(always)]
    pub fn of_width(width: usize, transfers: I) -> Self {
        let mut window = Self { unposted: transfers.fuse(), posted: SmallVec::new(), oldest: 0 };
        while window.posted.len() < width
            && let Some(transfer) = window.unposted.next()
        {
            window.posted.push(transfer);
        }
        window
    }

    /// Awaits the oldest transfer and posts another in its place. Says whether there was another.
    pub async fn slide(&mut self) -> bool {
        let Some(oldest) = self.posted.get_mut(self.oldest) else { return false };
        (&mut *oldest).await;
        let replaced = self.unposted.next().map(|next| *oldest = next).is_some();
        self.oldest = if self.oldest + 1 == self.posted.len() { 0 } else { self.oldest + 1 };
        replaced
    }

    /// Awaits them all.
    pub async fn close(&mut self) {
        while self.slide().await {}
        for transfer in &mut self.posted {
            transfer.await;
        }
    }
}
