// SPDX-License-Identifier: GPL-2.0

//! Links, ARP, source routing, the neighbour table and MTUs.

use crate::interface::Address;
use crate::lnet::{self, Connection, Nid};
use crate::output::{list, Finding};
use crate::status::Drivers;
use crate::system::{read, read_number, run};
use anyhow::Result;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;

/// What RoCE adds to a packet's payload within an Ethernet MTU.
const ROCE_HEADERS: u32 = 88;

/// The address of an o2ib NI. Before LNet has started, each address that could be one counts.
#[derive(Clone, Debug)]
pub struct Rail {
    pub address: Address,
    pub net: Option<String>,
    /// The interface that packets from this address take to another node of its subnet.
    pub way_out: Option<String>,
    pub connections: Vec<Connection>,
}

#[derive(Clone, Debug, Default)]
pub struct Network {
    pub rails: Vec<Rail>,
    pub addresses: Vec<Address>,
    /// The values in effect, by the link and the name.
    pub sysctls: BTreeMap<(String, &'static str), u64>,
    pub neighbour_limit: u64,
    pub neighbour_overflows: u64,
    pub peers: u64,
    pub ib_mtu: u32,
    /// Those of the o2ib NIs.
    pub nids: Vec<Nid>,
    /// What `rdma resource show qp type GSI` prints.
    pub gsi_queue_pairs: String,
}

fn way_out(address: &Address, all: &[Address]) -> Option<String> {
    let first = u32::from(address.subnet()?);
    let mut hosts = (first + 1..)
        .take((1usize << (32 - address.prefix)).saturating_sub(2))
        .map(Ipv4Addr::from);
    let other = hosts.find(|host| all.iter().all(|own| own.ip != *host))?;
    let route = run(&[
        "ip",
        "route",
        "get",
        &other.to_string(),
        "from",
        &address.ip.to_string(),
    ])
    .ok()?;
    route
        .split_whitespace()
        .skip_while(|word| *word != "dev")
        .nth(1)
        .map(Into::into)
}

/// The sum of a column of `/proc/net/stat/arp_cache`.
fn neighbour_overflows() -> Option<u64> {
    let table = read("/proc/net/stat/arp_cache")?;
    let mut rows = table.lines().map(str::split_whitespace);
    let column = rows.next()?.position(|name| name == "table_fulls")?;
    rows.map(|mut row| u64::from_str_radix(row.nth(column)?, 16).ok())
        .sum()
}

impl Rail {
    /// The largest path MTU that a RoCE interface allows. That of IPoIB says nothing of the path.
    fn path_mtu(&self) -> Option<u32> {
        let fits = |mtu: &u32| mtu + ROCE_HEADERS <= self.address.mtu;
        [4096, 2048, 1024, 512, 256]
            .into_iter()
            .find(fits)
            .filter(|_| !self.address.is_infiniband)
    }
}

impl Network {
    pub fn read(drivers: &Drivers) -> Result<Self> {
        let (addresses, nis) = (Address::all()?, lnet::nis().unwrap_or_default());
        let o2ib = || nis.iter().filter(|ni| ni.nid.is_o2ib());
        let rail = |address: &Address| {
            let ni = o2ib().find(|ni| ni.nid.ip() == Some(address.ip));
            (ni.is_some() || (o2ib().next().is_none() && address.has_rdma())).then(|| Rail {
                way_out: way_out(address, &addresses),
                connections: ni
                    .and_then(|ni| lnet::connections(&ni.nid, &nis))
                    .unwrap_or_default(),
                address: address.clone(),
                net: ni.map(|ni| ni.nid.net().to_owned()),
            })
        };
        let sysctl =
            |link: &str, name| read_number(format!("/proc/sys/net/ipv4/conf/{link}/{name}"));
        let keys = addresses
            .iter()
            .flat_map(|it| ["arp_ignore", "arp_announce"].map(|name| (it.link.clone(), name)));
        let options = drivers
            .loaded
            .as_ref()
            .map_or(&drivers.modprobe.options, |it| &it.parameters);
        Ok(Self {
            rails: addresses.iter().filter_map(rail).collect(),
            sysctls: keys
                .filter_map(|key| {
                    Some((
                        key.clone(),
                        sysctl(&key.0, key.1)?.max(sysctl("all", key.1)?),
                    ))
                })
                .collect(),
            neighbour_limit: read_number("/proc/sys/net/ipv4/neigh/default/gc_thresh3")
                .unwrap_or(u64::MAX),
            neighbour_overflows: neighbour_overflows().unwrap_or(0),
            peers: lnet::count_peer_nis() as u64,
            ib_mtu: options
                .get("ib_mtu")
                .and_then(|it| it.parse().ok())
                .unwrap_or(0),
            nids: o2ib().map(|ni| ni.nid.clone()).collect(),
            gsi_queue_pairs: run(&["rdma", "resource", "show", "qp", "type", "GSI"])
                .unwrap_or_default(),
            addresses,
        })
    }

    pub fn findings(&self) -> Vec<Finding> {
        let mut found = Vec::from_iter(self.nids.iter().filter_map(|nid| self.link(nid)));
        found.extend(self.gsi_queue_pairs.lines().filter_map(Self::failed_gsi));
        for rail in &self.rails {
            found.extend(
                self.arp(&rail.address)
                    .into_iter()
                    .filter(|it| !found.contains(it))
                    .collect::<Vec<_>>(),
            );
            found.extend(
                [
                    Self::routing(rail),
                    self.unequal_mtus(rail),
                    self.large_ib_mtu(rail),
                    self.small_paths(rail),
                ]
                .into_iter()
                .flatten(),
            );
        }
        found.extend(self.neighbours());
        found
    }

