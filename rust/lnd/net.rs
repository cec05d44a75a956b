// SPDX-License-Identifier: GPL-2.0

//! One NI, and LNet's calls for it.

use super::{
    admission::Admissions,
    config::Settings,
    conn::{Conn, Receipt},
    finish,
    keeper::KeptPools,
    partition::{Partition, Way},
    pools::PoolConfig,
    report, Crew,
};
use crate::{
    lnet::{self, Entry, Interface, Msg, Ni, Outgoing},
    proto::{
        cause::Cause,
        failure::Failure,
        handshake::{self, Host, Objection},
        mtu,
        nid::Nid,
        outage::Outage,
        regions::{self, Policy, RegionShape},
        wire::Party,
        Millis,
    },
    rdma::{cm::Request, Domain, Transport},
    support::{
        clock,
        memory::{filled, gfp},
        netdev::{self, InterfaceName, LocalAddress},
        prelude::*,
        trace,
    },
};
use kernel::sync::{new_spinlock, Arc, SpinLock};

/// How long messages may hold up their NI's deletion.
const DELETION_GRACE: Millis = 5000;

/// What changes when an NI's link or device does.
#[derive(Default)]
struct Service {
    /// The device, if there is one, and the pools that the partitions have on it.
    device: Option<(Arc<Domain>, PoolConfig)>,
    outage: Option<Outage>,
    mtu_limit: Option<u32>,
    /// When LNet was first seen to be deleting the NI.
    deleting: Option<Millis>,
}

/// A running NI. Every connection holds a reference, so the NI's shutdown outlasts them all.
#[pin_data]
pub(crate) struct Net {
    pub(super) party: Party,
    pub(super) settings: Settings,
    pub(super) address: LocalAddress,
    /// Its policy is [`Policy::Fmr`].
    pub(super) fmr: bool,
    /// By partition number, for those that the NI has.
    partitions: KVec<Option<Arc<Partition>>>,
    #[pin]
    service: SpinLock<Service>,
    // Dropped last, because that lets the shutdown return.
    pub(super) ni: Ni<Self>,
}

impl Net {
    /// Makes a net that has no device yet.
    pub(super) fn new(
        ni: Ni<Self>,
        label: InterfaceName,
        settings: Settings,
        fmr: bool,
        crews: &[Crew],
    ) -> Result<Arc<Self>> {
        let mut numbered = crews.iter().zip(0..);
        let partitions = filled(crews.len(), || {
            let own = numbered
                .next()
                .filter(|&(_, number)| ni.has_partition(number));
            own.map(|(crew, _)| Partition::new(crew)).transpose()
        })?;
        let party = Party {
            nid: Nid(ni.nid()),
            incarnation: clock::wall_micros(),
        };
        let net = pin_init!(Self {
            party,
            settings,
            address: LocalAddress { ip: party.nid.address(), label },
            fmr,
            partitions,
            service <- new_spinlock!(Service::default()),
            ni,
        });
        Arc::pin_init(net, gfp()?)
    }

    pub(super) fn nid(&self) -> Nid {
        self.party.nid
    }

    /// The queue depth that it asks for and grants.
    pub(super) fn depth(&self) -> u16 {
        self.settings.tunables.peer_credits
    }

    pub(super) fn host(&self) -> Host {
        let device = self.device();
        let transport = device.map(|(domain, _)| domain.capabilities().transport);
        Host {
            party: self.party,
            depth: self.depth(),
            rejects_are_read: transport != Some(Transport::Iwarp),
        }
    }

    pub(super) fn device(&self) -> Option<(Arc<Domain>, PoolConfig)> {
        self.service.lock().device.clone()
    }

    pub(super) fn outage(&self) -> Option<Outage> {
        self.service.lock().outage
    }

    /// The interface with its address, if there is one.
    pub(super) fn interface(&self) -> Option<netdev::State> {
        self.address.interface(self.ni.namespace())
    }

