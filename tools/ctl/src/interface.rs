// SPDX-License-Identifier: GPL-2.0

//! The host's network interfaces and their addresses.

use crate::system::{names_in, read, run};
use anyhow::{Context, Result};
use serde::Deserialize;
use std::net::IpAddr;
use std::path::Path;

/// An address of an interface that is up.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub ip: IpAddr,
    pub prefix: u32,
    /// The name by which LNet knows it, such as `ib0:1`.
    pub label: String,
    pub link: String,
    pub index: u32,
    pub mtu: u32,
    pub is_infiniband: bool,
    pub has_carrier: bool,
}

impl Address {
    pub fn all() -> Result<Vec<Self>> {
        Self::parse(&run(&["ip", "-json", "address", "show"])?)
    }

    pub fn parse(json: &str) -> Result<Vec<Self>> {
        #[derive(Deserialize)]
        struct Link {
            ifindex: u32,
            ifname: String,
            flags: Vec<String>,
            mtu: u32,
            #[serde(default)]
            link_type: String,
            #[serde(default)]
            addr_info: Vec<Info>,
        }
        #[derive(Deserialize)]
        struct Info {
            local: IpAddr,
            prefixlen: u32,
            label: Option<String>,
        }

        let links: Vec<Link> =
            serde_json::from_str(json).context("the output of 'ip address' cannot be read")?;
        let has = |link: &Link, flag| link.flags.iter().any(|it| it == flag);
        let addresses = links
            .iter()
            .filter(|link| has(link, "UP"))
            .flat_map(|link| {
                link.addr_info.iter().map(|info| Self {
                    ip: info.local,
                    prefix: info.prefixlen,
                    label: info.label.clone().unwrap_or(link.ifname.clone()),
                    link: link.ifname.clone(),
                    index: link.ifindex,
                    mtu: link.mtu,
                    is_infiniband: link.link_type == "infiniband",
                    has_carrier: has(link, "LOWER_UP"),
                })
            });
        Ok(addresses.collect())
    }

    /// The first address of its IPv4 subnet.
    pub fn subnet(&self) -> Option<std::net::Ipv4Addr> {
        let IpAddr::V4(ip) = self.ip else { return None };
        let hosts = u32::MAX.checked_shr(self.prefix).unwrap_or(0);
        Some((u32::from(ip) & !hosts).into())
    }

    /// Whether an o2ib NI could have it.
    pub fn has_rdma(&self) -> bool {
        let serves = |(_, port): (_, String)| {
            let names = format!("{port}/gid_attrs/ndevs");
            names_in(&names)
                .iter()
                .any(|gid| read(format!("{names}/{gid}")).as_ref() == Some(&self.link))
        };
        self.ip.is_ipv4()
            && (self.is_infiniband
                || Path::new(&format!("/sys/class/net/{}/device/infiniband", self.link)).exists()
                || rdma_ports().into_iter().any(serves))
    }
}

pub const RDMA_DEVICES: &str = "/sys/class/infiniband";

/// The name of each RDMA port, and its directory in sysfs.
pub fn rdma_ports() -> Vec<(String, String)> {
    let of = |device: String| {
        let ports = format!("{RDMA_DEVICES}/{device}/ports");
        names_in(&ports)
            .into_iter()
            .map(move |port| (format!("{device} port {port}"), format!("{ports}/{port}")))
    };
    names_in(RDMA_DEVICES).into_iter().flat_map(of).collect()
}
