// SPDX-License-Identifier: GPL-2.0

//! The strict adapter in a guest. See `Documentation/dev/strict-adapter.md`.

use super::{Card, Guest};
use anyhow::{Context, Result};
use std::fmt;

const CONTROLS: &str = "/sys/kernel/debug/strict";

/// What lies between the adapter and memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Dma {
    Iommu,
    Swiotlb,
    /// Nothing: its driver copies.
    Virtual,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Adapter {
    /// One of `tests/kmod/strict/profiles.c`.
    pub profile: &'static str,
    pub infiniband: bool,
    pub dma: Dma,
}

impl Adapter {
    pub const MLX5: Self = Self::new("mlx5", false, Dma::Iommu);
    pub const MLX5_IB: Self = Self::new("mlx5", true, Dma::Iommu);
    pub const SWIOTLB: Self = Self::new("mlx5", false, Dma::Swiotlb);
    pub const MLX4: Self = Self::new("mlx4", true, Dma::Iommu);
    pub const HFI1: Self = Self::new("hfi1", true, Dma::Virtual);
    pub const IRDMA: Self = Self::new("irdma", false, Dma::Iommu);
    pub const BNXT_RE: Self = Self::new("bnxt_re", false, Dma::Iommu);
    pub const ALL: [Self; 7] = [
        Self::MLX5,
        Self::MLX5_IB,
        Self::SWIOTLB,
        Self::MLX4,
        Self::HFI1,
        Self::IRDMA,
        Self::BNXT_RE,
    ];

    const fn new(profile: &'static str, infiniband: bool, dma: Dma) -> Self {
        Self {
            profile,
            infiniband,
            dma,
        }
    }

    pub fn named(name: &str) -> Result<Self> {
        let names = Self::ALL.map(|adapter| adapter.to_string());
        let index = names.iter().position(|known| known == name);
        let index = index.with_context(|| format!("choose from {}", names.join(", ")))?;
        Ok(Self::ALL[index])
    }

    /// The one on the same fabric that the scripted peer can use.
    pub fn for_programs(self) -> Self {
        Self::new("rxe", self.infiniband, Dma::Virtual)
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fabric = if self.infiniband { "-ib" } else { "" };
        let dma = if self.dma == Dma::Swiotlb {
            "-swiotlb"
        } else {
            ""
        };
        write!(f, "{}{fabric}{dma}", self.profile)
    }
}

impl Guest {
    pub fn has_dma(&self, dma: Dma) -> bool {
        self.spec.adapter.is_some_and(|adapter| adapter.dma == dma)
    }

    pub fn has_infiniband(&self) -> bool {
        self.spec.adapter.is_some_and(|adapter| adapter.infiniband)
    }

    /// The name of a network card. On InfiniBand, IPoIB's interface has taken its usual one.
    pub fn wire(&self, card: usize) -> String {
        let stem = if self.has_infiniband() { "wire" } else { "eth" };
        format!("{stem}{card}")
    }

    pub(super) fn load_adapter(&self, adapter: Adapter) -> Result<()> {
        let Adapter {
            profile,
            infiniband,
            ..
        } = adapter;
        let parameters = format!("profile={profile} infiniband={}", u8::from(infiniband));
        self.insmod(&self.spec.modules.join("strict/strict.ko"), &parameters)?;
        if infiniband {
            self.insmod(
                &self
                    .spec
                    .kernel
                    .join("drivers/infiniband/ulp/ipoib/ib_ipoib.ko"),
                "",
            )?;
            for (index, Card { address, .. }) in self.cards.iter().enumerate() {
                let ([.., subnet, host], wire) = (address.octets(), self.wire(index));
                self.run(&format!(
                    "ip link set eth{index} name {wire}; ip link set {wire} mtu 9000 up
                    ip address add 192.168.{subnet}.{host}/24 dev {wire}"
                ))?;
            }
        }
        Ok(())
    }

    /// Adds a card's InfiniBand device, and configures the interface that IPoIB makes for it.
    pub(super) fn add_infiniband_device(&self, card: usize) -> Result<()> {
        let (wire, address) = (self.wire(card), self.address_of(card));
        self.run(&format!(
            "rdma link add rxe{card} type rxe netdev {wire}; ip link set ib0 name eth{card}
            ip link set eth{card} up; ip address add {address}/24 dev eth{card}"
        ))?;
        self.wait_for_carrier(&format!("eth{card}"), true)
    }

    /// Writes one of the adapter's controls.
    pub fn set_control(&self, name: &str, value: u32) -> Result<()> {
        self.run(&format!("echo {value} >{CONTROLS}/{name}"))
            .map(drop)
    }

    pub fn control(&self, name: &str) -> Result<u64> {
        self.read_number(&format!("{CONTROLS}/{name}"))
    }

    /// Waits until a control or counter has a value that is `wanted`.
    pub fn wait_for_control(&self, name: &str, wanted: impl Fn(u64) -> bool) -> Result<()> {
        self.wait_until(&format!("{name} changed"), || {
            self.control(name).map(&wanted)
        })
    }

    /// Has the adapter die, and says whether it stays dead until it is removed.
    pub fn kill_adapter(&self) -> Result<bool> {
        self.set_control("fatal", 1)?;
        Ok(self.spec.adapter != Some(Adapter::HFI1))
    }

    /// The lists, and the buffers of a message's size, that are mapped for DMA. Only a kernel with
    /// `DMA_API_DEBUG` counts them, and it must not have given up.
    pub fn dma_mappings(&self) -> Result<String> {
        const DEBUG: &str = "/sys/kernel/debug/dma-api";

        if self.spec.adapter.is_none() {
            return Ok(String::new());
        }
        self.run(&format!(
            "[ -e {DEBUG} ] || exit 0; grep -qx N {DEBUG}/disabled
            grep -cE 'scatter-gather|L=1000 ' {DEBUG}/dump || true"
        ))
    }
}
