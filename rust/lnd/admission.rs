// SPDX-License-Identifier: GPL-2.0

//! Counts what other nodes' requests have made a listener allocate.

use super::config;
use crate::{
    proto::handshake::Objection,
    support::{memory::gfp, prelude::*},
};
use core::net::Ipv4Addr;
use kernel::{
    rbtree::RBTree,
    sync::{new_mutex, Arc, Mutex},
};

struct Counts {
    /// The seats of each address that has any.
    hosts: RBTree<Ipv4Addr, u32>,
    /// The seats whose connections have never been open.
    handshakes: u32,
}

#[pin_data]
pub(super) struct Admissions {
    #[pin]
    counts: Mutex<Counts>,
}

impl Admissions {
    pub(super) fn new() -> Result<Arc<Self>> {
        let counts = Counts {
            hosts: RBTree::new(),
            handshakes: 0,
        };
        Arc::pin_init(pin_init!(Self { counts <- new_mutex!(counts) }), gfp()?)
    }

    /// Gives a request from `host` a seat, if the limits allow one.
    pub(super) fn admit(this: &Arc<Self>, host: Ipv4Addr) -> Result<Seat, Objection> {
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
            .map_err(|error| Objection::NoResources(error.to_errno()))?;
        counts.handshakes = counts.handshakes.saturating_add(1);
        Ok(Seat {
            admissions: this.clone(),
            host,
            settled: false,
        })
    }
}

/// An accepted connection's place, which it keeps until the last of its memory is freed.
pub(super) struct Seat {
    admissions: Arc<Admissions>,
    host: Ipv4Addr,
    settled: bool,
}

impl Seat {
    /// Stops counting it as a handshake.
    pub(super) fn settle(&mut self) {
        if !core::mem::replace(&mut self.settled, true) {
            let mut counts = self.admissions.counts.lock();
            counts.handshakes = counts.handshakes.saturating_sub(1);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.settle();
        let hosts = &mut self.admissions.counts.lock().hosts;
        match hosts.get_mut(&self.host) {
            Some(held @ 2..) => *held = held.saturating_sub(1),
            _ => {
                hosts.remove(&self.host);
            }
        }
    }
}
