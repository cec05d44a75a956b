// SPDX-License-Identifier: GPL-2.0

//! Network interfaces.

use super::Published;
use crate::support::{
    bindings, name::Name, namespace::Namespace, netdev::InterfaceName, prelude::*,
    shutdown::ShutdownRef,
};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::error::to_result;

/// An NI's tunables. Unset is -1 in the signed fields and 0 in the others.
pub(crate) type Tunables = bindings::lnh_tunables;

/// An NI that is being started by the driver that has `T` for its tokens.
///
/// # Invariants
///
/// The NI is inside `lnh_ops.startup` for `'a`, and stays valid while `users` exists.
pub(crate) struct Startup<'a, T> {
    raw: &'a NonNull<bindings::lnh_ni>,
    users: ShutdownRef,
    _driver: PhantomData<fn(T) -> T>,
}

impl<'a, T> Startup<'a, T> {
    /// # Safety
    ///
    /// The invariants must hold, and `T` must be the registered driver's token.
    pub(super) unsafe fn new(raw: &'a NonNull<bindings::lnh_ni>, users: ShutdownRef) -> Self {
        Self {
            raw,
            users,
            _driver: PhantomData,
        }
    }

    /// The tunables that the administrator gave.
    pub(crate) fn tunables(&self) -> Tunables {
        let mut tunables = Tunables::default();
        // SAFETY: The NI is starting, and `tunables` is valid for writing.
        unsafe { bindings::lnh_ni_get_tunables(self.raw.as_ptr(), &mut tunables) };
        tunables
    }

    /// Tells LNet the tunables in force.
    pub(crate) fn set_tunables(&mut self, tunables: &Tunables) {
        // SAFETY: The NI is starting.
        unsafe { bindings::lnh_ni_set_tunables(self.raw.as_ptr(), tunables) };
    }

    /// Gives the NI the address of its interface, which is `fallback` if the NI names none.
    ///
    /// Also gives the interface's name, even on failure.
    pub(crate) fn bind(self, fallback: &CStr) -> (InterfaceName, Result<Ni<T>, (Error, Self)>) {
        let mut name: InterfaceName = Name(Default::default());
        // SAFETY: The NI is starting, `fallback` is a C string, and `name` has `IFNAMSIZ` bytes.
        let result = to_result(unsafe {
            bindings::lnh_ni_bind(
                self.raw.as_ptr(),
                fallback.as_ptr().cast(),
                name.0.as_mut_ptr(),
            )
        });
        if let Err(error) = result {
            return (name, Err((error, self)));
        }
        // INVARIANT: The NI is bound, and `users` moves along.
        let ni = Ni {
            raw: *self.raw,
            users: self.users,
            _driver: PhantomData,
        };
        (name, Ok(ni))
    }

    pub(crate) fn namespace(&self) -> &Namespace {
        // SAFETY: The NI is valid, and holds a reference to its namespace.
        unsafe { Namespace::from_raw(bindings::lnh_ni_net(self.raw.as_ptr())) }
    }
}

/// An NI of the driver that has `T` for its tokens. Its shutdown waits until this is dropped.
///
/// # Invariants
///
/// The NI is bound, and stays valid while `users` exists.
pub(crate) struct Ni<T> {
    raw: NonNull<bindings::lnh_ni>,
    users: ShutdownRef,
    _driver: PhantomData<fn(T) -> T>,
}

// SAFETY: The host takes calls for an NI from any thread.
unsafe impl<T> Send for Ni<T> {}
// SAFETY: The host takes calls for an NI from several threads at once.
unsafe impl<T> Sync for Ni<T> {}

/// What makes the replies to an NI's GETs. The NI's shutdown waits until this is dropped.
///
/// # Invariants
///
/// The NI is bound, and stays valid while the `ShutdownRef` exists.
#[derive(Clone)]
pub(crate) struct Replier(
    NonNull<bindings::lnh_ni>,
    #[expect(dead_code, reason = "it is only held")] ShutdownRef,
);

// SAFETY: The host takes calls for an NI from any thread.
unsafe impl Send for Replier {}
// SAFETY: The host takes calls for an NI from several threads at once.
unsafe impl Sync for Replier {}

impl Replier {
    pub(super) fn as_raw(&self) -> *mut bindings::lnh_ni {
        self.0.as_ptr()
    }
}

impl<T> Ni<T> {
    pub(crate) fn replier(&self) -> Replier {
        // INVARIANT: The pointer and the `ShutdownRef` come from this `Ni`, which has the same
        // invariants.
        Replier(self.raw, self.users.clone())
    }

    pub(super) fn as_raw(&self) -> *mut bindings::lnh_ni {
        self.raw.as_ptr()
    }

    /// A further reference that the NI's shutdown waits for.
    pub(crate) fn shutdown_ref(&self) -> ShutdownRef {
        self.users.clone()
    }

    pub(crate) fn nid(&self) -> u64 {
        // SAFETY: The NI is valid and bound.
        unsafe { bindings::lnh_ni_nid(self.as_raw()) }
    }

    pub(crate) fn namespace(&self) -> &Namespace {
        // SAFETY: The NI is valid, and holds a reference to its namespace.
        unsafe { Namespace::from_raw(bindings::lnh_ni_net(self.as_raw())) }
    }

    pub(crate) fn has_partition(&self, partition: u32) -> bool {
        // SAFETY: The NI is valid and bound, and any number may be asked for.
        unsafe { bindings::lnh_ni_has_cpt(self.as_raw(), partition) }
    }

    /// The one of the NI's partitions that `nid` belongs to.
    pub(crate) fn partition_of(&self, nid: u64) -> u32 {
        // SAFETY: The NI is valid and bound.
        unsafe { bindings::lnh_ni_cpt_of(self.as_raw(), nid) }
    }

    /// The live value of the `conns_per_peer` tunable, which may be 0.
    pub(crate) fn conns_per_peer(&self) -> u32 {
        // SAFETY: The NI is valid and bound.
        unsafe { bindings::lnh_ni_conns_per_peer(self.as_raw()) }
    }

    /// What is needed to parse headers for this NI, unless LNet has yet to publish it.
    pub(crate) fn published(&self) -> Option<Published<'_, T>> {
        // SAFETY: The NI is valid and bound.
        let starting = unsafe { bindings::lnh_ni_is_starting(self.as_raw()) };
        // INVARIANT: An NI does not start a second time.
        (!starting).then_some(Published { ni: self })
    }

    /// Whether LNet is deleting this NI. LNet shuts the NI down only when every message has been
    /// given back.
    pub(crate) fn is_deleting(&self) -> bool {
        // SAFETY: The NI is valid and bound.
        unsafe { bindings::lnh_ni_is_deleting(self.as_raw()) }
    }

    /// Tells LNet whether to avoid this NI.
    pub(crate) fn set_fatal(&self, fatal: bool) {
        // SAFETY: The NI is valid and bound.
        unsafe { bindings::lnh_ni_set_fatal(self.as_raw(), fatal) };
    }

    /// Has LNet tell its peers what [`Self::set_fatal`] changed.
    pub(crate) fn announce(&self) {
        // SAFETY: The NI is valid and bound.
        unsafe { bindings::lnh_ni_announce(self.as_raw()) };
    }

    /// Reports a dead peer, which was last heard at `last_alive` monotonic seconds.
    pub(crate) fn peer_down(&self, nid: u64, last_alive: u64) {
        // SAFETY: The NI is valid and bound.
        unsafe { bindings::lnh_ni_peer_down(self.as_raw(), nid, last_alive as i64) };
    }
}
