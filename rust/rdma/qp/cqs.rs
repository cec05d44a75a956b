// SPDX-License-Identifier: GPL-2.0

//! Where a queue pair's sends and receives complete.

use super::super::{
    cq::{CompletionQueue, Entry},
    Pd,
};
use super::RECEIVE_ID;
use crate::support::{bindings, prelude::*, task::Wake};
use kernel::sync::Arc;

fn is_send(id: u64) -> bool {
    id & RECEIVE_ID == 0
}

/// Sends have a completion queue of their own, so that they can complete without an event. On a
/// device that is short of completion queues, sends share the receives' queue.
pub(in super::super) struct Cqs {
    sends: Option<CompletionQueue>,
    pub(in super::super) receives: CompletionQueue,
}

impl Cqs {
    pub(super) fn new(
        pd: &Arc<Pd>,
        asked: &bindings::ib_qp_cap,
        vector: u32,
        waker: Option<&Arc<dyn Wake>>,
    ) -> Result<Self> {
        let make = |entries, passed| CompletionQueue::new(pd, (entries, passed), vector, waker);
        let (sends, receives) = (asked.max_send_wr, asked.max_recv_wr);
        if pd.capabilities().is_short_of_cqs() {
            return Ok(Self {
                sends: None,
                receives: make(sends.saturating_add(receives), receives)?,
            });
        }
        Ok(Self {
            sends: Some(make(sends, 0)?),
            receives: make(receives, 0)?,
        })
    }

    pub(super) fn sends(&self) -> &CompletionQueue {
        self.sends.as_ref().unwrap_or(&self.receives)
    }

    pub(in super::super) fn sends_mut(&mut self) -> &mut CompletionQueue {
        self.sends.as_mut().unwrap_or(&mut self.receives)
    }

    /// How many send completions fit, if room is left for `receives` receive completions.
    pub(super) fn send_capacity(&self, receives: u32) -> u32 {
        match &self.sends {
            Some(sends) => sends.capacity(),
            None => self.receives.capacity().saturating_sub(receives),
        }
    }

    /// Polls for a batch unless the last one has entries left, and says whether any entry is
    /// pending. If none is, the next receive will wake the waker.
    #[inline(always)]
    pub(super) fn poll(&mut self, sending: bool) -> bool {
        // Sends are polled last, so that if a failed send has flushed a receive, the send's
        // completion is found together with the receive's.
        self.receives.refill() | (sending && self.sends.as_mut().is_some_and(CompletionQueue::poll))
    }

    /// Takes the next entry of the batch. Sends come first.
    #[inline(always)]
    pub(super) fn take(&mut self) -> Option<Entry> {
        let send = match &mut self.sends {
            Some(sends) => sends.take(),
            None => self.receives.take_first(is_send),
        };
        send.or_else(|| self.receives.take())
    }

    /// Takes the next send completion, and polls the device for one if need be.
    #[inline(always)]
    pub(super) fn collect_send(&mut self) -> Option<Entry> {
        match &mut self.sends {
            Some(sends) => sends.poll().then(|| sends.take())?,
            None => self.receives.find(is_send),
        }
    }
}
