// SPDX-License-Identifier: GPL-2.0

//! The addresses that NIs have, and the RDMA device behind each. A device can go, and another come.

use super::{attachment::Attachment, gate::Gate, net::Net, obstacle::Obstacle, report};
use crate::{
    proto::{cause::Cause, outage::Outage, Millis},
    rdma::{DeviceName, Domain},
    support::{atomic::Relaxed, bell::Bell, memory::gfp, namespace::NamespaceId, prelude::*},
};
use core::{fmt, net::SocketAddrV4};
use kernel::sync::{new_mutex, Arc, Mutex};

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
        let keep_open = (self.attachment.take())
            .is_some_and(|held| why == Outage::DeviceChanged && held.outlasts_address());
        self.each_net(|net| net.detach(Cause::Outage(why), keep_open));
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

    /// Lets go of a device that is being removed, that the address should be followed from, or whose
    /// domain has failed. Gives the name of the device if the site is to move.
    fn release(&mut self, net: &Net) -> Option<DeviceName> {
        let held = self.attachment.as_mut()?;
        let name = held.domain.device().name();
        if self.gate.evicted.load(Relaxed) {
            self.detach(Outage::DeviceRemoved);
        } else if held.domain.has_failed() {
            self.each_net(|net| net.set_outage(Some(Outage::DeviceFatal)));
            self.detach(Outage::DeviceFatal);
            return None;
        } else if held.probe(net) {
            self.detach(Outage::DeviceChanged);
        }
        Some(name)
    }

    fn note_obstacle(&mut self, obstacle: Option<Obstacle>) {
        let known = core::mem::replace(&mut self.obstacle, obstacle);
        // The outage itself says that there is no device.
        let news = obstacle.filter(|&new| Some(new) != known && new != Obstacle::NoDevice);
        if let Some(obstacle) = news {
            self.each_net(|net| report::not_resumed(net, &obstacle));
        }
    }

    fn outage(&self, net: &Net) -> Option<Outage> {
        let interface = net.interface();
        let device = self.attachment.as_ref().map(Attachment::state);
        Outage::of(interface.map(|state| state.has_link()), device)
    }
}

/// Brings one site in line with its interface and device, and says whether to look again soon.
fn inspect(sites: &mut [Site], index: usize) -> Option<bool> {
    let site = sites.get_mut(index)?;
    let gate = site.gate.clone();
    let first = gate.nets.lock().first()?.clone();

    let before = site.release(&first);
    let vacant = site.attachment.is_none();
    let fresh =
        vacant.then(|| Attachment::new(&gate, &first, sites.iter().filter_map(Site::domain)));
    let site = sites.get_mut(index)?;
    if let Some(fresh) = fresh {
        let obstacle = fresh.and_then(|fresh| site.attach(fresh)).err();
        site.note_obstacle(obstacle);
        if let Some((from, to)) = before.zip(site.domain()) {
            site.each_net(|net| report::moved(net, &from, to.device()));
        }
    }
    let outage = site.outage(&first);
    site.each_net(|net| {
        net.set_outage(outage);
        net.follow_mtu();
    });
    let doubtful = site
        .attachment
        .as_ref()
        .is_some_and(|held| held.unserved.is_some());
    Some(outage.is_some() || doubtful)
}

#[track_caller]
fn push<T>(list: &mut KVec<T>, item: T) -> Result {
    Ok(list.push(item, gfp()?)?)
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
        Arc::pin_init(sites, gfp()?)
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
        let has_nid = |site: &Site| site.gate.nets.lock().iter().any(|up| up.nid() == net.nid());
        if sites.iter().any(has_nid) {
            return Err(Obstacle::Duplicate);
        }
        let namespace = net.ni.namespace();
        let is_here =
            |site: &&Site| (site.namespace, site.gate.address) == (namespace.id(), address);
        if !sites.iter().any(|site| is_here(&site)) {
            let gate = Gate::new(address, self.warden.clone())?;
            let site = Site {
                namespace: namespace.id(),
                attachment: Some(Attachment::new(
                    &gate,
                    net,
                    sites.iter().filter_map(Site::domain),
                )?),
                gate,
                obstacle: None,
            };
            push(sites, site)?;
        }

        let site = sites.iter().find(is_here).ok_or(EINVAL)?;
        let held = site.attachment.as_ref().ok_or(Obstacle::NoDevice)?;
        net.attach(&held.domain, held.shape)?;
        let mut nets = site.gate.nets.lock();
        Ok(push(&mut nets, net.clone())?)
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

    /// Brings every NI in line with its interface and device, and says whether to look again soon.
    pub(super) fn inspect(&self) -> bool {
        let mut sites = self.sites.lock();
        let troubled = (0..sites.len()).filter(|&index| inspect(&mut sites, index) == Some(true));
        troubled.count() > 0
    }

    /// Whether a domain must be replaced. No event tells of that.
    pub(super) fn has_failed_domain(&self) -> bool {
        let sites = self.sites.lock();
        sites
            .iter()
            .filter_map(Site::domain)
            .any(|domain| domain.has_failed())
    }

    /// Closes the connections that hold up an NI's deletion, as a silent peer's would until their
    /// messages expire.
    pub(super) fn hasten_deletions(&self, now: Millis) {
        for site in self.sites.lock().iter() {
            site.each_net(|net| {
                if net.is_overdue(now) {
                    for (_, partition) in net.partitions() {
                        partition.dismiss(|_| Some(Cause::Requested));
                    }
                }
            });
        }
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
