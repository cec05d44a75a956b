// SPDX-License-Identifier: GPL-2.0

//! The list of addresses, and how each follows its interface and its device.

use super::{
    hca::{Hca, StartError},
    listener::Listener,
};
use crate::{
    lnd::{log, net::Net},
    proto::{cause::Cause, nid::Nid, outage::Outage, Millis},
    rdma::{Pd, PortName},
    support::{
        atomic::{Atomic, Relaxed},
        memory::gfp,
        namespace::NamespaceId,
        notifier::Notifier,
        prelude::*,
    },
};
use core::net::SocketAddrV4;
use kernel::sync::{new_mutex, Arc, Mutex};

/// One address in one network namespace. At least one NI uses the address.
struct Dev {
    namespace: NamespaceId,
    listener: Arc<Listener>,
    hca: Option<Hca>,
    /// Why the last attempt to resume failed.
    error: Option<StartError>,
}

impl Dev {
    fn pd(&self) -> Option<&Arc<Pd>> {
        self.hca.as_ref().map(|hca| &hca.pd)
    }

    fn each_net(&self, visit: impl FnMut(&Arc<Net>)) {
        self.listener.nets.lock().iter().for_each(visit);
    }

    /// Releases the device. The connections release it as they close.
    fn detach(&mut self, why: Outage) {
        let keep_open = (self.hca.take())
            .is_some_and(|hca| why == Outage::DeviceChanged && hca.outlasts_address());
        self.each_net(|net| net.detach(Cause::Outage(why), keep_open));
    }

    /// Attaches all of the address's nets to a device. On failure, none stays attached.
    fn attach(&mut self, hca: Hca) -> Result<(), StartError> {
        let nets = self.listener.nets.lock();
        let attached = (nets.iter()).try_for_each(|net| net.attach(&hca.pd, hca.shape));
        // Dropping a listener waits for its handler, which takes this lock.
        drop(nets);
        self.hca = Some(hca);
        Ok(attached.inspect_err(|_| self.detach(Outage::DeviceRemoved))?)
    }

    /// Releases the device if it is being removed, if its protection domain has failed, or if the
    /// NIs should follow the address to another port. Returns the name of the port that was in use,
    /// except after a failed protection domain.
    fn release(&mut self, net: &Net) -> Option<PortName> {
        let hca = self.hca.as_mut()?;
        let name = hca.pd.port().name();
        if self.listener.removing.load(Relaxed) {
            self.detach(Outage::DeviceRemoved);
        } else if hca.pd.has_failed() {
            self.each_net(|net| net.set_outage(Some(Outage::DeviceFatal)));
            self.detach(Outage::DeviceFatal);
            return None;
        } else if hca.probe(&net.ni) {
            self.detach(Outage::DeviceChanged);
        }
        Some(name)
    }

    fn note_error(&mut self, error: Option<StartError>) {
        let known = core::mem::replace(&mut self.error, error);
        // A missing device is not logged here, because the outage already reports it.
        let news = error.filter(|&new| Some(new) != known && new != StartError::NoDevice);
        if let Some(error) = news {
            self.each_net(|net| log::not_resumed(net.nid(), &error));
        }
    }

    fn outage(&self, net: &Net) -> Option<Outage> {
        let interface = net.ni.interface();
        let device = self.hca.as_ref().map(Hca::state);
        Outage::of(interface.map(|state| state.has_link()), device)
    }
}

/// Brings one address in line with its interface and device. Returns whether to inspect it again
/// soon.
fn inspect(devs: &mut [Dev], index: usize) -> Option<bool> {
    let dev = devs.get_mut(index)?;
    let listener = dev.listener.clone();
    let first = listener.nets.lock().first()?.clone();

    let before = dev.release(&first);
    let vacant = dev.hca.is_none();
    let fresh = vacant.then(|| Hca::new(&listener, &first.ni, devs.iter().filter_map(Dev::pd)));
    let dev = devs.get_mut(index)?;
    if let Some(fresh) = fresh {
        let error = fresh.and_then(|fresh| dev.attach(fresh)).err();
        dev.note_error(error);
        if let Some((from, to)) = before.zip(dev.pd()) {
            dev.each_net(|net| log::moved(net.nid(), &from, to.port()));
        }
    }
    let outage = dev.outage(&first);
    dev.each_net(|net| {
        net.set_outage(outage);
        net.follow_interface();
    });
    let doubtful = dev.hca.as_ref().is_some_and(|hca| hca.unserved.is_some());
    Some(outage.is_some() || doubtful)
}

#[track_caller]
fn push<T>(list: &mut KVec<T>, item: T) -> Result {
    Ok(list.push(item, gfp()?)?)
}

