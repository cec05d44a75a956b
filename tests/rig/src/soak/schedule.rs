// SPDX-License-Identifier: GPL-2.0

//! The faults that a seed stands for. Nothing that happens in the guests changes them.

use fastrand::Rng;
use std::fmt;
use std::time::Duration;

/// The index of the only guest that is reset. The other keeps whatever it leaks.
pub const RESET_GUEST: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Loss,
    Delay,
    Cable,
    Interface,
    Address,
    Disconnect,
    Net,
    Device,
    Reset,
}

/// How often each kind is drawn. A reset takes as long as twenty of the others.
const WEIGHTS: [(Kind, u32); 9] = [
    (Kind::Loss, 36),
    (Kind::Delay, 30),
    (Kind::Cable, 10),
    (Kind::Interface, 6),
    (Kind::Address, 4),
    (Kind::Disconnect, 50),
    (Kind::Net, 24),
    (Kind::Device, 14),
    (Kind::Reset, 1),
];

impl Kind {
    pub fn all() -> impl Iterator<Item = Self> {
        WEIGHTS.into_iter().map(|(kind, _)| kind)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Loss => "loss",
            Self::Delay => "delay",
            Self::Cable => "cable pulled",
            Self::Interface => "interface down",
            Self::Address => "address removed",
            Self::Disconnect => "disconnect",
            Self::Net => "net deleted",
            Self::Device => "device removed",
            Self::Reset => "reset",
        }
    }

    /// Whether IP refuses the guest's packets meanwhile.
    pub fn cuts_link(self) -> bool {
        matches!(self, Self::Cable | Self::Interface | Self::Address)
    }

    fn is_netem(self) -> bool {
        matches!(self, Self::Loss | Self::Delay)
    }

    /// Whether it stays until it is mended.
    fn lasts(self) -> bool {
        !matches!(self, Self::Disconnect | Self::Reset)
    }

    /// Whether a guest must be rid of `other` before this can strike it.
    fn excludes(self, other: Self) -> bool {
        match self {
            Self::Reset => true,
            Self::Disconnect => matches!(other, Self::Net | Self::Device),
            _ if self.is_netem() => other.is_netem(),
            _ if self.cuts_link() => other.cuts_link(),
            _ => other == self,
        }
    }

    /// Whether a net cannot be added meanwhile.
    fn bars_net(self) -> bool {
        self.cuts_link() || self == Self::Device
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    /// 0 is guest a.
    pub guest: usize,
    /// The percentage of a loss, or the milliseconds of a delay.
    pub amount: u32,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind.name())?;
        match self.kind {
            Kind::Loss => write!(f, " of {}%", self.amount)?,
            Kind::Delay => write!(f, " of {} ms", self.amount)?,
            _ => {}
        }
        write!(f, " on {}", ["a", "b"][self.guest])
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Strike(Fault),
    Mend(Fault),
    Pause(Duration),
}

/// Faults that do not wait for the load to recover. All are mended at its end.
#[derive(Default)]
struct Burst {
    steps: Vec<Step>,
    active: Vec<Fault>,
}

impl Burst {
    fn strike(&mut self, fault: Fault) {
        self.mend(|old| old.guest == fault.guest && fault.kind.excludes(old.kind));
        self.steps.push(Step::Strike(fault));
        self.active.extend(fault.kind.lasts().then_some(fault));
    }

    fn mend(&mut self, mut is_due: impl FnMut(&Fault) -> bool) {
        let due: Vec<_> = self.active.extract_if(.., |old| is_due(old)).collect();
        let (nets, others): (Vec<_>, _) = due.into_iter().partition(|old| old.kind == Kind::Net);
        self.steps.extend(others.into_iter().map(Step::Mend));
        for net in nets {
            let bars = |old: &mut Fault| old.guest == net.guest && old.kind.bars_net();
            let mended = self.active.extract_if(.., bars).chain([net]);
            self.steps.extend(mended.map(Step::Mend));
        }
    }

    fn end(mut self) -> Vec<Step> {
        self.mend(|_| true);
        self.steps
    }
}

/// Bursts without end.
pub struct Schedule(Rng);

impl Schedule {
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    /// A burst for each kind but a reset, on both guests, after which the kernel's caches exist.
    pub fn warm_up() -> impl Iterator<Item = Vec<Step>> {
        Kind::all().filter(|&kind| kind != Kind::Reset).map(|kind| {
            let mut burst = Burst::default();
            for guest in 0..2 {
                burst.strike(Fault {
                    kind,
                    guest,
                    amount: 10,
                });
            }
            burst.end()
        })
    }

