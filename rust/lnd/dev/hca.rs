// SPDX-License-Identifier: GPL-2.0

//! The RDMA port that an address uses.

use super::listener::Listener;
use crate::{
    lnd::{config, conn::Ni, limits, log},
    proto::{
        outage::{DeviceState, SETTLE_TIME},
        regions::MrShape,
        start, Millis,
    },
    rdma::{cm, EventHandler, Pd, PortName},
    support::{atomic::Relaxed, clock, errno::EADDRNOTAVAIL, fault::Point, prelude::*},
};
use kernel::{page::PAGE_SHIFT, sync::Arc};

pub(crate) type StartError = start::StartError<PortName>;

impl From<Error> for StartError {
    fn from(error: Error) -> Self {
        Self::Other(error.to_errno())
    }
}

pub(super) struct Hca {
    _id: cm::Listener,
    events: EventHandler,
    pub(super) pd: Arc<Pd>,
    pub(super) shape: MrShape,
    /// The address now belongs to another RDMA port.
    superseded: bool,
    /// Since when the address has had no RDMA device.
    pub(super) unserved: Option<Millis>,
}

/// The regions to use on a device.
fn region_shape(pd: &Pd) -> Result<MrShape, StartError> {
    let limits = limits::regions(pd.capabilities());
    let want_gaps = config::wants_gap_regions();
    let shape = MrShape::choose(&limits, PAGE_SHIFT as u32, want_gaps)
        .map_err(|unfit| StartError::Unfit(pd.port().name(), unfit))?;
    if want_gaps {
        log::gap_regions(pd.port(), shape.gaps);
    }
    Ok(shape)
}

impl Hca {
    /// Creates the CM id of `listener` on the device that has the listener's address. Reuses one of
    /// the protection domains in `others` if possible.
    pub(super) fn new<'a>(
        listener: &Arc<Listener>,
        ni: &Ni,
        mut others: impl Iterator<Item = &'a Arc<Pd>>,
    ) -> Result<Self, StartError> {
        listener.removing.store(false, Relaxed);
        let interface = ni.interface().ok_or(StartError::NoDevice)?.index;
        let (id, device) = cm::Listener::new(
            ni.lnet.namespace(),
            listener.address,
            interface,
            listener.clone(),
        )
        .map_err(|error| StartError::of_listen(error.to_errno(), listener.address.port()))?;
        let pd = match others.find(|pd| *pd.port() == device && !pd.has_failed()) {
            Some(pd) => pd.clone(),
            None => Pd::new(device)?,
        };
        Ok(Self {
            _id: id,
            events: EventHandler::new(&pd, listener.notifier.clone())?,
            shape: region_shape(&pd)?,
            pd,
            superseded: false,
            unserved: None,
        })
    }

    /// Finds which RDMA port has the address now. Returns whether the NIs should move to that port.
    pub(super) fn probe(&mut self, ni: &Ni) -> bool {
        let (own, interface) = (self.pd.port(), ni.interface().ok_or(EADDRNOTAVAIL.into()));
        let found = interface
            .and_then(|state| cm::port_of(ni.lnet.namespace(), ni.address.ip, state.index));
        let unserved = found.as_ref().is_err_and(|&error| error == ENODEV);
        self.unserved = unserved.then(|| self.unserved.unwrap_or_else(clock::now));
        let other = found.ok().filter(|device| device != own);
        self.superseded = other.is_some() || Point::DeviceChange.strikes().is_some();
        // The C driver needs no `dev_failover` for a bond of one adapter's ports.
        self.superseded
            && (config::fails_over() || other.is_some_and(|other| other.device() == own.device()))
    }

    /// Whether connections on this port keep working if the address moves away. On InfiniBand they
    /// do, because IPoIB is needed only to find the peers.
    pub(super) fn outlasts_address(&self) -> bool {
        !self.pd.is_ethernet() && self.pd.port().is_active() && !self.events.is_fatal()
    }

    pub(super) fn state(&self) -> DeviceState {
        let ethernet = self.pd.is_ethernet();
        let lasting = |since| clock::now().saturating_sub(since) >= SETTLE_TIME;
        DeviceState {
            superseded: self.superseded,
            unserved: self.unserved.is_some_and(lasting),
            fatal: self.events.is_fatal(),
            // On Ethernet the interface's carrier gives the same information, and is never out of
            // date.
            active: ethernet || self.pd.port().is_active(),
        }
    }
}
