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
    QpFatal,
    Overflow,
    CmLoss,
    SlowCommands,
    FailedCommands,
    DeviceFatal,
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

/// The same for those that only the strict adapter has.
const STRICT_WEIGHTS: [(Kind, u32); 6] = [
    (Kind::QpFatal, 30),
    (Kind::Overflow, 20),
    (Kind::CmLoss, 4),
    (Kind::SlowCommands, 20),
    (Kind::FailedCommands, 20),
    (Kind::DeviceFatal, 14),
];

fn weights(strict: bool) -> impl Iterator<Item = (Kind, u32)> {
    let more = STRICT_WEIGHTS.into_iter().filter(move |_| strict);
    WEIGHTS.into_iter().chain(more)
}

impl Kind {
    pub fn all(strict: bool) -> impl Iterator<Item = Self> {
        weights(strict).map(|(kind, _)| kind)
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
            Self::QpFatal => "queue pairs failed",
            Self::Overflow => "CQ overflow",
            Self::CmLoss => "CM packet lost",
            Self::SlowCommands => "slow commands",
            Self::FailedCommands => "failing commands",
            Self::DeviceFatal => "fatal error",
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
        !matches!(
            self,
            Self::Disconnect | Self::Reset | Self::QpFatal | Self::Overflow | Self::CmLoss
        )
    }

    /// Whether a guest must be rid of `other` before this can strike it.
    ///
    /// On the `strict` adapter the interface may be IPoIB's, which goes and comes with its device.
    fn excludes(self, other: Self, strict: bool) -> bool {
        match self {
            Self::Reset => true,
            Self::Disconnect => matches!(other, Self::Net | Self::Device | Self::DeviceFatal),
            _ if strict && self.bars_net() => other.bars_net(),
            _ if self.is_netem() => other.is_netem(),
            _ if self.cuts_link() => other.cuts_link(),
            _ => other == self,
        }
    }

    /// Whether a net cannot be added meanwhile.
    fn bars_net(self) -> bool {
        self.cuts_link()
            || matches!(
                self,
                Self::Device | Self::DeviceFatal | Self::FailedCommands
            )
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    /// 0 is guest a.
    pub guest: usize,
    /// The percentage of a loss, the milliseconds of a delay or a command, or which command fails.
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
    strict: bool,
    steps: Vec<Step>,
    active: Vec<Fault>,
}

impl Burst {
    fn new(strict: bool) -> Self {
        Self {
            strict,
            ..Self::default()
        }
    }

    fn strike(&mut self, fault: Fault) {
        let strict = self.strict;
        self.mend(|old| old.guest == fault.guest && fault.kind.excludes(old.kind, strict));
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
pub struct Schedule {
    rng: Rng,
    /// It is for the strict adapter.
    strict: bool,
}

impl Schedule {
    pub fn new(seed: u64, strict: bool) -> Self {
        let rng = Rng::with_seed(seed);
        Self { rng, strict }
    }

    /// A burst for each kind but a reset, on both guests, after which the kernel's caches exist.
    pub fn warm_up(strict: bool) -> impl Iterator<Item = Vec<Step>> {
        Kind::all(strict)
            .filter(|&kind| kind != Kind::Reset)
            .map(move |kind| {
                let mut burst = Burst::new(strict);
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
        let lots: Vec<_> = weights(self.strict)
            .flat_map(|(kind, weight)| (0..weight).map(move |_| kind))
            .collect();
        let kind = lots[self.rng.u32(..lots.len() as u32) as usize];
        Fault {
            kind,
            guest: match kind {
                Kind::Reset => RESET_GUEST,
                _ => self.rng.bool().into(),
            },
            amount: match kind {
                Kind::Loss if self.rng.u32(..8) == 0 => 100,
                Kind::Loss => self.rng.u32(1..=20),
                Kind::Delay => self.rng.u32(1..=100),
                Kind::SlowCommands => self.rng.u32(1..=5),
                Kind::FailedCommands => self.rng.u32(..4),
                _ => 0,
            },
        }
    }

    pub fn burst(&mut self) -> Vec<Step> {
        let mut burst = Burst::new(self.strict);
        for _ in 0..self.rng.u32(1..=9) {
            burst.strike(self.fault());
            let pause = Duration::from_millis(self.rng.u64(..300));
            burst.steps.push(Step::Pause(pause));
            burst.mend(|_| self.rng.u32(..3) > 0);
        }
        burst.end()
    }
}

#[cfg(test)]
mod tests {
    use super::{Fault, Kind, Schedule, Step, RESET_GUEST};

    /// About as many as half an hour holds.
    fn bursts(seed: u64) -> Vec<Vec<Step>> {
        bursts_on(seed, false)
    }

    fn bursts_on(seed: u64, strict: bool) -> Vec<Vec<Step>> {
        let mut schedule = Schedule::new(seed, strict);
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
            for kind in Kind::all(false).filter(|&kind| kind != Kind::Reset) {
                assert!(count(kind, 0) > 0 && count(kind, 1) > 0, "{kind:?}");
            }
            assert!((1..strikes.len() / 50).contains(&count(Kind::Reset, RESET_GUEST)));
            assert_eq!(count(Kind::Reset, 1 - RESET_GUEST), 0);
        }
    }

    #[test]
    fn nets_are_deleted_during_every_other_lasting_fault() {
        let strikes: Vec<_> = (0..4).flat_map(strikes).collect();
        for kind in Kind::all(false).filter(|kind| kind.lasts()) {
            let overlaps = |(fault, active): &(Fault, Vec<Fault>)| {
                fault.kind == Kind::Net && active.iter().any(|other| other.kind == kind)
            };
            assert!(strikes.iter().any(overlaps), "{kind:?}");
        }
    }

    #[test]
    fn every_step_is_possible_when_it_comes() {
        [false, true].into_iter().for_each(check_steps);
    }

    fn check_steps(strict: bool) {
        let all = (0..20).flat_map(|seed| bursts_on(seed, strict));
        let all = all.chain(Schedule::warm_up(strict));
        for (step, active) in replay(all.collect()) {
            let possible = |old: &Fault| match step {
                Step::Strike(new) => old.guest != new.guest || !new.kind.excludes(old.kind, strict),
                Step::Mend(net) if net.kind == Kind::Net => {
                    old.guest != net.guest || !old.kind.bars_net()
                }
                _ => true,
            };
            assert!(active.iter().all(possible), "{step:?} during {active:?}");
        }
    }
}
