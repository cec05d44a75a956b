// SPDX-License-Identifier: GPL-2.0

//! Connection requests. The NIs of one address share a listener, and a request names its NI.

use crate::{
    lnd::{config, conn::Quota, encoding, log, net::Net},
    proto::{
        handshake::{self, HandshakeError},
        history::LastRefusal,
    },
    rdma::cm::{Acceptor, Request},
    support::{
        atomic::{Atomic, Relaxed},
        clock,
        memory::gfp,
        notifier::Notifier,
        prelude::*,
    },
};
use core::net::SocketAddrV4;
use kernel::sync::{new_mutex, Arc, Mutex};

/// The NIs behind one listener.
#[pin_data]
pub(super) struct Listener {
    #[pin]
    pub(super) nets: Mutex<KVec<Arc<Net>>>,
    #[pin]
    refused: Mutex<LastRefusal>,
    quota: Arc<Quota>,
    pub(super) address: SocketAddrV4,
    /// The listener's device is being removed, and the removal waits until the monitor releases the
    /// device.
    pub(super) removing: Atomic<bool>,
    pub(super) notifier: Arc<Notifier>,
}

impl Listener {
    pub(super) fn new(address: SocketAddrV4, notifier: Arc<Notifier>) -> Result<Arc<Self>> {
        let quota = Quota::new()?;
        let listener = pin_init!(Self {
            nets <- new_mutex!(KVec::new()),
            refused <- new_mutex!(LastRefusal::default()),
            quota,
            address,
            removing: Atomic::new(false),
            notifier,
        });
        Arc::pin_init(listener, gfp()?)
    }
}

impl Acceptor for Listener {
    fn request(&self, request: Request<'_>) {
        let (source, privileged) = (request.source(), config::requires_privileged_port());
        let asked = handshake::Request::read(request.data(), source.port(), privileged);
        let found = asked.and_then(|asked| {
            let nets = self.nets.lock();
            let net = nets.iter().find(|net| net.nid() == asked.to.nid).cloned();
            Ok((
                net.ok_or(HandshakeError::WrongReceiver(asked.to.nid))?,
                asked,
            ))
        });
        let (request, error, net) = match found {
            Ok((net, asked)) => match net.accept(asked, request, &self.quota) {
                Ok(()) => return,
                Err((request, error)) => (request, error, Some(net)),
            },
            Err(error) => (request, error, None),
        };

        let host = net.as_ref().map(|net| net.ni.host());
        let news = (self.refused.lock()).record(*source.ip(), &error, clock::now());
        if let Some(net) = net.or_else(|| self.nets.lock().first().cloned()) {
            let from = asked.ok().map(|asked| asked.from.nid);
            let from = from.filter(|_| !error.is_impostor());
            net.ni.stats.rejected(from, error.into());
            match from {
                _ if !news => {}
                Some(nid) if !error.is_crowding() => log::refused(net.nid(), &nid, &error),
                _ => log::refused(net.nid(), source.ip(), &error),
            }
        }
        // If this fails, the connection manager sends a reject of its own.
        let _ = request.reject(&encoding::encode_reject(&error.reject(host.as_ref())));
    }

    fn device_removal(&self) {
        self.removing.store(true, Relaxed);
        self.notifier.notify();
    }
}
