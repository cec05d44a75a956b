// SPDX-License-Identifier: GPL-2.0

//! A network interface (NI) and its life cycle.

use core::{mem, ops::Deref};

use core::fmt;
use kernel::sync::{new_mutex, Arc, Mutex};

use crate::{
    bindings::lnh_tunables,
    buffer::Quarantine,
    compat::{
        atomic::{Acquire, Atomic, Full, Relaxed},
        prelude::*,
    },
    cpt::CptSet,
    driver::{Driver, Instance, Receiver},
    failure::{failure, Failure, ESHUTDOWN, ETIMEDOUT},
    finalize::Finalizers,
    header::Header,
    netns::{IfName, NetNs},
    nid::Nid,
    receive::Backlog,
    stats::{violation, STATS},
    sync::{uptime, Event, MutexGuard},
    transfer::Command,
    tunables,
};

enum Phase {
    Starting,
    /// Holds the use that all others are cloned from.
    Up(NiUse),
    Closing,
}

pub(crate) struct State {
    phase: Phase,
    interface: Option<IfName>,
    tunables: lnh_tunables,
    commands: KVec<Arc<Command>>,
    pub(crate) backlog: Backlog,
}

/// What an administrator chooses for a new NI.
pub(crate) struct Config {
    pub(crate) net: u16,
    pub(crate) interface: Option<IfName>,
    pub(crate) cpts: CptSet,
    pub(crate) tunables: lnh_tunables,
}

#[pin_data]
pub(crate) struct Ni {
    nid: Atomic<u64>,
    pub(crate) netns: NetNs,
    pub(crate) cpts: CptSet,
    pub(crate) receiver: Receiver,
    /// 1 while the driver has it out of service.
    fatal: Atomic<u32>,
    /// What `fatal` was when the driver last announced it.
    announced: Atomic<u32>,
    /// The number of [`NiUse`]s.
    uses: Atomic<usize>,
    /// `uses` has reached zero.
    #[pin]
    idle: Event,
    #[pin]
    state: Mutex<State>,
    #[pin]
    pub(crate) finalizers: Mutex<Finalizers>,
    #[pin]
    pub(crate) quarantine: Quarantine,
}

fn closing() -> Failure {
    failure!(ESHUTDOWN, "the net is being deleted")
}

impl Ni {
    /// Has `driver` start an NI. It stays up until [`Ni::close`].
    pub(crate) fn start(driver: &Driver, config: Config) -> Result<Arc<Self>, Failure> {
        let ni = Arc::pin_init(
            pin_init!(Self {
                nid: Atomic::new(Nid::new(config.net, 0).0),
                netns: NetNs::current(),
                cpts: config.cpts,
                receiver: driver.receiver(),
                fatal: Atomic::new(0),
                announced: Atomic::new(0),
                uses: Atomic::new(0),
                idle <- Event::new(),
                state <- new_mutex!(State {
                    phase: Phase::Starting,
                    interface: config.interface,
                    tunables: config.tunables,
                    commands: KVec::new(),
                    backlog: Backlog::default(),
                }),
                finalizers <- new_mutex!(Finalizers::new()),
                quarantine <- Quarantine::new(),
            }),
            GFP_KERNEL,
        )?;

        let instance = driver
            .startup(ni.clone())
            .map_err(|error| failure!(error, "the driver did not start"))?;

        let tunables = ni.tunables();
        if tunables.peer_credits == 0 || tunables.credits == 0 {
            ni.lock().phase = Phase::Closing;
            return Err(failure!(EINVAL, "the NI has no credits"));
        }
        ni.open(Arc::new(instance, GFP_KERNEL)?);
        Ok(ni)
    }

    fn open(self: &Arc<Self>, instance: Arc<Instance>) {
        let count = UseCount::new(self);
        self.lock().phase = Phase::Up(NiUse { instance, count });
    }

    /// Ends all uses, and returns the last reference to the driver's instance.
    ///
    /// The NI stays up if that takes more than `timeout` seconds, or the task is killed.
    pub(crate) fn close(self: &Arc<Self>, timeout: u32) -> Result<Arc<Instance>, Failure> {
        let mut state = self.lock();
        let Phase::Up(NiUse { instance, count }) = mem::replace(&mut state.phase, Phase::Closing)
        else {
            return Err(closing());
        };
        for command in &state.commands {
            command.abort(closing());
        }
        let held = state.backlog.release();
        drop(state);

        held.discard();
        drop(count);

        while self.uses.load(Acquire) != 0 {
            let Err(error) = self.idle.wait(timeout) else {
                continue;
            };
            self.open(instance);
            if error != ETIMEDOUT.into() {
                return Err(failure!(error, "killed"));
            }
            violation!("a message of {} was never finalized", self.nid());
            return Err(failure!(EBUSY, "messages are out after {} s", timeout));
        }
        Ok(instance)
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Locks an NI that is up.
    pub(crate) fn lock_up(&self) -> Result<MutexGuard<'_, State>, Failure> {
        let state = self.lock();
        match state.phase {
            Phase::Up(_) => Ok(state),
            _ => Err(closing()),
        }
    }

    pub(crate) fn is_starting(&self) -> bool {
        matches!(self.lock().phase, Phase::Starting)
    }

    pub(crate) fn is_closing(&self) -> bool {
        matches!(self.lock().phase, Phase::Closing)
    }

    pub(crate) fn is_up(&self) -> bool {
        matches!(self.lock().phase, Phase::Up(_))
    }

