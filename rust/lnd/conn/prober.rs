// SPDX-License-Identifier: GPL-2.0

//! The task that watches an open connection whose path MTU is in doubt.

use super::shared::{Conn, Ni};
use crate::{
    lnd::log,
    proto::{
        mtu::{Duty, Echo, Finding, Probe, IDLE_TIME, RECHECK_TIME, SAFE},
        Millis,
    },
    support::{
        clock,
        echo::{EchoSocket, HasNamespace},
        errno::EMSGSIZE,
        memory::gfp,
        namespace::Namespace,
        prelude::*,
        task::{Next, Spawner, Work},
    },
};
use kernel::sync::Arc;

/// How often the task checks for echo replies during a probe.
const POLL_TIME: Millis = 10;
/// How often the task checks its connection between probes. The NI's shutdown can wait this long
/// for the task.
const LOOK_TIME: Millis = 500;

type Socket = EchoSocket<Arc<Ni>>;

impl HasNamespace for Arc<Ni> {
    fn namespace(&self) -> &Namespace {
        self.lnet.namespace()
    }
}

impl Echo for Socket {
    fn request(&mut self, size: u16) -> bool {
        self.send(size)
            .err()
            .map_or(true, |error| error == EMSGSIZE)
    }

    fn reply(&mut self) -> Option<u16> {
        self.receive()
    }
}

pub(crate) struct Prober {
    probe: Option<(Probe, Socket)>,
    recheck: Millis,
    // Dropped last, because that may let the NI's shutdown return.
    conn: Arc<Conn>,
}

impl Prober {
    /// Starts the task, which runs for as long as the connection's owner has a [`Duty`] for `conn`.
    pub(crate) fn start(conn: &Arc<Conn>, spawner: &Spawner) -> Result {
        let this = Self {
            probe: None,
            recheck: clock::now().saturating_add(RECHECK_TIME),
            conn: conn.clone(),
        };
        let this = KBox::new(this, gfp()?)?;
        spawner.task()?.1.start(this);
        Ok(())
    }

    /// Begins or continues a probe for the path `mtu`.
    fn advance(&mut self, mtu: u32, now: Millis) -> Option<Finding> {
        if self.probe.is_none() {
            let (ni, peer) = (&self.conn.ni, self.conn.peer().address());
            let tos = ni.settings.tunables.tos.unwrap_or(0);
            let from = ni.interface().map(|it| (ni.address.ip, it.index));
            let socket = from.and_then(|from| Socket::new(ni.clone(), from, peer, tos));
            self.probe = socket.map(|socket| (Probe::new(mtu), socket));
        }
        match &mut self.probe {
            Some((probe, socket)) => probe.advance(socket, now),
            None => Some(Finding::Unknown),
        }
    }

    fn probe(&mut self, mtu: u32, now: Millis) -> Next {
        let Some(finding) = self.advance(mtu, now) else {
            return Next::Until(now.saturating_add(POLL_TIME));
        };
        (self.probe, self.recheck) = (None, now.saturating_add(RECHECK_TIME));
        if self.conn.owner.probed(&self.conn, finding) {
            match finding {
                Finding::Lost => log::black_hole(self.conn.id.name, mtu),
                _ => log::path_restored(self.conn.id.name, mtu),
            }
        }
        Next::Again
    }
}

impl Work for Prober {
    fn run(&mut self) -> Next {
        let (conn, now) = (&self.conn, clock::now());
        let idle = || conn.with(|channel| channel.idle_since());
        match conn.owner.duty(conn) {
            None => return Next::Done,
            Some(Duty::Verify) => return self.probe(conn.path_mtu(), now),
            Some(Duty::Recheck(full)) if now >= self.recheck => {
                let mtu = conn.ni.mtu_limit().map_or(full, |limit| limit.min(full));
                if mtu > SAFE {
                    return self.probe(mtu, now);
                }
            }
            Some(Duty::Retire) if idle().is_some_and(|at| now.saturating_sub(at) >= IDLE_TIME) => {
                conn.owner.retire(conn);
            }
            Some(_) => {}
        }
        self.probe = None;
        Next::Until(now.saturating_add(LOOK_TIME))
    }
}