    fn link(&self, nid: &Nid) -> Option<Finding> {
        let ip = nid.ip()?;
        (!self.addresses.iter().any(|it| it.ip == ip && it.has_carrier)).then(|| {
            Finding::new(
                format!("No interface that has a link has the address of {nid}."),
                format!("ip address show to {ip}    # shows which interface to bring up, if any has the address"),
            )
        })
    }

    /// Soft-RoCE can leave that queue pair in its error state after the link has been down.
    fn failed_gsi(line: &str) -> Option<Finding> {
        let (port, _) = line.strip_prefix("link ")?.split_once(' ')?;
        line.contains(" state ERR").then(|| {
            Finding::new(
                format!("The port {port} can neither request nor accept a connection, because its GSI queue pair has failed."),
                format!("rdma link show {port}    # for Soft-RoCE, delete that link and add it again; for an adapter, reload its driver"),
            )
        })
    }

    /// By default, Linux answers ARP for any of its addresses on any interface.
    fn arp(&self, own: &Address) -> Option<Finding> {
        let sharing = self
            .addresses
            .iter()
            .filter(|it| own.subnet().is_some() && it.subnet() == own.subnet());
        let mut links = Vec::from_iter(sharing.map(|it| &it.link));
        links.dedup();
        let wrong = |link: &String| {
            let is_wrong = |name, least| {
                self.sysctls
                    .get(&(link.clone(), name))
                    .is_some_and(|&value| !(least..=2).contains(&value))
            };
            let wanted = [("arp_ignore", 1), ("arp_announce", 2)]
                .into_iter()
                .filter(|&(name, least)| is_wrong(name, least));
            // With slashes, a name may have dots.
            Vec::from_iter(
                wanted.map(|(name, value)| format!("net/ipv4/conf/{link}/{name}={value}")),
            )
        };
        let settings = Vec::from_iter(links.iter().copied().flat_map(wrong));
        (links.len() > 1 && !settings.is_empty()).then(|| {
            let problem = format!("{} share a subnet and may answer ARP for each other. Requests that arrive at the wrong one are lost.", list(&links));
            Finding::transient(problem, format!("sysctl -w {}", settings.join(" ")))
        })
    }

    fn routing(
        Rail {
            address, way_out, ..
        }: &Rail,
    ) -> Option<Finding> {
        let Address {
            ip, prefix, link, ..
        } = address;
        let (other, subnet, table) = (
            way_out.as_ref().filter(|it| *it != link)?,
            address.subnet()?,
            1000 + address.index,
        );
        Some(Finding::transient(
            format!("Packets from {ip} leave through {other} and not through {link}, so that NI cannot connect."),
            format!("ip route add {subnet}/{prefix} dev {link} src {ip} table {table} && ip rule add from {ip} table {table}"),
        ))
    }

    fn unequal_mtus(&self, rail: &Rail) -> Option<Finding> {
        let same_net = self
            .rails
            .iter()
            .filter(|it| rail.net.is_some() && it.net == rail.net);
        let largest = &same_net
            .filter(|it| it.path_mtu() > rail.path_mtu())
            .max_by_key(|it| it.address.mtu)?
            .address;
        let Address { link, mtu, .. } = &rail.address;
        Some(Finding::transient(
            format!("{link} has the MTU {mtu}, and {} on the same net has {}. RoCE loses packets that are too large for one end.", largest.link, largest.mtu),
            format!("ip link set {link} mtu {}", largest.mtu),
        ))
    }

    fn large_ib_mtu(&self, rail: &Rail) -> Option<Finding> {
        let (Address { link, mtu, .. }, wanted) = (&rail.address, self.ib_mtu);
        (rail.path_mtu()? < wanted).then(|| {
            let problem =
                format!("ib_mtu is {wanted}, which the MTU {mtu} of {link} cannot carry.");
            Finding::transient(
                problem,
                format!(
                    "ip link set {link} mtu {}    # if the switches allow it",
                    wanted + ROCE_HEADERS
                ),
            )
        })
    }

    fn small_paths(&self, rail: &Rail) -> Option<Finding> {
        let own = rail.path_mtu().filter(|_| self.ib_mtu == 0)?;
        let small = Vec::from_iter(
            rail.connections
                .iter()
                .filter(|it| it.mtu.is_some_and(|mtu| (1..own).contains(&mtu))),
        );
        let (first, link) = (small.first()?, &rail.address.link);
        Some(Finding::new(
            format!(
                "{link} allows a path MTU of {own}, but {} of its connections have less, such as that to {}. That peer or a switch has a smaller MTU.",
                small.len(),
                first.peer
            ),
            format!("tracepath -n {}    # shows where, to raise it there", first.peer.ip()?),
        ))
    }

    fn neighbours(&self) -> Option<Finding> {
        let Self {
            peers,
            neighbour_limit: limit,
            neighbour_overflows: overflows,
            ..
        } = *self;
        // The count of overflows stays after a cure, so it matters only while the limit is small.
        let needed = (peers * 2).max(if overflows > 0 { 8192 } else { 0 });
        let size = needed.next_power_of_two();
        (limit < needed).then(|| {
            Finding::transient(
                format!("The neighbour table holds {limit} entries and has overflowed {overflows} times, with {peers} o2ib peers. While it is full, no new peer is reached."),
                format!("sysctl -w net.ipv4.neigh.default.gc_thresh2={} net.ipv4.neigh.default.gc_thresh3={size}", size / 2),
            )
        })
    }
}
