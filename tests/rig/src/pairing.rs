// SPDX-License-Identifier: GPL-2.0

//! Which LNet, drivers, RDMA provider and architectures the two guests run.

use crate::guest::{Adapter, Arch, Dma, Provider};
use std::fmt;

#[derive(Clone, Copy, PartialEq)]
pub enum Lnet {
    Mini,
    Real,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    Rust,
    C,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Pairing {
    pub lnet: Lnet,
    /// Guest a's, then guest b's.
    pub drivers: [Driver; 2],
    pub provider: Provider,
    pub adapter: Option<Adapter>,
    pub arches: [Arch; 2],
}

impl Pairing {
    pub const MINILNET: Self = Self::new(Lnet::Mini, Driver::Rust, Driver::Rust);
    pub const RUST_RUST: Self = Self::new(Lnet::Real, Driver::Rust, Driver::Rust);
    pub const RUST_C: Self = Self::new(Lnet::Real, Driver::Rust, Driver::C);
    pub const C_RUST: Self = Self::new(Lnet::Real, Driver::C, Driver::Rust);
    pub const BASELINE: Self = Self::new(Lnet::Real, Driver::C, Driver::C);
    /// Those with one provider come together, as another takes new guests. The C driver cannot
    /// start on siw.
    pub const ALL: [Self; 7] = [
        Self::MINILNET,
        Self::RUST_C,
        Self::C_RUST,
        Self::RUST_RUST,
        Self::BASELINE,
        Self::MINILNET.on(Provider::Siw),
        Self::RUST_RUST.on(Provider::Siw),
    ];

    /// Each page size takes a turn as guest a, which connects and starts the transfers.
    pub const MIXED_PAGES: [Self; 2] = [
        Self {
            arches: [Arch::Arm64, Arch::X86_64],
            ..Self::MINILNET
        },
        Self {
            arches: [Arch::X86_64, Arch::Arm64],
            ..Self::MINILNET
        },
    ];

    const fn new(lnet: Lnet, a: Driver, b: Driver) -> Self {
        Self {
            lnet,
            drivers: [a, b],
            provider: Provider::Rxe,
            adapter: None,
            arches: [Arch::X86_64; 2],
        }
    }

    pub const fn on(self, provider: Provider) -> Self {
        Self { provider, ..self }
    }

    pub const fn with(self, adapter: Option<Adapter>) -> Self {
        Self { adapter, ..self }
    }

    /// Those on the strict adapter. The C driver never syncs a buffer, so it cannot work behind swiotlb.
    pub fn strict() -> impl Iterator<Item = Self> {
        let on_rxe = || {
            Self::ALL
                .into_iter()
                .filter(|it| it.provider == Provider::Rxe)
        };
        Adapter::ALL.into_iter().flat_map(move |adapter| {
            on_rxe()
                .filter(move |it| adapter.dma != Dma::Swiotlb || !it.drivers.contains(&Driver::C))
                .map(move |it| it.with(Some(adapter)))
        })
    }

    pub fn is_baseline(self) -> bool {
        self.drivers == Self::BASELINE.drivers
    }

    pub fn mixes_pages(self) -> bool {
        self.arches[0].page_kib() != self.arches[1].page_kib()
    }

    /// The build of this project's modules that it loads, as `scripts/test/rig.sh` names them.
    pub fn build(self, hooks: bool) -> Option<&'static str> {
        self.drivers
            .contains(&Driver::Rust)
            .then_some(match (self.lnet, hooks) {
                (Lnet::Mini, false) => "minilnet",
                (Lnet::Mini, true) => "minilnet-hooks",
                (Lnet::Real, false) => "lustre",
                (Lnet::Real, true) => "lustre-hooks",
            })
    }
}

impl fmt::Display for Pairing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b] = self
            .drivers
            .map(|driver| format!("{driver:?}").to_lowercase());
        match self.lnet {
            Lnet::Mini => write!(f, "minilnet")?,
            Lnet::Real => write!(f, "lnet-{a}-{b}")?,
        }
        if self.mixes_pages() {
            let [a, b] = self.arches.map(Arch::page_kib);
            write!(f, "-{a}k-{b}k")?;
        }
        if self.provider == Provider::Siw {
            write!(f, "-siw")?;
        }
        self.adapter
            .map_or(Ok(()), |adapter| write!(f, "-{adapter}"))
    }
}
