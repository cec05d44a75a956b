// SPDX-License-Identifier: GPL-2.0

//! Connection requests. The NIs of one address share a listener, and a request names its NI.

use super::{admission::Admissions, config, encoding, net::Net, report};
use crate::{
    proto::{
        handshake::{self, Objection},
        history::LastRefusal,
    },
    rdma::cm::{Acceptor, Request},
    support::{
        atomic::{Atomic, Relaxed},
        bell::Bell,
        clock,
        memory::gfp,
        prelude::*,
    },
};
use core::net::SocketAddrV4;
use kernel::sync::{new_mutex, Arc, Mutex};

/// The NIs behind one listener.
#[pin_data]
pub(super) struct Gate {
    #[pin]
    pub(super) nets: Mutex<KVec<Arc<Net>>>,
    #[pin]
    refused: Mutex<LastRefusal>,
    admissions: Arc<Admissions>,
    pub(super) address: SocketAddrV4,
    /// The removal of the listener's device waits for the warden.
    pub(super) evicted: Atomic<bool>,
    pub(super) warden: Arc<Bell>,
}

impl Gate {
    pub(super) fn new(address: SocketAddrV4, warden: Arc<Bell>) -> Result<Arc<Self>> {
        let admissions = Admissions::new()?;
        let gate = pin_init!(Self {
            nets <- new_mutex!(KVec::new()),
            refused <- new_mutex!(LastRefusal::default()),
            admissions,
            address,
            evicted: Atomic::new(false),
            warden,
        });
        Arc::pin_init(gate, gfp()?)
    }
}

impl Acceptor for Gate {
    fn request(&self, request: Request<'_>) {
        let (source, privileged) = (request.source(), config::requires_privileged_port());
        let asked = handshake::Request::read(request.data(), source.port(), privileged);
        let found = asked.and_then(|asked| {
            let nets = self.nets.lock();
            let net = nets.iter().find(|net| net.nid() == asked.to.nid).cloned();
            Ok((net.ok_or(Objection::WrongReceiver(asked.to.nid))?, asked))
        });
        let (request, objection, host) = match found {
            Ok((net, asked)) => match Net::accept(&net, asked, request, &self.admissions) {
                Ok(()) => return,
                Err((request, objection)) => (request, objection, Some(net.host())),
            },
            Err(objection) => (request, objection, None),
        };

        let first = || self.nets.lock().first().map(|net| net.nid());
        let news = (self.refused.lock()).record(*source.ip(), &objection, clock::now());
        if let (true, Some(local)) = (news, host.map(|host| host.party.nid).or_else(first)) {
            match asked {
                Ok(asked) if !objection.is_crowding() => {
                    report::refused(local, &asked.from.nid, &objection)
                }
                _ => report::refused(local, source.ip(), &objection),
            }
        }
        // If this fails, the connection manager sends a reject of its own.
        let _ = request.reject(&encoding::encode_reject(&objection.reject(host.as_ref())));
    }

    fn device_removal(&self) {
        self.evicted.store(true, Relaxed);
        self.warden.ring();
    }
}
