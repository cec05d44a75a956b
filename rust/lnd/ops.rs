// SPDX-License-Identifier: GPL-2.0

//! LNet's calls for a running NI.

use super::{
    conn::{Conn, RxToken},
    diag, msg,
    net::Net,
    peer::Partition,
};
use crate::{
    lnet::{Entry, Interface, Msg, Outgoing, Token},
    proto::{failure::Failure, nid::Nid},
    support::{errno::ENETDOWN, prelude::*},
};
use kernel::sync::Arc;

impl Interface for Net {
    type Token = RxToken;

    fn send(this: &Arc<Self>, msg: Outgoing) {
        let peer = Nid(msg.target());
        if let Some(status) = msg.simulated_failure() {
            return msg::fail(&this.ni, msg, status);
        }
        if let Some(failure) = msg::defect(this.nid(), peer, msg.msg()) {
            return msg::unsent(&this.ni, msg, failure);
        }
        if this.ni.has_outage() && msg::is_misled(&msg) {
            return msg::unsent(&this.ni, msg, Failure::dropped(ENETDOWN.to_errno()));
        }
        let partition = match this.partition_of(peer) {
            Ok(partition) => partition,
            Err(error) => return msg::unsent(&this.ni, msg, Failure::local(error.to_errno())),
        };
        // A connection leaves its peer before it refuses messages, so this does not spin.
        let mut left = Some(msg);
        while left.is_some() {
            match Partition::route(partition, peer, &mut left) {
                Ok(Some(conn)) => conn.send(&mut left),
                Ok(None) => {}
                Err(failure) => left
                    .take()
                    .into_iter()
                    .for_each(|it| msg::unsent(&this.ni, it, failure)),
            }
        }
    }

    fn recv(token: Token<RxToken>, msg: Option<Msg>) {
        Conn::answer(token, msg);
    }

    fn peer_at(&self, mut index: usize) -> Option<Entry> {
        self.partitions()
            .find_map(|(_, partition)| partition.peer_at(&mut index))
    }

    fn conn_at(&self, mut index: usize) -> Option<Entry> {
        self.partitions()
            .find_map(|(_, partition)| partition.conn_at(&mut index))
    }

    fn disconnect(&self, nid: u64, forget: bool) -> Result {
        let only = Some(Nid(nid)).filter(|&nid| nid != Nid::ANY);
        let mut found = false;
        for (_, partition) in self.partitions() {
            found |= partition.disconnect(only, forget);
        }
        // Disconnecting all peers succeeds even if there were no connections.
        (found || (only.is_none() && !forget))
            .then_some(())
            .ok_or(ENOENT)
    }

    fn log_peer(&self, nid: u64) {
        diag::log_peer(self, Nid(nid));
    }

    fn gpu_priority(&self, gpu: u32) -> u32 {
        self.ni.gpu_priority(gpu)
    }
}