    /// On RoCE, the greatest path MTU that its interface takes.
    pub(super) fn mtu_limit(&self) -> Option<u32> {
        self.device().filter(|(domain, _)| domain.is_roce())?;
        self.interface().map(|state| mtu::of_interface(state.mtu))
    }

    /// Closes the connections whose packets no longer fit the interface, if its MTU has changed.
    pub(super) fn follow_mtu(&self) {
        let limit = self.mtu_limit();
        let before = core::mem::replace(&mut self.service.lock().mtu_limit, limit);
        let Some(limit) = limit.filter(|_| limit != before) else {
            return;
        };
        for (_, partition) in self.partitions() {
            partition.dismiss(|member| {
                let path = member.conn.mtu();
                (path > limit).then_some(Cause::Mtu { path, limit })
            });
        }
    }

    /// Its partitions, with their numbers.
    pub(super) fn partitions(&self) -> impl Iterator<Item = (usize, &Arc<Partition>)> {
        let numbered = self.partitions.iter().enumerate();
        numbered.filter_map(|(number, partition)| Some((number, partition.as_ref()?)))
    }

    /// Puts a net that has no device on one. After a failure, part of it may be there.
    pub(super) fn attach(&self, domain: &Arc<Domain>, shape: RegionShape) -> Result {
        let (tunables, count) = (&self.settings.tunables, self.partitions().count());
        let config = PoolConfig {
            shape,
            reserve: regions::reserve(tunables.fmr_pool_size, count),
            policy: if self.fmr {
                Policy::fmr(tunables.fmr_flush_trigger, tunables.fmr_cache, count)
            } else {
                Policy::FastReg
            },
        };
        self.set_device(Some((domain.clone(), config)));
        for (_, partition) in self.partitions() {
            // Its keeper allocates on the partition's own NUMA node.
            let keeper = partition.spawner.task()?;
            let pools = KeptPools::new(keeper, self.nid(), domain, config, self.ni.tether())?;
            partition.attach(Arc::new(pools, gfp()?)?);
        }
        Ok(())
    }

    /// Lets go of the device, as the connections do when they have closed. All are told to, but for
    /// the open ones with `keep_open`.
    pub(super) fn detach(&self, cause: Cause, keep_open: bool) {
        for (_, partition) in self.partitions() {
            partition.detach(cause, keep_open);
        }
        self.set_device(None);
    }

    fn set_device(&self, device: Option<(Arc<Domain>, PoolConfig)>) {
        let old = core::mem::replace(&mut self.service.lock().device, device);
        // Freeing a domain sleeps, so it waits until the lock is free.
        drop(old);
    }

    /// Tells LNet and the administrator if this is a change.
    pub(super) fn set_outage(&self, outage: Option<Outage>) {
        let before = core::mem::replace(&mut self.service.lock().outage, outage);
        if before == outage {
            return;
        }
        self.ni.set_fatal(outage.is_some());
        let Some(outage) = outage else {
            self.ni.announce();
            trace::ni(self.nid().0, format_args!("InService"));
            return report::in_service(self);
        };
        trace::ni(self.nid().0, format_args!("{outage:?}"));
        // When a link returns, its port follows a moment later.
        if (before, outage) != (Some(Outage::LinkDown), Outage::PortDown) {
            report::out_of_service(self, outage);
        }
        for (_, partition) in self.partitions().filter(|_| outage.ends_connections()) {
            partition.dismiss(|_| Some(Cause::Outage(outage)));
        }
        // Any sooner, LNet's news could leave on one of those connections and lose its answer.
        // LNet would then hold that peer's messages until its transaction timeout.
        if before.is_none() {
            self.ni.announce();
        }
    }

    /// Whether its deletion has waited too long. LNet does not announce one, so this is polled.
    pub(super) fn is_overdue(&self, now: Millis) -> bool {
        let deleting = self.ni.is_deleting();
        let mut service = self.service.lock();
        service.deleting = deleting.then_some(service.deleting.unwrap_or(now));
        (service.deleting).is_some_and(|since| now.saturating_sub(since) >= DELETION_GRACE)
    }

