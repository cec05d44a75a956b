// SPDX-License-Identifier: GPL-2.0

//! The addresses that NIs have, and the RDMA device behind each. A device can go, and another come.

use super::{config, gate::Gate, net::Net, obstacle::Obstacle, report};
use crate::{
    proto::{
        cause::Cause,
        outage::{DeviceState, Outage},
        regions::{RegionLimits, RegionShape},
    },
    rdma::{
        cm::{self, Listener},
        Domain, PortWatch,
    },
    support::{
        bell::Bell,
        namespace::{Namespace, NamespaceId},
        netdev,
    },
};
use core::{fmt, net::SocketAddrV4};
use kernel::{
    page::PAGE_SHIFT,
    prelude::*,
    sync::{atomic::Relaxed, new_mutex, Arc, Mutex},
};

/// A site's hold on a device.
struct Attachment {
    _listener: Listener,
    watch: PortWatch,
    domain: Arc<Domain>,
    shape: RegionShape,
    #[cfg(test_hooks)]
    generation: i32,
}

/// The regions to use on a device.
fn region_shape(domain: &Domain) -> Result<RegionShape, Obstacle> {
    let device = domain.capabilities();
    let limits = RegionLimits {
        fast: device.fast_registration,
        gaps: device.gap_registration,
        keeps_offsets: device.keeps_offsets,
        page_sizes: device.page_sizes,
        entries: device.region_pages,
    };
    let want_gaps = config::wants_gap_regions();
    let shape = RegionShape::choose(&limits, PAGE_SHIFT as u32, want_gaps)
        .map_err(|unfit| Obstacle::Unfit(domain.device().name(), unfit))?;
    if want_gaps {
        report::gap_regions(domain.device(), shape.gaps);
    }
    Ok(shape)
}

impl Attachment {
    /// Listens for `gate` on the device that has its address, in the domain that `others` have there.
    fn new(gate: &Arc<Gate>, namespace: &Namespace, others: &[Site]) -> Result<Self, Obstacle> {
        gate.evicted.store(false, Relaxed);
        let (listener, device) = Listener::new(namespace, gate.address, gate.clone())
            .map_err(|error| Obstacle::unheard(error, gate.address.port()))?;
        let mut domains = others.iter().filter_map(Site::domain);
        let domain = match domains.find(|domain| *domain.device() == device) {
            Some(domain) => domain.clone(),
            None => Domain::new(device)?,
        };
        Ok(Self {
            _listener: listener,
            watch: PortWatch::new(&domain, gate.warden.clone())?,
            shape: region_shape(&domain)?,
            domain,
            #[cfg(test_hooks)]
            generation: crate::support::params::test_device_change(),
        })
    }

    fn is_superseded(&self, gate: &Gate, namespace: &Namespace) -> bool {
        #[cfg(test_hooks)]
        if self.generation != crate::support::params::test_device_change() {
            return true;
        }
        cm::device_of(namespace, *gate.address.ip())
            .is_ok_and(|device| device != *self.domain.device())
    }
}

/// One address in one namespace, which has at least one NI.
struct Site {
    namespace: NamespaceId,
    gate: Arc<Gate>,
    attachment: Option<Attachment>,
    /// Why the last attempt to resume failed.
    obstacle: Option<Obstacle>,
}

impl Site {
    fn domain(&self) -> Option<&Arc<Domain>> {
        self.attachment.as_ref().map(|held| &held.domain)
    }

    fn each_net(&self, visit: impl FnMut(&Arc<Net>)) {
        self.gate.nets.lock().iter().for_each(visit);
    }

    /// Lets go of the device. The connections do so as they close.
    fn detach(&mut self, why: Outage) {
        self.attachment = None;
        self.each_net(|net| net.detach(Cause::Outage(why)));
    }

    /// Puts all of its nets on a device, or none.
    fn attach(&mut self, attachment: Attachment) -> Result<(), Obstacle> {
        let nets = self.gate.nets.lock();
        let attached =
            (nets.iter()).try_for_each(|net| net.attach(&attachment.domain, attachment.shape));
        // Dropping a listener waits for its handler, which takes this lock.
        drop(nets);
        self.attachment = Some(attachment);
        Ok(attached.inspect_err(|_| self.detach(Outage::DeviceRemoved))?)
    }

    /// Lets go of a device that is being removed, or that `dev_failover` should leave. Says
    /// whether it keeps one that no longer has the address.
    fn release(&mut self, namespace: &Namespace) -> bool {
        let Some(held) = &self.attachment else {
            return false;
        };
        if self.gate.evicted.load(Relaxed) {
            self.detach(Outage::DeviceRemoved);
        } else if held.is_superseded(&self.gate, namespace) {
            if !config::fails_over() {
                return true;
            }
            self.detach(Outage::DeviceChanged);
        }
        false
    }

    fn note_obstacle(&mut self, obstacle: Option<Obstacle>) {
        let known = core::mem::replace(&mut self.obstacle, obstacle);
        // The outage itself says that there is no device.
        let news = obstacle.filter(|&new| Some(new) != known && new != Obstacle::NoDevice);
        if let Some(obstacle) = news {
            self.each_net(|net| report::not_resumed(net, &obstacle));
        }
    }

