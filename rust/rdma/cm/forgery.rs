// SPDX-License-Identifier: GPL-2.0

//! Events that the connection manager did not send. Only a build with test hooks has this.

use super::Id;
use crate::support::{
    bindings, clock,
    errno::{EHOSTUNREACH, ETIMEDOUT},
};

/// Long enough for the connection's task to act.
const PAUSE: u32 = 20;

impl Id {
    /// Calls the handler with an event of this number, unless that would need a route or a new id.
    pub(in super::super) fn forge(&self, kind: bindings::rdma_cm_event_type) {
        if let bindings::RDMA_CM_EVENT_ROUTE_RESOLVED | bindings::RDMA_CM_EVENT_CONNECT_REQUEST =
            kind
        {
            return;
        }
        // A query that timed out is repeated at once, so a forged one would never wait.
        let status = match kind {
            bindings::RDMA_CM_EVENT_ADDR_ERROR => EHOSTUNREACH,
            _ => ETIMEDOUT,
        };
        let mut event = bindings::rdma_cm_event {
            event: kind,
            status: status.to_errno(),
            ..Default::default()
        };
        // SAFETY: The id is valid, and the event has no private data. For these kinds the function
        // only shares the context, which is `Sync`, so it needs no handler lock.
        unsafe {
            if let Some(function) = (*self.as_raw()).event_handler {
                function(self.as_raw(), &mut event);
            }
        }
    }

    /// The same, in the middle of a pause.
    pub(in super::super) fn forge_slowly(&self, kind: bindings::rdma_cm_event_type) {
        clock::sleep(PAUSE);
        self.forge(kind);
        clock::sleep(PAUSE);
    }
}