/// All addresses that NIs have.
#[pin_data]
pub(crate) struct DevList {
    #[pin]
    devs: Mutex<KVec<Dev>>,
    /// The nets of all addresses. Readers use this list, because the holder of `devs` may be waiting
    /// for memory or for a device. It changes only under that lock.
    #[pin]
    nets: Mutex<KVec<Arc<Net>>>,
    pub(crate) notifier: Arc<Notifier>,
    /// Tells the monitor's task, which the notifier wakes, to end.
    pub(super) retired: Atomic<bool>,
}

impl DevList {
    pub(crate) fn new(notifier: Arc<Notifier>) -> Result<Arc<Self>> {
        let devs = pin_init!(Self {
            devs <- new_mutex!(KVec::new()),
            nets <- new_mutex!(KVec::new()),
            notifier,
            retired: Atomic::new(false),
        });
        Arc::pin_init(devs, gfp()?)
    }

    /// Puts `net` on the device that has its address, and listens for it.
    pub(crate) fn open(&self, net: &Arc<Net>) -> Result<(), StartError> {
        let mut devs = self.devs.lock();
        let opened = self.join(&mut devs, net);
        Self::drop_unused(&mut devs);
        opened
    }

    fn join(&self, devs: &mut KVec<Dev>, net: &Arc<Net>) -> Result<(), StartError> {
        let address = SocketAddrV4::new(net.nid().address(), net.ni.settings.service);
        if self.nets.lock().iter().any(|up| up.nid() == net.nid()) {
            return Err(StartError::Duplicate);
        }
        let namespace = net.ni.lnet.namespace();
        let is_here =
            |dev: &&Dev| (dev.namespace, dev.listener.address) == (namespace.id(), address);
        if !devs.iter().any(|dev| is_here(&dev)) {
            let listener = Listener::new(address, self.notifier.clone())?;
            let dev = Dev {
                namespace: namespace.id(),
                hca: Some(Hca::new(
                    &listener,
                    &net.ni,
                    devs.iter().filter_map(Dev::pd),
                )?),
                listener,
                error: None,
            };
            push(devs, dev)?;
        }

        let dev = devs.iter().find(is_here).ok_or(EINVAL)?;
        let hca = dev.hca.as_ref().ok_or(StartError::NoDevice)?;
        net.attach(&hca.pd, hca.shape)?;
        Ok(self.publish(&dev.listener, net)?)
    }

    /// Adds `net` to both lists or to neither, because others take references to a net that is listed.
    fn publish(&self, listener: &Listener, net: &Arc<Net>) -> Result {
        let flags = gfp()?;
        let count = self.nets.lock().len();
        // Allocate without the lock, so that no reader waits for memory.
        let mut nets = KVec::with_capacity(count.saturating_add(1), flags)?;
        nets.extend_from_slice(&self.nets.lock(), flags)?;
        nets.push(net.clone(), flags)?;
        push(&mut listener.nets.lock(), net.clone())?;
        *self.nets.lock() = nets;
        Ok(())
    }

    /// Stops listening for `net`.
    pub(crate) fn close(&self, net: &Arc<Net>) {
        let mut devs = self.devs.lock();
        let stays = |other: &mut Arc<Net>| !Arc::ptr_eq(other, net);
        self.nets.lock().retain(stays);
        for dev in devs.iter() {
            dev.listener.nets.lock().retain(stays);
        }
        Self::drop_unused(&mut devs);
    }

    fn drop_unused(devs: &mut KVec<Dev>) {
        devs.retain(|dev| !dev.listener.nets.lock().is_empty());
    }

    /// Brings every NI in line with its interface and device. Returns whether to inspect again
    /// soon.
    pub(crate) fn inspect(&self) -> bool {
        let mut devs = self.devs.lock();
        let troubled = (0..devs.len()).filter(|&index| inspect(&mut devs, index) == Some(true));
        troubled.count() > 0
    }

    /// Whether a protection domain has failed and must be replaced. No event reports such a
    /// failure.
    pub(crate) fn has_failed_pd(&self) -> bool {
        let devs = self.devs.lock();
        devs.iter().filter_map(Dev::pd).any(|pd| pd.has_failed())
    }

    /// Closes the connections that hold up an NI's deletion. Connections to a silent peer would
    /// otherwise hold it up until their messages time out.
    pub(crate) fn close_for_deletions(&self, now: Millis) {
        for dev in self.devs.lock().iter() {
            dev.each_net(|net| {
                if net.ni.is_overdue(now) {
                    net.close_all(Cause::Requested);
                }
            });
        }
    }

    /// Iterates over the nets in the order of their NIDs. No lock is held between items.
    pub(crate) fn nets(&self) -> impl Iterator<Item = Arc<Net>> + '_ {
        let first = |from| {
            let nets = self.nets.lock();
            let later = nets.iter().filter(|net| net.nid() >= from);
            later.min_by_key(|net| net.nid()).cloned()
        };
        Nid::ascending(move |from| first(from).map(|net| net.nid()))
            .filter_map(move |nid| first(nid).filter(|net| net.nid() == nid))
    }
}