    fn outage(&self, namespace: &Namespace, superseded: bool) -> Option<Outage> {
        let interface = netdev::by_address(namespace, *self.gate.address.ip());
        let device = self.attachment.as_ref().map(|held| DeviceState {
            superseded,
            fatal: held.watch.is_fatal(),
            active: held.domain.device().is_active(),
        });
        Outage::of(interface.map(|state| state.carrier), device)
    }
}

/// Brings one site in line with its interface and device, and gives its outage.
fn inspect(sites: &mut [Site], index: usize) -> Option<Outage> {
    let site = sites.get_mut(index)?;
    let (gate, before) = (
        site.gate.clone(),
        site.domain().map(|old| old.device().name()),
    );
    let first = gate.nets.lock().first()?.clone();
    let namespace = first.ni.namespace();

    let superseded = site.release(namespace);
    let vacant = site.attachment.is_none();
    let fresh = vacant.then(|| Attachment::new(&gate, namespace, sites));
    let site = sites.get_mut(index)?;
    if let Some(fresh) = fresh {
        let obstacle = fresh.and_then(|fresh| site.attach(fresh)).err();
        site.note_obstacle(obstacle);
        if let Some((from, to)) = before.zip(site.domain()) {
            site.each_net(|net| report::moved(net, &from, to.device()));
        }
    }
    let outage = site.outage(namespace, superseded);
    site.each_net(|net| net.set_outage(outage));
    outage
}

/// Calls its argument for each of some nets.
type Nets<'a> = &'a dyn Fn(&mut dyn FnMut(&Net) -> fmt::Result) -> fmt::Result;

/// All of the module's sites.
#[pin_data]
pub(super) struct Sites {
    #[pin]
    sites: Mutex<KVec<Site>>,
    pub(super) warden: Arc<Bell>,
}

impl Sites {
    pub(super) fn new(warden: Arc<Bell>) -> Result<Arc<Self>> {
        let sites = pin_init!(Self {
            sites <- new_mutex!(KVec::new()),
            warden,
        });
        Arc::pin_init(sites, GFP_KERNEL)
    }

    /// Puts `net` on the device that has its address, and listens for it.
    pub(super) fn open(&self, net: &Arc<Net>) -> Result<(), Obstacle> {
        let mut sites = self.sites.lock();
        let opened = self.join(&mut sites, net);
        Self::drop_unused(&mut sites);
        opened
    }

    fn join(&self, sites: &mut KVec<Site>, net: &Arc<Net>) -> Result<(), Obstacle> {
        let address = SocketAddrV4::new(net.nid().address(), net.settings.service);
        let namespace = net.ni.namespace();
        let is_here =
            |site: &&Site| (site.namespace, site.gate.address) == (namespace.id(), address);
        if !sites.iter().any(|site| is_here(&site)) {
            let gate = Gate::new(address, self.warden.clone())?;
            let site = Site {
                namespace: namespace.id(),
                attachment: Some(Attachment::new(&gate, namespace, sites)?),
                gate,
                obstacle: None,
            };
            sites.push(site, GFP_KERNEL).map_err(Error::from)?;
        }

        let site = sites.iter().find(is_here).ok_or(EINVAL)?;
        let held = site.attachment.as_ref().ok_or(Obstacle::NoDevice)?;
        net.attach(&held.domain, held.shape)?;
        let mut nets = site.gate.nets.lock();
        Ok(nets.push(net.clone(), GFP_KERNEL).map_err(Error::from)?)
    }

    /// Stops listening for `net`.
    pub(super) fn close(&self, net: &Arc<Net>) {
        let mut sites = self.sites.lock();
        for site in sites.iter() {
            let mut nets = site.gate.nets.lock();
            nets.retain(|other| !Arc::ptr_eq(other, net));
        }
        Self::drop_unused(&mut sites);
    }

    fn drop_unused(sites: &mut KVec<Site>) {
        sites.retain(|site| !site.gate.nets.lock().is_empty());
    }

    /// Brings every NI in line with its interface and device, and says whether any is out of service.
    pub(super) fn inspect(&self) -> bool {
        let mut sites = self.sites.lock();
        let outages = (0..sites.len()).filter_map(|index| inspect(&mut sites, index));
        outages.count() > 0
    }

    pub(super) fn each_net(&self, mut visit: impl FnMut(&Net) -> fmt::Result) -> fmt::Result {
        Self::nets_of(self.sites.lock().iter(), &mut visit)
    }

    fn nets_of<'a>(
        mut sites: impl Iterator<Item = &'a Site>,
        visit: &mut dyn FnMut(&Net) -> fmt::Result,
    ) -> fmt::Result {
        sites.try_for_each(|site| site.gate.nets.lock().iter().try_for_each(|net| visit(net)))
    }

    /// Calls `visit` for each domain, with its nets.
    pub(super) fn each_domain(
        &self,
        mut visit: impl FnMut(&Domain, Nets<'_>) -> fmt::Result,
    ) -> fmt::Result {
        let sites = self.sites.lock();
        for (index, site) in sites.iter().enumerate() {
            let Some(domain) = site.domain() else {
                continue;
            };
            let shares = |other: &&Site| other.domain().is_some_and(|own| Arc::ptr_eq(own, domain));
            if !sites.iter().take(index).any(|earlier| shares(&earlier)) {
                visit(domain, &|each| {
                    Self::nets_of(sites.iter().filter(shares), each)
                })?;
            }
        }
        Ok(())
    }
}
