// SPDX-License-Identifier: GPL-2.0

//! One NI with its partitions: what happens to all of its peers at once.

use super::{
    config,
    conn::{Ni, Quota},
    log,
    peer::Partition,
    pool::{PoolConfig, PoolSet},
    sched::Scheds,
};
use crate::{
    proto::{
        cause::Cause,
        code::Code,
        handshake::{self, HandshakeError},
        nid::Nid,
        outage::Outage,
        regions::{self, MrShape, Policy},
    },
    rdma::{cm::Request, Pd},
    support::{
        memory::{filled, gfp},
        prelude::*,
        task, trace,
    },
};
use kernel::sync::Arc;

pub(crate) struct Net {
    /// Indexed by partition number, with `None` for the partitions that the NI does not use.
    partitions: KVVec<Option<Arc<Partition>>>,
    // Dropped last, because that may let the shutdown return.
    pub(crate) ni: Arc<Ni>,
}

impl Net {
    pub(crate) fn new(ni: Arc<Ni>, scheds: &Scheds) -> Result<Arc<Self>> {
        let mut numbers = 0..;
        let partitions = filled(scheds.partitions(), || {
            let own = numbers
                .next()
                .filter(|&number| ni.lnet.has_partition(number));
            own.map(|number| Partition::new(&ni, scheds.of_partition(number)?))
                .transpose()
        })?;
        Ok(Arc::new(Self { partitions, ni }, gfp()?)?)
    }

    pub(crate) fn nid(&self) -> Nid {
        self.ni.nid()
    }

    /// The NI's partitions, with their numbers.
    pub(crate) fn partitions(&self) -> impl Iterator<Item = (usize, &Arc<Partition>)> {
        let numbered = self.partitions.iter().enumerate();
        numbered.filter_map(|(number, partition)| Some((number, partition.as_ref()?)))
    }

    pub(crate) fn partition_of(&self, peer: Nid) -> Result<&Arc<Partition>> {
        let number = self.ni.lnet.partition_of(peer.0) as usize;
        self.partitions
            .get(number)
            .and_then(Option::as_ref)
            .ok_or(EINVAL)
    }

    pub(crate) fn close_all(&self, cause: Cause) {
        for (_, partition) in self.partitions() {
            partition.close_if(|_| Some(cause));
        }
    }

    /// On RoCE, closes the connections whose packets no longer fit the interface, or whose source
    /// GID is gone.
    pub(crate) fn follow_interface(&self) {
        if !self.ni.device().is_some_and(|(pd, _)| pd.is_roce()) {
            return;
        }
        let limit = self.ni.mtu_limit().unwrap_or(u32::MAX);
        for (_, partition) in self.partitions() {
            partition.close_if(|entry| match entry.conn.path_mtu() {
                path if path > limit => Some(Cause::Mtu { path, limit }),
                _ => (entry.is_open() && entry.conn.has_lost_gid()).then_some(Cause::LostGid),
            });
        }
    }

    /// A connection that only waits for its peer would not notice an outage, and would keep its
    /// messages from LNet's other rails until they timed out.
    ///
    /// Call this only when an outage begins, because repeated NOOPs could use up the receives of a
    /// peer that has stalled.
    fn probe_connections(&self) {
        for (_, partition) in self.partitions() {
            for peer in partition.peers() {
                let open = partition.conns_of(peer.nid).filter(|entry| entry.is_open());
                open.for_each(|entry| entry.conn.probe());
                task::cond_resched();
            }
        }
    }

    /// Attaches a net that has no device to the device of `pd`. After a failure, some partitions
    /// may be attached.
    pub(crate) fn attach(&self, pd: &Arc<Pd>, shape: MrShape) -> Result {
        let (tunables, count) = (&self.ni.settings.tunables, self.partitions().count());
        let config = PoolConfig {
            shape,
            reserve: regions::reserve(tunables.fmr_pool_size, count),
            policy: if self.ni.fmr {
                Policy::fmr(tunables.fmr_flush_trigger, tunables.fmr_cache, count)
            } else {
                Policy::FastReg
            },
        };
        self.ni.set_device(Some((pd.clone(), config)));
        for (_, partition) in self.partitions() {
            // The pools' resizer runs in the partition, so that it allocates on the partition's
            // NUMA node.
            let resizer = partition.sched.spawner.task()?;
            let pools = PoolSet::new(resizer, self.nid(), pd, config, self.ni.lnet.shutdown_ref())?;
            partition.attach(Arc::new(pools, gfp()?)?);
        }
        Ok(())
    }

