// SPDX-License-Identifier: GPL-2.0

//! Completions and events that a sound device never gives. Only a build with test hooks has this.

use super::{super::cq::Entry, QueuePair, RECEIVE_ID};
use crate::support::{bindings, fault::Point};

/// A completion that is to come again, after this many others.
pub(super) type Echo = Option<(Entry, u32)>;

fn success(id: u64) -> Entry {
    let status = bindings::IB_WC_SUCCESS;
    Entry { id, status, len: 0 }
}

impl<P, T> QueuePair<P, T> {
    /// The next entry of the completion queue, unless a fault point has one first.
    pub(super) fn forged_or_next(&mut self) -> Option<Entry> {
        if let Some((entry, 0)) = self.echo {
            self.echo = None;
            return Some(entry);
        }
        let refused = self.sends.first_unposted().filter(|_| self.has_halted());
        if let Some(id) = refused.filter(|_| Point::UnpostedCompletion.strikes().is_some()) {
            return Some(success(id));
        }
        if self.has_traffic() && !self.has_halted() {
            self.forge_events();
            match Point::UnknownCompletion.strikes() {
                Some(0) => return Some(success(RECEIVE_ID >> 1)),
                Some(_) => return Some(success(RECEIVE_ID | RECEIVE_ID >> 1)),
                None => {}
            }
        }

        let mut entry = self.hardware.cq.take()?;
        while entry.status == bindings::IB_WC_WR_FLUSH_ERR && Point::LostFlush.strikes().is_some() {
            entry = self.hardware.cq.take()?;
        }
        let point = match entry.id & RECEIVE_ID {
            0 => Point::RepeatedSend,
            _ => Point::RepeatedReceive,
        };
        self.echo = match self.echo {
            Some((entry, wait)) => Some((entry, wait.saturating_sub(1))),
            None => point.strikes().map(|wait| (entry, wait)),
        };
        Some(entry)
    }

    fn forge_events(&self) {
        if let Some(kind) = Point::OpenEvent.strikes() {
            self.hardware.id.forge(kind);
        }
        if let Some(kind) = Point::QueueEvent.strikes() {
            self.hardware.cq.forge(kind);
        }
        let Some(kind @ (bindings::IB_EVENT_DEVICE_FATAL | bindings::IB_EVENT_PORT_ACTIVE)) =
            Point::DeviceEvent.strikes()
        else {
            return;
        };
        let device = self.domain.device();
        let mut event = bindings::ib_event {
            device: device.as_raw(),
            event: kind,
            ..Default::default()
        };
        #[allow(clippy::as_underscore, reason = "it is a byte on older kernels")]
        let port = device.port() as _;
        event.element.port_num = port;
        // SAFETY: The device is registered, and the call copies the event.
        unsafe { bindings::ib_dispatch_event(&event) };
    }
}
