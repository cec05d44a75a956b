// SPDX-License-Identifier: GPL-2.0

//! Listeners. The NIs of one address share one, and a request names the NI that it is for.

use super::{config, net::Net, report};
use crate::{
    lnet::Ni,
    proto::{
        handshake::{self, Objection},
        nid::Nid,
    },
    rdma::{
        cm::{Acceptor, Listener, Request},
        Domain,
    },
    support::namespace::NamespaceId,
};
use core::{fmt, net::SocketAddrV4};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// The NIs behind one listener.
#[pin_data]
struct Gate {
    #[pin]
    nets: Mutex<KVec<Arc<Net>>>,
}

impl Gate {
    fn find(&self, request: &Request<'_>) -> Result<(Arc<Net>, handshake::Request), Objection> {
        let (port, privileged) = (request.source().port(), config::requires_privileged_port());
        let asked = handshake::Request::read(request.data(), port, privileged)?;
        let nets = self.nets.lock();
        let net = nets.iter().find(|net| net.nid() == asked.to.nid);
        Ok((
            net.ok_or(Objection::WrongReceiver(asked.to.nid))?.clone(),
            asked,
        ))
    }
}

impl Acceptor for Gate {
    fn request(&self, request: Request<'_>) {
        let (request, objection, host) = match self.find(&request) {
            Ok((net, asked)) => match Net::accept(&net, asked, request) {
                Ok(()) => return,
                Err((request, objection)) => (request, objection, Some(net.host)),
            },
            Err(objection) => (request, objection, None),
        };
        report::refused(request.source(), &objection);
        // If this fails, the connection manager sends a reject of its own.
        let _ = request.reject(&config::encode_reject(&objection.reject(host.as_ref())));
    }

    fn device_removal(&self) {
        self.nets
            .lock()
            .iter()
            .for_each(|net| report::device_removal(net));
    }
}

struct Entry {
    place: (NamespaceId, SocketAddrV4),
    gate: Arc<Gate>,
    domain: Arc<Domain>,
    _listener: Listener,
}

/// Calls its argument for each of some nets.
type Nets<'a> = &'a dyn Fn(&mut dyn FnMut(&Net) -> fmt::Result) -> fmt::Result;

/// All of the module's listeners.
#[pin_data]
pub(super) struct Gates {
    #[pin]
    entries: Mutex<KVec<Entry>>,
}

impl Gates {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            entries <- new_mutex!(KVec::new()),
        })
    }

    fn listen(entries: &[Entry], ni: &Ni<Net>, address: SocketAddrV4) -> Result<Entry> {
        let gate = pin_init!(Gate {
            nets <- new_mutex!(KVec::new()),
        });
        let gate = Arc::pin_init(gate, GFP_KERNEL)?;
        let (listener, device) = Listener::new(ni.namespace(), address, gate.clone())?;
        let domain = match entries
            .iter()
            .find(|entry| *entry.domain.device() == device)
        {
            Some(entry) => entry.domain.clone(),
            None => Domain::new(device)?,
        };
        Ok(Entry {
            place: (ni.namespace().id(), address),
            gate,
            domain,
            _listener: listener,
        })
    }

    /// Has `make` build the net for `ni` on the device that has its address, and listens for it.
    pub(super) fn open(
        &self,
        ni: Ni<Net>,
        service: u16,
        make: impl FnOnce(Ni<Net>, Arc<Domain>) -> Result<Arc<Net>>,
    ) -> Result<Arc<Net>> {
        let address = SocketAddrV4::new(Nid(ni.nid()).address(), service);
        let place = (ni.namespace().id(), address);
        let mut entries = self.entries.lock();
        if !entries.iter().any(|entry| entry.place == place) {
            let entry = Self::listen(&entries, &ni, address)?;
            entries.push(entry, GFP_KERNEL)?;
        }

        let entry = entries
            .iter()
            .find(|entry| entry.place == place)
            .ok_or(EINVAL)?;
        let net = make(ni, entry.domain.clone()).and_then(|net| {
            entry.gate.nets.lock().push(net.clone(), GFP_KERNEL)?;
            Ok(net)
        });
        Self::drop_unused(&mut entries);
        net
    }

    /// Stops listening for `net`.
    pub(super) fn close(&self, net: &Arc<Net>) {
        let mut entries = self.entries.lock();
        for entry in entries.iter() {
            entry
                .gate
                .nets
                .lock()
                .retain(|other| !Arc::ptr_eq(other, net));
        }
        Self::drop_unused(&mut entries);
    }

    /// Calls `visit` for each domain, with its nets.
    pub(super) fn each_domain(
        &self,
        mut visit: impl FnMut(&Domain, Nets<'_>) -> fmt::Result,
    ) -> fmt::Result {
        let entries = self.entries.lock();
        for entry in entries.iter() {
            let sharing = || {
                entries
                    .iter()
                    .filter(|other| Arc::ptr_eq(&other.domain, &entry.domain))
            };
            if sharing()
                .next()
                .is_some_and(|first| core::ptr::eq(first, entry))
            {
                visit(&entry.domain, &|each| {
                    sharing().try_for_each(|entry| {
                        entry.gate.nets.lock().iter().try_for_each(|net| each(net))
                    })
                })?;
            }
        }
        Ok(())
    }

    fn drop_unused(entries: &mut KVec<Entry>) {
        entries.retain(|entry| !entry.gate.nets.lock().is_empty());
    }
}
