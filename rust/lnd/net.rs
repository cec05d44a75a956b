// SPDX-License-Identifier: GPL-2.0

//! One NI, and LNet's calls for it.

use super::{
    config::{self, Settings},
    conn::{Conn, Receipt},
    finish,
    peers::{Partition, Way},
    pools::{PoolConfig, Pools},
    report, Crew,
};
use crate::{
    lnet::{Entry, Interface, Msg, Ni, Outgoing},
    proto::{
        failure::Failure,
        handshake::{self, Host, Objection},
        nid::Nid,
        regions::{self, Policy, RegionLimits, RegionShape},
        wire::Party,
    },
    rdma::{cm::Request, Domain, StaleKeys, Transport},
    support::{clock, errno::EOPNOTSUPP, pages::Pages},
};
use kernel::{page::PAGE_SHIFT, prelude::*, sync::Arc};

/// A running NI. Every connection holds a reference, so the NI's shutdown outlasts them all.
pub(crate) struct Net {
    pub(super) host: Host,
    pub(super) settings: Settings,
    pub(super) regions: PoolConfig,
    /// Present under [`Policy::Fmr`].
    pub(super) stale_keys: Option<StaleKeys>,
    /// By partition number, for those that the NI has.
    partitions: KVec<Option<Arc<Partition>>>,
    pub(super) domain: Arc<Domain>,
    // Dropped last, because that lets the shutdown return.
    pub(super) ni: Ni<Self>,
}

/// The regions to use on a device.
fn region_shape(domain: &Domain) -> Result<RegionShape> {
    let device = domain.capabilities();
    let limits = RegionLimits {
        fast: device.fast_registration,
        gaps: device.gap_registration,
        keeps_offsets: device.keeps_offsets,
        page_sizes: device.page_sizes,
        entries: device.region_pages,
    };
    let want_gaps = config::wants_gap_regions();
    let shape = RegionShape::choose(&limits, PAGE_SHIFT as u32, want_gaps).map_err(|unfit| {
        report::unfit_device(domain.device(), unfit);
        EOPNOTSUPP
    })?;
    if want_gaps {
        report::gap_regions(domain.device(), shape.gaps);
    }
    Ok(shape)
}

impl Net {
    pub(super) fn new(
        ni: Ni<Self>,
        domain: Arc<Domain>,
        settings: Settings,
        stale_keys: Option<StaleKeys>,
        crews: &[Crew],
    ) -> Result<Arc<Self>> {
        let shape = region_shape(&domain)?;
        let numbered = || crews.iter().zip(0..);
        let count = numbered()
            .filter(|&(_, number)| ni.has_partition(number))
            .count();
        let tunables = &settings.tunables;
        let regions = PoolConfig {
            shape,
            reserve: regions::reserve(tunables.fmr_pool_size, count),
            policy: stale_keys.map_or(Policy::FastReg, |_| {
                Policy::fmr(tunables.fmr_flush_trigger, tunables.fmr_cache, count)
            }),
        };

        let mut partitions = KVec::with_capacity(crews.len(), GFP_KERNEL)?;
        for (crew, number) in numbered() {
            let make = || Partition::new(crew, &domain, regions, ni.tether());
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
            regions,
            stale_keys,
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

    /// The pools of each partition, with its number.
    pub(super) fn pools(&self) -> impl Iterator<Item = (usize, &Pools)> {
        let numbered = self.partitions.iter().enumerate();
        numbered.filter_map(|(number, partition)| Some((number, &*partition.as_ref()?.pools)))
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
