// SPDX-License-Identifier: GPL-2.0

//! Which LNet and which drivers the two guests run.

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
}

impl Pairing {
    pub const MINILNET: Self = Self::new(Lnet::Mini, Driver::Rust, Driver::Rust);
    pub const RUST_C: Self = Self::new(Lnet::Real, Driver::Rust, Driver::C);
    pub const BASELINE: Self = Self::new(Lnet::Real, Driver::C, Driver::C);
    pub const ALL: [Self; 5] = [
        Self::MINILNET,
        Self::new(Lnet::Real, Driver::Rust, Driver::Rust),
        Self::RUST_C,
        Self::new(Lnet::Real, Driver::C, Driver::Rust),
        Self::BASELINE,
    ];

    const fn new(lnet: Lnet, a: Driver, b: Driver) -> Self {
        Self {
            lnet,
            drivers: [a, b],
        }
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
            Lnet::Mini => write!(f, "minilnet"),
            Lnet::Real => write!(f, "lnet-{a}-{b}"),
        }
    }
}