    /// Fails with `EAGAIN` while the NI is starting, and with `ESHUTDOWN` once it is closing.
    pub(crate) fn acquire(&self) -> Result<NiUse> {
        match &self.lock().phase {
            Phase::Starting => Err(EAGAIN),
            Phase::Up(ni) => Ok(ni.clone()),
            Phase::Closing => Err(ESHUTDOWN.into()),
        }
    }

    pub(crate) fn nid(&self) -> Nid {
        Nid(self.nid.load(Relaxed))
    }

    /// Locks the NI for a call that the driver may make only inside its `startup`.
    fn lock_starting(&self, caller: &str) -> Option<MutexGuard<'_, State>> {
        let state = self.lock();
        if !matches!(state.phase, Phase::Starting) {
            violation!("{} outside startup", caller);
            return None;
        }
        Some(state)
    }

    /// Completes the NID, and stores the name that was looked for in `name`.
    pub(crate) fn bind(&self, fallback: Option<IfName>, name: &mut IfName) -> Result {
        let mut state = self.lock_starting("lnh_ni_bind").ok_or(EINVAL)?;
        *name = state.interface.or(fallback).ok_or(ENODEV)?;

        let address = self.netns.address_of(name)?;
        self.nid
            .store(Nid::new(self.nid().net(), address).0, Relaxed);
        state.interface = Some(*name);
        Ok(())
    }

    pub(crate) fn tunables(&self) -> lnh_tunables {
        self.lock().tunables
    }

    /// The tunables for the driver to resolve.
    pub(crate) fn initial_tunables(&self) -> lnh_tunables {
        self.lock_starting("lnh_ni_get_tunables")
            .map_or(tunables::UNSET, |state| state.tunables)
    }

    pub(crate) fn resolve_tunables(&self, tunables: lnh_tunables) {
        if let Some(mut state) = self.lock_starting("lnh_ni_set_tunables") {
            state.tunables = tunables;
        }
    }

    pub(crate) fn set_conns_per_peer(&self, conns: u32) {
        self.lock().tunables.conns_per_peer = conns;
    }

    pub(crate) fn set_fatal(&self, fatal: bool) {
        self.fatal.store(fatal.into(), Relaxed);
    }

    pub(crate) fn announce(&self) {
        self.announced.store(self.fatal.load(Relaxed), Relaxed);
    }

    pub(crate) fn peer_down(&self, peer: Nid, last_alive: i64) {
        STATS.peer_down.inc();
        if peer.0 >> 32 != self.nid().0 >> 32 {
            violation!("{} reported {} of another net dead", self.nid(), peer);
        }
        if u64::try_from(last_alive).is_ok_and(|time| time > uptime().as_secs()) {
            violation!("{} was last alive in the future", peer);
        }
    }

    /// Routes answers to `command`, and aborts it if the NI closes.
    pub(crate) fn add_command(&self, command: &Arc<Command>) -> Result<(), Failure> {
        Ok(self.lock_up()?.commands.push(command.clone(), GFP_KERNEL)?)
    }

    pub(crate) fn remove_command(&self, command: &Arc<Command>) {
        self.lock()
            .commands
            .retain(|other| !Arc::ptr_eq(other, command));
    }

    pub(crate) fn find_command(&self, answer: &Header) -> Option<Arc<Command>> {
        let state = self.lock();
        state.commands.iter().find(|c| c.matches(answer)).cloned()
    }

    /// Writes the NI's lines of the `nets` file.
    pub(crate) fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nid = self.nid();
        let name = self.lock().interface.unwrap_or_default();

        write!(f, "ni nid={} if={} cpts={}", nid, name, self.cpts.0)?;
        tunables::show(&self.tunables(), f)?;
        writeln!(f, " fatal={}", self.announced.load(Relaxed))?;

        let Ok(ni) = self.acquire() else {
            return Ok(());
        };
        for entry in ni.driver().peers() {
            let (peer, conns) = (Nid(entry.nid), entry.value);
            writeln!(f, "peer ni={} nid={} conns={}", nid, peer, conns)?;
        }
        for entry in ni.driver().conns() {
            let (peer, mtu) = (Nid(entry.nid), entry.value);
            writeln!(f, "conn ni={} nid={} mtu={}", nid, peer, mtu)?;
        }
        Ok(())
    }
}

/// One count in [`Ni::uses`].
struct UseCount(Arc<Ni>);

impl UseCount {
    fn new(ni: &Arc<Ni>) -> Self {
        ni.uses.add(1, Relaxed);
        Self(ni.clone())
    }
}

impl Clone for UseCount {
    fn clone(&self) -> Self {
        Self::new(&self.0)
    }
}

impl Drop for UseCount {
    fn drop(&mut self) {
        if self.0.uses.fetch_add(1usize.wrapping_neg(), Full) == 1 {
            self.0.idle.signal();
        }
    }
}

/// Keeps an NI from shutting down. Every message, unanswered receive and command has one.
#[derive(Clone)]
pub(crate) struct NiUse {
    /// Dropped before `count`, so that [`Ni::close`] is left with the last reference.
    instance: Arc<Instance>,
    count: UseCount,
}

impl NiUse {
    pub(crate) fn driver(&self) -> &Instance {
        &self.instance
    }
}

impl Deref for NiUse {
    type Target = Ni;

    fn deref(&self) -> &Ni {
        &self.count.0
    }
}