    fn partition_of(&self, peer: Nid) -> Result<&Arc<Partition>> {
        let number = self.ni.partition_of(peer.0) as usize;
        self.partitions
            .get(number)
            .and_then(Option::as_ref)
            .ok_or(EINVAL)
    }

    /// Both ends must use the requester's path MTU. If that is too large, this node requests instead.
    fn check_mtu(
        self: &Arc<Self>,
        asked: &handshake::Request,
        request: &Request<'_>,
    ) -> Result<(), Objection> {
        let (path, peer) = (request.mtu(), asked.from.nid);
        let Some(limit) = self.mtu_limit().filter(|&limit| path > limit) else {
            return Ok(());
        };
        // A request must not make this node call a third one. If this fails, the peer asks again.
        if peer.address() == *request.source().ip() {
            let _ = (self.partition_of(peer))
                .and_then(|partition| Partition::call(partition, self, peer));
        }
        Err(Objection::Mtu { path, limit })
    }

    /// Starts a connection for a request that is meant for this NI, or gives the request back.
    pub(super) fn accept<'a>(
        this: &Arc<Self>,
        asked: handshake::Request,
        request: Request<'a>,
        admissions: &Arc<Admissions>,
    ) -> Result<(), (Request<'a>, Objection)> {
        let unborn = asked.judge(&this.host()).and_then(|()| {
            this.check_mtu(&asked, &request)?;
            let seat = Admissions::admit(admissions, *request.source().ip())?;
            this.partition_of(asked.from.nid)
                .and_then(|partition| Ok((Partition::admit(partition, this, asked)?, seat)))
                .map_err(|error| Objection::NoResources(error.to_errno()))
        });
        match unborn {
            Ok((unborn, seat)) => {
                unborn.start_with(request, seat);
                Ok(())
            }
            Err(objection) => Err((request, objection)),
        }
    }
}

impl Interface for Net {
    type Token = Option<Receipt>;

    fn send(this: &Arc<Self>, mut msg: Outgoing) {
        let peer = Nid(msg.target());
        if let Some(status) = msg.simulated_failure() {
            return finish::fail(this, msg, status);
        }
        if let Some(failure) = finish::defect(this, peer, msg.msg()) {
            return finish::unsent(this, msg, failure);
        }
        let partition = match this.partition_of(peer) {
            Ok(partition) => partition,
            Err(error) => return finish::unsent(this, msg, Failure::local(error.to_errno())),
        };
        // A connection leaves its peer before it refuses messages, so this does not spin.
        loop {
            match Partition::route(partition, this, peer, msg) {
                Way::Through(conn, ready) => match conn.send(ready) {
                    Ok(()) => return,
                    Err(refused) => msg = refused,
                },
                Way::Waiting => return,
                Way::None(msg, failure) => return finish::unsent(this, msg, failure),
            }
        }
    }

    fn recv(token: KBox<Option<Receipt>>, msg: Option<Msg>) {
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
            found |= partition.disconnect(self, only, forget);
        }
        // Closing all of no connections succeeds.
        (found || (only.is_none() && !forget))
            .then_some(())
            .ok_or(ENOENT)
    }

    fn log_peer(&self, nid: u64) {
        let nid = Nid(nid);
        let log = |peer: &_| report::peer(self, nid, peer);
        let partition = self.partition_of(nid).ok();
        if partition
            .and_then(|partition| partition.with_peer(nid, log))
            .is_none()
        {
            report::unknown_peer(self, nid);
        }
    }

    fn gpu_priority(&self, gpu: u32) -> u32 {
        let service = self.service.lock();
        let device = service.device.as_ref().map(|(domain, _)| domain.device());
        device.map_or(u32::MAX, |device| lnet::gpu_priority(device, gpu))
    }
}
