// SPDX-License-Identifier: GPL-2.0

//! Counts the connections that other nodes' requests have made a listener allocate.

use crate::{
    lnd::config,
    proto::handshake::HandshakeError,
    support::{memory::gfp, prelude::*},
};
use core::net::Ipv4Addr;
use kernel::{
    rbtree::RBTree,
    sync::{new_mutex, Arc, Mutex},
};

struct Counts {
    /// The number of connections from each address that has any.
    hosts: RBTree<Ipv4Addr, u32>,
    /// The number of connections that have not opened yet.
    handshakes: u32,
}

#[pin_data]
pub(crate) struct Quota {
    #[pin]
    counts: Mutex<Counts>,
}

impl Quota {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let counts = Counts {
            hosts: RBTree::new(),
            handshakes: 0,
        };
        Arc::pin_init(pin_init!(Self { counts <- new_mutex!(counts) }), gfp()?)
    }

    /// Counts a request from `host`, if the limits allow it.
    pub(crate) fn charge(this: &Arc<Self>, host: Ipv4Addr) -> Result<Charge, HandshakeError> {
        let mut counts = this.counts.lock();
        let held = counts.hosts.get(&host).copied().unwrap_or(0);
        config::limits().check(held, counts.handshakes)?;
        gfp()
            .map_err(Error::from)
            .and_then(|flags| {
                counts
                    .hosts
                    .try_create_and_insert(host, held.saturating_add(1), flags)
            })
            .map_err(|error| HandshakeError::NoResources(error.to_errno()))?;
        counts.handshakes = counts.handshakes.saturating_add(1);
        Ok(Charge {
            quota: this.clone(),
            host,
            established: false,
        })
    }
}

/// Counts an accepted connection until the last of its memory is freed.
pub(crate) struct Charge {
    quota: Arc<Quota>,
    host: Ipv4Addr,
    established: bool,
}

impl Charge {
    /// Stops counting the connection as a handshake.
    pub(crate) fn establish(&mut self) {
        if !core::mem::replace(&mut self.established, true) {
            let mut counts = self.quota.counts.lock();
            counts.handshakes = counts.handshakes.saturating_sub(1);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.establish();
        let hosts = &mut self.quota.counts.lock().hosts;
        match hosts.get_mut(&self.host) {
            Some(held @ 2..) => *held = held.saturating_sub(1),
            _ => {
                hosts.remove(&self.host);
            }
        }
    }
}
