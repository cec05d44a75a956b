// SPDX-License-Identifier: GPL-2.0

//! Which LNet, drivers and RDMA provider the two guests run.

use crate::guest::{Provider, Spec};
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
}

impl Pairing {
    pub const MINILNET: Self = Self::new(Lnet::Mini, Driver::Rust, Driver::Rust);
    const RUST_RUST: Self = Self::new(Lnet::Real, Driver::Rust, Driver::Rust);
    pub const RUST_C: Self = Self::new(Lnet::Real, Driver::Rust, Driver::C);
    pub const BASELINE: Self = Self::new(Lnet::Real, Driver::C, Driver::C);
    /// Those with one provider come together, as another takes new guests. The C driver cannot
    /// start on siw.
    pub const ALL: [Self; 7] = [
        Self::MINILNET,
        Self::RUST_RUST,
        Self::RUST_C,
        Self::new(Lnet::Real, Driver::C, Driver::Rust),
        Self::BASELINE,
        Self::MINILNET.on(Provider::Siw),
        Self::RUST_RUST.on(Provider::Siw),
    ];

    const fn new(lnet: Lnet, a: Driver, b: Driver) -> Self {
        Self {
            lnet,
            drivers: [a, b],
            provider: Provider::Rxe,
        }
    }

    pub const fn on(self, provider: Provider) -> Self {
        Self { provider, ..self }
    }

    /// Its guests, when made from these machines.
    pub fn specs(self, machines: &[Spec; 2]) -> [Spec; 2] {
        machines.clone().map(|spec| Spec {
            provider: self.provider,
            ..spec
        })
    }

    /// The build of this project's modules that it loads, as `scripts/rig.sh` names them.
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
        if self.provider == Provider::Siw {
            write!(f, "-siw")?;
        }
        Ok(())
    }
}
