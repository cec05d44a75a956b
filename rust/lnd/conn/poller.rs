// SPDX-License-Identifier: GPL-2.0

//! The further tasks of an open connection, which take its completions while its own is in an upcall.

use super::{
    completions::{Turn, BUDGET},
    state::Conn,
};
use crate::{
    lnd::pool::PoolSet,
    support::{
        memory::gfp,
        prelude::*,
        task::{Next, Starter, Work},
    },
};
use kernel::sync::Arc;

struct Poller {
    pools: Arc<PoolSet>,
    // Dropped last, because that may let the NI's shutdown return.
    conn: Arc<Conn>,
}

impl Work for Poller {
    fn run(&mut self) -> Next {
        Conn::serve(&self.conn, &self.pools, Turn::of_poller(BUDGET))
    }
}

/// Starts those for which there is memory. They end when they are woken after the connection's close.
pub(super) fn start(mut starters: KVec<Starter>, conn: &Arc<Conn>, pools: &Arc<PoolSet>) {
    while let Some(starter) = starters.pop() {
        let (pools, conn) = (pools.clone(), conn.clone());
        if let Ok(poller) = gfp().and_then(|flags| KBox::new(Poller { pools, conn }, flags)) {
            starter.start(poller);
        }
    }
}