    /// Releases the device and closes the connections, which release the device in turn. With
    /// `keep_open`, connections that are already open stay open.
    pub(crate) fn detach(&self, cause: Cause, keep_open: bool) {
        for (_, partition) in self.partitions() {
            partition.detach(cause, keep_open);
        }
        self.ni.set_device(None);
    }

    /// Records the NI's outage. If it has changed, tells LNet and the administrator.
    pub(crate) fn set_outage(&self, outage: Option<Outage>) {
        let (before, lnet) = (self.ni.replace_outage(outage), &self.ni.lnet);
        if before == outage {
            return;
        }
        lnet.set_fatal(outage.is_some());
        self.ni.stats.set_outage(outage.map(Code::from));
        let Some(outage) = outage else {
            lnet.announce();
            trace::ni(self.nid().0, "in_service");
            if let Some((pd, _)) = self.ni.device() {
                log::in_service(self.nid(), pd.port());
            }
            return;
        };
        trace::ni(self.nid().0, Code::from(outage).name());
        // A link and its port go down within a moment of each other, in either order, so log only
        // the first.
        let of_link = |outage| matches!(outage, Outage::LinkDown | Outage::PortDown);
        if !(before.is_some_and(of_link) && of_link(outage)) {
            log::out_of_service(self.nid(), outage);
        }
        if outage.ends_connections() {
            self.close_all(Cause::Outage(outage));
        } else {
            self.probe_connections();
        }
        // Announce the change only after closing the connections. Otherwise LNet's announcement
        // could leave on one of them and lose its answer, and LNet would hold that peer's messages
        // until its transaction timeout.
        if before.is_none() {
            lnet.announce();
        }
    }

    /// Both ends must use the requester's path MTU. If that is too large, this node rejects the
    /// request and connects to the requester instead.
    fn check_mtu(
        &self,
        asked: &handshake::Request,
        request: &Request<'_>,
    ) -> Result<(), HandshakeError> {
        let (path, peer) = (request.mtu(), asked.from.nid);
        let of_path = self
            .partition_of(peer)
            .ok()
            .and_then(|it| it.mtu_limit(peer));
        let limit = [of_path, self.ni.mtu_limit()].into_iter().flatten().min();
        let Some(limit) = limit.filter(|&limit| path > limit) else {
            return Ok(());
        };
        // A request must not make this node connect to a third node. If connecting fails, the peer
        // asks again.
        if asked.check_source(*request.source().ip()).is_ok() {
            let _ = (self.partition_of(peer)).and_then(|own| Partition::connect_back(own, peer));
        }
        Err(HandshakeError::Mtu { path, limit })
    }

    /// Starts a connection for a request that is meant for this NI, or gives the request back.
    pub(crate) fn accept<'a>(
        &self,
        asked: handshake::Request,
        request: Request<'a>,
        quota: &Arc<Quota>,
    ) -> Result<(), (Request<'a>, HandshakeError)> {
        let conn = asked.validate(&self.ni.host()).and_then(|()| {
            if config::requires_nid_address() {
                asked.check_source(*request.source().ip())?;
            }
            self.check_mtu(&asked, &request)?;
            let charge = Quota::charge(quota, *request.source().ip())?;
            self.partition_of(asked.from.nid)
                .and_then(|partition| Ok((Partition::accept(partition, asked)?, charge)))
                .map_err(|error| HandshakeError::NoResources(error.to_errno()))
        });
        match conn {
            Ok((conn, charge)) => {
                conn.start_with(request, charge);
                Ok(())
            }
            Err(error) => Err((request, error)),
        }
    }
}