    fn fault(&mut self) -> Fault {
        let lots = WEIGHTS.iter();
        let lots: Vec<_> = lots
            .flat_map(|&(kind, weight)| (0..weight).map(move |_| kind))
            .collect();
        let kind = lots[self.0.u32(..lots.len() as u32) as usize];
        Fault {
            kind,
            guest: match kind {
                Kind::Reset => RESET_GUEST,
                _ => self.0.bool().into(),
            },
            amount: match kind {
                Kind::Loss if self.0.u32(..8) == 0 => 100,
                Kind::Loss => self.0.u32(1..=20),
                Kind::Delay => self.0.u32(1..=100),
                _ => 0,
            },
        }
    }

    pub fn burst(&mut self) -> Vec<Step> {
        let mut burst = Burst::default();
        for _ in 0..self.0.u32(1..=9) {
            burst.strike(self.fault());
            let pause = Duration::from_millis(self.0.u64(..300));
            burst.steps.push(Step::Pause(pause));
            burst.mend(|_| self.0.u32(..3) > 0);
        }
        burst.end()
    }
}

#[cfg(test)]
mod tests {
    use super::{Fault, Kind, Schedule, Step, RESET_GUEST};

    /// About as many as half an hour holds.
    fn bursts(seed: u64) -> Vec<Vec<Step>> {
        let mut schedule = Schedule::new(seed);
        (0..250).map(|_| schedule.burst()).collect()
    }

    /// Each step, with the faults that are in force when it begins.
    fn replay(bursts: Vec<Vec<Step>>) -> Vec<(Step, Vec<Fault>)> {
        let (mut seen, mut active) = (Vec::new(), Vec::new());
        for burst in bursts {
            for step in burst {
                seen.push((step, active.clone()));
                match step {
                    Step::Strike(fault) if fault.kind.lasts() => active.push(fault),
                    Step::Mend(fault) => {
                        assert!(active.contains(&fault), "{fault} is not in force");
                        active.retain(|&other| other != fault);
                    }
                    _ => {}
                }
            }
            assert_eq!(active, [], "left at the end of a burst");
        }
        seen
    }

    fn strikes(seed: u64) -> Vec<(Fault, Vec<Fault>)> {
        let strike = |(step, active)| match step {
            Step::Strike(fault) => Some((fault, active)),
            _ => None,
        };
        let steps = replay(bursts(seed)).into_iter();
        steps.filter_map(strike).collect()
    }

    #[test]
    fn the_seed_alone_decides_the_faults() {
        assert_eq!(bursts(1), bursts(1));
        assert_ne!(bursts(1), bursts(2));
    }

    #[test]
    fn every_kind_strikes_both_guests_but_resets_are_rare_and_spare_one() {
        for seed in 0..10 {
            let strikes = strikes(seed);
            let count = |kind, guest| {
                let faults = strikes.iter().map(|(fault, _)| (fault.kind, fault.guest));
                faults.filter(|&fault| fault == (kind, guest)).count()
            };
            for kind in Kind::all().filter(|&kind| kind != Kind::Reset) {
                assert!(count(kind, 0) > 0 && count(kind, 1) > 0, "{kind:?}");
            }
            assert!((1..strikes.len() / 50).contains(&count(Kind::Reset, RESET_GUEST)));
            assert_eq!(count(Kind::Reset, 1 - RESET_GUEST), 0);
        }
    }

    #[test]
    fn nets_are_deleted_during_every_other_lasting_fault() {
        let strikes: Vec<_> = (0..4).flat_map(strikes).collect();
        for kind in Kind::all().filter(|kind| kind.lasts()) {
            let overlaps = |(fault, active): &(Fault, Vec<Fault>)| {
                fault.kind == Kind::Net && active.iter().any(|other| other.kind == kind)
            };
            assert!(strikes.iter().any(overlaps), "{kind:?}");
        }
    }

    #[test]
    fn every_step_is_possible_when_it_comes() {
        let all = (0..20).flat_map(bursts).chain(Schedule::warm_up());
        for (step, active) in replay(all.collect()) {
            let possible = |old: &Fault| match step {
                Step::Strike(new) => old.guest != new.guest || !new.kind.excludes(old.kind),
                Step::Mend(net) if net.kind == Kind::Net => {
                    old.guest != net.guest || !old.kind.bars_net()
                }
                _ => true,
            };
            assert!(active.iter().all(possible), "{step:?} during {active:?}");
        }
    }
}
