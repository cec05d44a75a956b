// SPDX-License-Identifier: GPL-2.0

//! One NI, and LNet's calls for it.

use super::{
    config::Settings,
    conn::{Conn, Receipt},
    finish,
    peers::{Partition, Way},
    pools::RegionShape,
    report, Crew,
};
use crate::{
    lnet::{Entry, Interface, Msg, Ni, Outgoing},
    proto::{
        failure::Failure,
        handshake::{self, Host, Objection},
        nid::Nid,
        wire::Party,
    },
    rdma::{cm::Request, Domain, Transport},
    support::{clock, errno::EOPNOTSUPP, pages::Pages},
};
use kernel::{prelude::*, sync::Arc};

/// A running NI. Every connection holds a reference, so the NI's shutdown outlasts them all.
pub(crate) struct Net {
    pub(super) host: Host,
    pub(super) settings: Settings,
    /// By partition number, for those that the NI has.
    partitions: KVec<Option<Arc<Partition>>>,
    pub(super) domain: Arc<Domain>,
    // Dropped last, because that lets the shutdown return.
    pub(super) ni: Ni<Self>,
}

impl Net {
    pub(super) fn new(
        ni: Ni<Self>,
        domain: Arc<Domain>,
        settings: Settings,
        crews: &[Crew],
    ) -> Result<Arc<Self>> {
        let Some(shape) = RegionShape::for_device(domain.capabilities()) else {
            report::cannot_register(domain.device());
            return Err(EOPNOTSUPP.into());
        };
        let numbered = || crews.iter().zip(0..);
        let count = numbered()
            .filter(|&(_, number)| ni.has_partition(number))
            .count();
        let pool_size = (settings.tunables.fmr_pool_size as usize)
            .checked_div(count)
            .ok_or(EINVAL)?;

        let mut partitions = KVec::with_capacity(crews.len(), GFP_KERNEL)?;
        for (crew, number) in numbered() {
            let make = || Partition::new(crew, &domain, shape, pool_size, ni.tether());
            partitions.push(ni.has_partition(number).then(make).transpose()?, GFP_KERNEL)?;
        }
        let host = Host {
            party: Party {
                nid: Nid(ni.nid()),
                incarnation: clock::wall_micros(),
            },
            depth: settings.tunables.peer_credits,
            rejects_are_read: domain.capabilities().transport != Transport::Iwarp,
        };
        let net = Self {
            host,
            settings,
            partitions,
            domain,
            ni,
        };
        Ok(Arc::new(net, GFP_KERNEL)?)
    }

    pub(super) fn nid(&self) -> Nid {
        self.host.party.nid
    }

    fn partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.partitions.iter().flatten()
    }

    fn partition_of(&self, peer: Nid) -> Result<&Arc<Partition>> {
        let number = self.ni.partition_of(peer.0) as usize;
        self.partitions
            .get(number)
            .and_then(Option::as_ref)
            .ok_or(EINVAL)
    }

    /// Starts a connection for a request that is meant for this NI, or gives the request back.
    pub(super) fn accept<'a>(
        this: &Arc<Self>,
        asked: handshake::Request,
        request: Request<'a>,
    ) -> Result<(), (Request<'a>, Objection)> {
        let unborn = asked.judge(&this.host).and_then(|()| {
            this.partition_of(asked.from.nid)
                .and_then(|partition| Partition::admit(partition, this, asked))
                .map_err(|error| Objection::NoResources(error.to_errno()))
        });
        match unborn {
            Ok(unborn) => {
                unborn.start_with(request);
                Ok(())
            }
            Err(objection) => Err((request, objection)),
        }
    }

    /// Closes every connection, and lets no new one begin.
    pub(super) fn stop(&self) {
        self.partitions().for_each(|partition| partition.stop(self));
    }
}

impl Interface for Net {
    type Token = Option<Receipt>;

    fn send(this: &Arc<Self>, mut msg: Outgoing) {
        let peer = Nid(msg.target());
        let partition = msg
            .msg()
            .vector()
            .map(drop)
            .and_then(|()| this.partition_of(peer));
        let partition = match partition {
            Ok(partition) => partition,
            Err(error) => {
                report::unusable_buffer(this, peer, error);
                return finish::unsent(this, msg, Failure::local(error.to_errno()));
            }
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
            .find_map(|partition| partition.peer_at(&mut index))
    }

    fn conn_at(&self, mut index: usize) -> Option<Entry> {
        self.partitions()
            .find_map(|partition| partition.conn_at(&mut index))
    }

    fn disconnect(&self, nid: u64, forget: bool) -> Result {
        let only = Some(Nid(nid)).filter(|&nid| nid != Nid::ANY);
        let mut found = false;
        for partition in self.partitions() {
            found |= partition.disconnect(self, only, forget);
        }
        // Closing all of no connections succeeds.
        (found || (only.is_none() && !forget))
            .then_some(())
            .ok_or(ENOENT)
    }
}
