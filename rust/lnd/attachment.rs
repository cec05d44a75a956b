// SPDX-License-Identifier: GPL-2.0

//! A site's hold on a device.

use super::{config, gate::Gate, limits, net::Net, obstacle::Obstacle, report};
use crate::{
    proto::{
        outage::{DeviceState, SETTLE_TIME},
        regions::RegionShape,
        Millis,
    },
    rdma::{
        cm::{self, Listener},
        Domain, PortWatch,
    },
    support::{atomic::Relaxed, clock, errno::EADDRNOTAVAIL, fault::Point, prelude::*},
};
use kernel::{page::PAGE_SHIFT, sync::Arc};

pub(super) struct Attachment {
    _listener: Listener,
    watch: PortWatch,
    pub(super) domain: Arc<Domain>,
    pub(super) shape: RegionShape,
    /// The address leads to another device.
    superseded: bool,
    /// Since when it has led to none.
    pub(super) unserved: Option<Millis>,
}

/// The regions to use on a device.
fn region_shape(domain: &Domain) -> Result<RegionShape, Obstacle> {
    let limits = limits::regions(domain.capabilities());
    let want_gaps = config::wants_gap_regions();
    let shape = RegionShape::choose(&limits, PAGE_SHIFT as u32, want_gaps)
        .map_err(|unfit| Obstacle::Unfit(domain.device().name(), unfit))?;
    if want_gaps {
        report::gap_regions(domain.device(), shape.gaps);
    }
    Ok(shape)
}

impl Attachment {
    /// Listens for `gate` on the device that has its address, in one of the `others` domains if it can.
    pub(super) fn new<'a>(
        gate: &Arc<Gate>,
        net: &Net,
        mut others: impl Iterator<Item = &'a Arc<Domain>>,
    ) -> Result<Self, Obstacle> {
        gate.evicted.store(false, Relaxed);
        let interface = net.interface().ok_or(Obstacle::NoDevice)?.index;
        let (listener, device) =
            Listener::new(net.ni.namespace(), gate.address, interface, gate.clone())
                .map_err(|error| Obstacle::unheard(error, gate.address.port()))?;
        let domain = match others.find(|domain| *domain.device() == device && !domain.has_failed())
        {
            Some(domain) => domain.clone(),
            None => Domain::new(device)?,
        };
        Ok(Self {
            _listener: listener,
            watch: PortWatch::new(&domain, gate.warden.clone())?,
            shape: region_shape(&domain)?,
            domain,
            superseded: false,
            unserved: None,
        })
    }

    /// Finds where the address leads now, and says whether the site should follow it there.
    pub(super) fn probe(&mut self, net: &Net) -> bool {
        let (own, interface) = (
            self.domain.device(),
            net.interface().ok_or(EADDRNOTAVAIL.into()),
        );
        let found = interface
            .and_then(|state| cm::device_of(net.ni.namespace(), net.address.ip, state.index));
        let unserved = found.as_ref().is_err_and(|&error| error == ENODEV);
        self.unserved = unserved.then(|| self.unserved.unwrap_or_else(clock::now));
        let other = found.ok().filter(|device| device != own);
        self.superseded = other.is_some() || Point::DeviceChange.strikes().is_some();
        // The C driver needs no `dev_failover` for a bond of one adapter's ports.
        self.superseded && (config::fails_over() || other.is_some_and(|other| other.is_beside(own)))
    }

    /// Whether its connections go on working if the address leaves it. IPoIB only finds their peers.
    pub(super) fn outlasts_address(&self) -> bool {
        !self.domain.is_ethernet() && self.domain.device().is_active() && !self.watch.is_fatal()
    }

    pub(super) fn state(&self) -> DeviceState {
        let ethernet = self.domain.is_ethernet();
        let lasting = |since| clock::now().saturating_sub(since) >= SETTLE_TIME;
        DeviceState {
            superseded: self.superseded,
            unserved: self.unserved.is_some_and(lasting),
            fatal: self.watch.is_fatal(),
            // There the interface's carrier says the same, and is never out of date.
            active: ethernet || self.domain.device().is_active(),
        }
    }
}
