// SPDX-License-Identifier: GPL-2.0

//! The answer to `lnetctl debug peer`.

use crate::{
    lnd::{conn::Conn, net::Net, peer::Peer},
    proto::nid::Nid,
    support::{line::Line, log::log},
};
use core::fmt::{self, Display};

/// A connection's figures on one line.
struct Figures<'a>(&'a Conn);

impl Display for Figures<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.0).figures(&mut |name, value| write!(f, " {name}={value}"))
    }
}

fn describe(local: Nid, nid: Nid, peer: &Peer) {
    let (count, waiting) = (peer.conns.len(), peer.waiting.len());
    log!(
        pr_info,
        "{local}: peer {nid}: {count} connections, {waiting} messages wait for one"
    );
    if let Some(end) = peer.history.last() {
        log!(pr_info, "{local}: peer {nid}: last error: {}", end.cause);
    }
    for entry in &peer.conns {
        // The figures take a lock that sleeps, which printing must not.
        let figures = Line::<512>::of(format_args!("{}", Figures(&entry.conn)));
        let state = entry.state.name();
        log!(pr_info, "{local}: peer {nid}: connection {state}:{figures}");
    }
}

pub(crate) fn log_peer(net: &Net, nid: Nid) {
    let (local, partition) = (net.nid(), net.partition_of(nid).ok());
    let known = partition.and_then(|own| own.with_peer(nid, |peer| describe(local, nid, peer)));
    if known.is_none() {
        log!(pr_info, "{local}: peer {nid}: not known");
    }
}
