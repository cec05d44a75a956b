// SPDX-License-Identifier: GPL-2.0

//! Every node echoes what it receives. One that is given a peer counts to 100 with it.

#![forbid(unsafe_code)]

use crate::rdma::{cm, Completion, Pd, QpConfig, QueuePair, SendFlags};
use crate::support::atomic::{Acquire, Atomic, Release};
use crate::support::task::{Next, Spawner, Starter, Task, Wake, Work};
use crate::support::{log::log, namespace::Namespace, prelude::*};
use core::net::{Ipv4Addr, SocketAddrV4};
use core::num::NonZeroU32;
use kernel::sync::Arc;

const PORT: u16 = 7471;
const PINGS: u8 = 100;
const TIMEOUT_MS: u64 = 5000;

/// How far the connection manager has come.
const ADDRESS: u32 = 1;
const ROUTE: u32 = 2;
const ESTABLISHED: u32 = 3;
const ENDED: u32 = 4;

struct Events(Atomic<u32>, Task);

impl cm::Handler for Events {
    fn event(&self, event: cm::Event<'_>) {
        let stage = match event {
            cm::Event::AddressResolved => ADDRESS,
            cm::Event::RouteResolved(_) => ROUTE,
            cm::Event::Established(_) => ESTABLISHED,
            _ => ENDED,
        };
        self.0.store(stage, Release);
        self.1.wake();
    }
}

struct Conn {
    id: Option<cm::Id>,
    qp: Option<QueuePair<()>>,
    stage: u32,
    active: bool,
    events: Arc<Events>,
    pd: Arc<Pd>,
}

fn send(qp: &mut QueuePair<()>, count: u8) -> Result {
    qp.send(1, (), SendFlags::default(), |bytes| {
        bytes.first_mut().map(|byte| *byte = count).ok_or(EINVAL)
    })
}

impl Conn {
    fn handshake(&mut self) -> Result {
        let waker: Arc<dyn Wake> = Arc::new(self.events.1.clone(), GFP_KERNEL)?;
        let config = QpConfig {
            send_slots: 8,
            sges: 1,
            inline: 0,
            receives: 2,
            message_size: NonZeroU32::MIN,
            send_bytes: 0,
            small_size: NonZeroU32::MIN,
            vector: 0,
            waker: &waker,
        };
        let qp = QueuePair::new(self.id.take().ok_or(EINVAL)?, &self.pd, &config);
        let qp = self.qp.insert(qp.map_err(|failure| failure.error)?);
        let verb = if self.active {
            QueuePair::connect
        } else {
            QueuePair::accept
        };
        verb(
            qp,
            &cm::Handshake {
                data: &[],
                retries: 6,
                rnr_retries: 6,
            },
        )
    }

    fn advance(&mut self) -> Result<Next> {
        let stage = self.events.0.load(Acquire);
        match (stage, &mut self.id, &mut self.qp) {
            _ if stage == core::mem::replace(&mut self.stage, stage) => {}
            (ADDRESS, Some(id), _) => id.resolve_route(TIMEOUT_MS)?,
            (ROUTE, ..) => self.handshake()?,
            (ESTABLISHED, _, Some(qp)) if self.active => send(qp, 1)?,
            (ESTABLISHED, ..) => {}
            _ => return Err(EPIPE),
        }
        let Some(qp) = &mut self.qp else {
            return Ok(Next::Idle);
        };
        while let Some(completion) = qp.next().or_else(|| qp.poll().then(|| qp.next())?) {
            match completion {
                Completion::Sent(()) => {}
                Completion::Received(buffer) => {
                    let count = *qp.rq().get(buffer).and_then(<[u8]>::first).ok_or(EIO)?;
                    if self.active && count >= PINGS {
                        log!(
                            pr_info,
                            "{count} pings were answered over {}",
                            self.pd.port()
                        );
                        return Ok(Next::Done);
                    }
                    qp.repost(buffer)?;
                    send(qp, count + u8::from(self.active))?;
                }
                _ => return Err(EIO),
            }
        }
        qp.post()?;
        Ok(if qp.poll() || qp.arm_sends() {
            Next::Again
        } else {
            Next::Idle
        })
    }
}

impl Work for Conn {
    fn run(&mut self) -> Next {
        let next = self.advance().unwrap_or(Next::Done);
        if let (Next::Done, Some(qp)) = (&next, &mut self.qp) {
            qp.stop(true);
            qp.quiesce();
        }
        next
    }
}

struct Node(Spawner, Arc<Pd>);

impl Node {
    fn conn(&self, active: bool) -> Result<(Starter, KBox<Conn>)> {
        let (task, starter) = self.0.task()?;
        let events = Arc::new(
            Events(Atomic::new(if active { 0 } else { ROUTE }), task),
            GFP_KERNEL,
        )?;
        let conn = Conn {
            id: None,
            qp: None,
            stage: 0,
            active,
            events,
            pd: self.1.clone(),
        };
        Ok((starter, KBox::new(conn, GFP_KERNEL)?))
    }
}

impl cm::Acceptor for Node {
    fn request(&self, request: cm::Request<'_>) {
        if let Ok(conn) = self.conn(false) {
            request.adopt(conn.1.events.clone(), conn, |conn| &mut conn.id);
        }
    }

    fn device_removal(&self) {
        log!(
            pr_warn,
            "the removal of {} waits for this module",
            self.1.port()
        );
    }
}

/// Listens on `local`, and starts to ping `peer`.
pub(crate) fn start(
    spawner: Spawner,
    local: Ipv4Addr,
    peer: Option<Ipv4Addr>,
) -> Result<cm::Listener> {
    let namespace = Namespace::initial();
    let node = Arc::new(
        Node(spawner, Pd::new(cm::port_of(namespace, local, 0)?)?),
        GFP_KERNEL,
    )?;
    let (listener, _) =
        cm::Listener::new(namespace, SocketAddrV4::new(local, PORT), 0, node.clone())?;
    if let Some(peer) = peer {
        let (starter, mut conn) = node.conn(true)?;
        let mut id = cm::Id::new(namespace, conn.events.clone())?;
        id.bind(SocketAddrV4::new(local, 0), 0)?;
        id.resolve_address(SocketAddrV4::new(peer, PORT), TIMEOUT_MS)?;
        conn.id = Some(id);
        starter.start(conn);
    }
    Ok(listener)
}
