// SPDX-License-Identifier: GPL-2.0

//! What an NI's connections know of the NI: its identity, its settings and the state of its link.

use super::{config::Settings, log, pool::PoolConfig, stats::NiStats};
use crate::{
    lnet,
    proto::{handshake::Host, mtu, nid::Nid, outage::Outage, wire::Endpoint, Millis},
    rdma::{Pd, Transport},
    support::{
        atomic::{Atomic, Relaxed},
        clock,
        memory::gfp,
        netdev::{self, InterfaceName, LocalAddress},
        prelude::*,
    },
};
use kernel::sync::{new_spinlock, Arc, SpinLock};

/// How long messages may hold up their NI's deletion.
const DELETION_GRACE: Millis = 5000;

/// What changes when an NI's link or device does.
#[derive(Default)]
struct Service {
    /// The device, if there is one, and the pools that the partitions have on it.
    device: Option<(Arc<Pd>, PoolConfig)>,
    outage: Option<Outage>,
    /// When LNet was first seen to be deleting the NI.
    deleting: Option<Millis>,
}

/// A running NI. `T` is the token that accompanies a received header to LNet.
///
/// Every connection holds a reference, so the NI's shutdown outlasts them all.
#[pin_data]
pub(crate) struct Ni<T> {
    nid: Nid,
    /// The incarnation for new connections. Existing connections keep theirs.
    incarnation: Atomic<u64>,
    pub(crate) settings: Settings,
    pub(crate) address: LocalAddress,
    /// `mr_policy` is `fmr`.
    pub(crate) fmr: bool,
    pub(crate) stats: Arc<NiStats>,
    /// Whether `service` has an outage, for senders to read without the lock.
    has_outage: Atomic<bool>,
    #[pin]
    service: SpinLock<Service>,
    // Dropped last, because that lets the shutdown return.
    pub(crate) lnet: lnet::Ni<T>,
}

impl<T> Ni<T> {
    /// Creates an NI that has no device yet.
    pub(crate) fn new(
        lnet: lnet::Ni<T>,
        label: InterfaceName,
        settings: Settings,
        fmr: bool,
    ) -> Result<Arc<Self>> {
        let (nid, stats) = (Nid(lnet.nid()), NiStats::new()?);
        let ni = pin_init!(Self {
            nid,
            incarnation: Atomic::new(clock::wall_micros()),
            settings,
            address: LocalAddress { ip: nid.address(), label },
            fmr,
            stats,
            has_outage: Atomic::new(false),
            service <- new_spinlock!(Service::default()),
            lnet,
        });
        Arc::pin_init(ni, gfp()?)
    }

    pub(crate) fn nid(&self) -> Nid {
        self.nid
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        let (nid, incarnation) = (self.nid, self.incarnation.load(Relaxed));
        Endpoint { nid, incarnation }
    }

    /// Replaces the incarnation of `old` with a new one, unless that has been done. At its next
    /// handshake with this NI, a peer closes all connections of the old incarnation.
    pub(crate) fn renew(&self, old: Endpoint) {
        let new = clock::wall_micros().max(old.incarnation.wrapping_add(1));
        let _ = self.incarnation.cmpxchg(old.incarnation, new, Relaxed);
    }

    /// The queue depth that the NI asks for and grants.
    pub(crate) fn depth(&self) -> u16 {
        self.settings.tunables.peer_credits
    }

    pub(crate) fn host(&self) -> Host {
        let device = self.device();
        let transport = device.map(|(pd, _)| pd.capabilities().transport);
        Host {
            endpoint: self.endpoint(),
            depth: self.depth(),
            rejects_are_read: transport != Some(Transport::Iwarp),
        }
    }

    pub(crate) fn device(&self) -> Option<(Arc<Pd>, PoolConfig)> {
        self.service.lock().device.clone()
    }

    pub(crate) fn outage(&self) -> Option<Outage> {
        self.service.lock().outage
    }

    pub(crate) fn has_outage(&self) -> bool {
        self.has_outage.load(Relaxed)
    }

    /// The interface that has the NI's address, if there is one.
    pub(crate) fn interface(&self) -> Option<netdev::State> {
        self.address.interface(self.lnet.namespace())
    }

    /// On RoCE, the greatest path MTU that fits the NI's interface.
    pub(crate) fn mtu_limit(&self) -> Option<u32> {
        self.device().filter(|(pd, _)| pd.is_roce())?;
        self.interface().map(|state| mtu::of_interface(state.mtu))
    }

    pub(crate) fn set_device(&self, device: Option<(Arc<Pd>, PoolConfig)>) {
        let old = core::mem::replace(&mut self.service.lock().device, device);
        // Freeing a protection domain sleeps, so it must happen after the spinlock is released.
        drop(old);
    }

    /// Whether the NI's deletion has waited too long. LNet does not announce a deletion, so the
    /// monitor polls this.
    pub(crate) fn is_overdue(&self, now: Millis) -> bool {
        let deleting = self.lnet.is_deleting();
        let mut service = self.service.lock();
        service.deleting = deleting.then_some(service.deleting.unwrap_or(now));
        (service.deleting).is_some_and(|since| now.saturating_sub(since) >= DELETION_GRACE)
    }

    /// Records the outage, and returns the previous one.
    pub(crate) fn replace_outage(&self, outage: Option<Outage>) -> Option<Outage> {
        let mut service = self.service.lock();
        self.has_outage.store(outage.is_some(), Relaxed);
        core::mem::replace(&mut service.outage, outage)
    }

    /// The distance between the NI's device and a GPU. This function does not sleep.
    pub(crate) fn gpu_priority(&self, gpu: u32) -> u32 {
        let service = self.service.lock();
        let device = service.device.as_ref().map(|(pd, _)| pd.port().device());
        device.map_or(u32::MAX, |device| lnet::gpu_priority(device, gpu))
    }

    pub(crate) fn log_start(&self, interface: &InterfaceName) {
        if let Some((pd, pools)) = self.device() {
            log::started(
                self.nid(),
                interface,
                &pd,
                (pools.shape, pools.policy),
                self.depth(),
            );
        }
        if let Some(rival) = self.address.arp_rival(self.lnet.namespace()) {
            log::shared_subnet(self.nid(), &rival);
        }
    }
}
