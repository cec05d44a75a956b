// SPDX-License-Identifier: GPL-2.0

//! Calls into the driver.

use core::ptr;

use kernel::{
    error::to_result,
    sync::{Arc, SpinLock},
    types::Opaque,
};

use crate::{
    bindings::{lnh_entry, lnh_msg, lnh_ni, lnh_ops, lnh_pages, lnh_scratch, lnh_tunables},
    buffer::NO_PAGES,
    compat::prelude::*,
    msg::Issued,
    ni::Ni,
    nid::Nid,
    stats::STATS,
    sync::Global,
};

/// Protects nothing. It makes the callbacks atomic that LNet makes under its net lock.
pub(crate) static NET_LOCK: Global<SpinLock<()>> = Global::new();

type RecvFn = unsafe extern "C" fn(*mut c_void, *mut lnh_msg, *const lnh_pages);
type EntryFn = unsafe extern "C" fn(*mut c_void, u32, *mut lnh_entry) -> c_int;

#[derive(Clone, Copy)]
struct Callbacks {
    startup: unsafe extern "C" fn(*mut c_void, *mut lnh_ni, *mut *mut c_void) -> c_int,
    shutdown: unsafe extern "C" fn(*mut c_void),
    send: unsafe extern "C" fn(*mut c_void, *mut lnh_msg),
    recv: RecvFn,
    timeout: unsafe extern "C" fn() -> u32,
    defaults: unsafe extern "C" fn(*mut lnh_tunables),
    peer_at: EntryFn,
    conn_at: EntryFn,
    disconnect: unsafe extern "C" fn(*mut c_void, u64, bool) -> c_int,
    log_peer: unsafe extern "C" fn(*mut c_void, u64),
    gpu_priority: unsafe extern "C" fn(*mut c_void, u32) -> u32,
}

/// The registered driver.
///
/// # Invariants
///
/// The callbacks and `context` are valid while this value or an [`Instance`] made from it exists.
pub(crate) struct Driver {
    callbacks: Callbacks,
    context: *mut c_void,
}

// SAFETY: The interface lets any thread call the driver.
unsafe impl Send for Driver {}

impl Driver {
    /// Returns `None` if a callback is missing.
    ///
    /// # Safety
    ///
    /// `ops` must follow `lnet_host.h`, and what it points to must outlive the result and every
    /// [`Instance`] made from it.
    pub(crate) unsafe fn new(ops: &lnh_ops) -> Option<Self> {
        // INVARIANT: By the safety requirements.
        Some(Self {
            callbacks: Callbacks {
                startup: ops.startup?,
                shutdown: ops.shutdown?,
                send: ops.send?,
                recv: ops.recv?,
                timeout: ops.timeout?,
                defaults: ops.defaults?,
                peer_at: ops.peer_at?,
                conn_at: ops.conn_at?,
                disconnect: ops.disconnect?,
                log_peer: ops.log_peer?,
                gpu_priority: ops.gpu_priority?,
            },
            context: ops.driver,
        })
    }

    pub(crate) fn defaults(&self, tunables: &mut lnh_tunables) {
        let _atomic = NET_LOCK.lock();
        // SAFETY: The callback is valid by the invariant, and does not sleep.
        unsafe { (self.callbacks.defaults)(tunables) }
    }

    pub(crate) fn receiver(&self) -> Receiver {
        Receiver(self.callbacks.recv)
    }

    pub(crate) fn startup(&self, ni: Arc<Ni>) -> Result<Instance> {
        let handle = Arc::as_ptr(&ni).cast_mut().cast();
        let mut data = ptr::null_mut();

        // SAFETY: The callback and its context are valid by the invariant. `ni` lives through the
        // call, and after a success until `shutdown` has returned.
        to_result(unsafe { (self.callbacks.startup)(self.context, handle, &mut data) })?;

        // INVARIANT: `startup` has just succeeded and stored `data`.
        Ok(Instance {
            callbacks: self.callbacks,
            data,
            _ni: ni,
        })
    }
}

/// The driver's side of an NI. Dropping it shuts the NI down.
///
/// # Invariants
///
/// The callbacks are valid, and `data` came from a `startup` that no `shutdown` has followed.
pub(crate) struct Instance {
    callbacks: Callbacks,
    data: *mut c_void,
    _ni: Arc<Ni>,
}

// SAFETY: The interface lets any thread call the driver.
unsafe impl Send for Instance {}

// SAFETY: The interface lets the callbacks that take `&self` here run concurrently.
unsafe impl Sync for Instance {}

impl Instance {
    pub(crate) fn send(&self, msg: &Issued) {
        STATS.messages_sent.inc();
        {
            let _atomic = NET_LOCK.lock();
            // SAFETY: The callback is valid by the invariant, and does not sleep.
            unsafe { (self.callbacks.timeout)() };
        }
        // SAFETY: The callback and `data` are valid by the invariant. The driver can use a handle
        // only through this module, which checks it each time.
        unsafe { (self.callbacks.send)(self.data, msg.handle()) }
    }

    fn entries(&self, entry_at: EntryFn) -> impl Iterator<Item = lnh_entry> + '_ {
        (0..u32::MAX).map_while(move |index| {
            let mut entry = lnh_entry { nid: 0, value: 0 };
            // SAFETY: `entry_at` is one of the callbacks. It and `data` are valid by the invariant
            // while `self` is borrowed.
            (unsafe { entry_at(self.data, index, &mut entry) } == 0).then_some(entry)
        })
    }

    pub(crate) fn peers(&self) -> impl Iterator<Item = lnh_entry> + '_ {
        self.entries(self.callbacks.peer_at)
    }

    pub(crate) fn conns(&self) -> impl Iterator<Item = lnh_entry> + '_ {
        self.entries(self.callbacks.conn_at)
    }

    pub(crate) fn disconnect(&self, nid: Nid, forget: bool) -> Result {
        // SAFETY: The callback and `data` are valid by the invariant.
        to_result(unsafe { (self.callbacks.disconnect)(self.data, nid.0, forget) })
    }

    pub(crate) fn log_peer(&self, nid: Nid) {
        // SAFETY: The callback and `data` are valid by the invariant.
        unsafe { (self.callbacks.log_peer)(self.data, nid.0) }
    }

    pub(crate) fn gpu_priority(&self, gpu: u32) -> u32 {
        let _atomic = NET_LOCK.lock();
        // SAFETY: The callback and `data` are valid by the invariant, and it does not sleep.
        unsafe { (self.callbacks.gpu_priority)(self.data, gpu) }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: The callback and `data` are valid by the invariant. No other callback can begin,
        // since each needs `self`, and so does keeping a `Token`.
        unsafe { (self.callbacks.shutdown)(self.data) }
    }
}

/// The driver's `recv`, which may be needed before `startup` has returned.
#[derive(Clone, Copy)]
pub(crate) struct Receiver(RecvFn);

/// The right to call `recv` once.
///
/// # Invariants
///
/// `raw` came with a header from the driver that `receiver` belongs to, and is unanswered.
pub(crate) struct Token {
    receiver: Receiver,
    raw: *mut c_void,
}

// SAFETY: The interface lets any thread answer a receive.
unsafe impl Send for Token {}

impl Token {
    /// # Safety
    ///
    /// `raw` must be the token of a running `lnh_parse()` from the driver of `receiver`. The result
    /// may be answered only if that call returns 0, and may outlive the call only in the company
    /// of the NI's [`Instance`].
    pub(crate) unsafe fn new(receiver: Receiver, raw: *mut c_void) -> Self {
        // INVARIANT: By the safety requirements.
        Self { receiver, raw }
    }

    /// Has the driver move the data of `msg`.
    pub(crate) fn accept(self, msg: Issued) {
        // SAFETY: The token is valid by the invariant, and is consumed. The message keeps its pages
        // until it is finalized.
        unsafe { (self.receiver.0)(self.raw, msg.handle(), &msg.pages()) }
    }

    pub(crate) fn discard(self) {
        // SAFETY: The token is valid by the invariant, and is consumed.
        unsafe { (self.receiver.0)(self.raw, ptr::null_mut(), &NO_PAGES) }
    }
}

/// The driver's room in a message.
pub(crate) struct Scratch(Opaque<lnh_scratch>);

// SAFETY: This module never reads the contents.
unsafe impl Send for Scratch {}

// SAFETY: This module neither reads nor writes the contents once they are shared.
unsafe impl Sync for Scratch {}

impl Scratch {
    /// Holds what a driver that trusts the initial contents will trip over.
    pub(crate) const fn poisoned() -> Self {
        const POISON: usize = usize::from_ne_bytes([0x6b; size_of::<usize>()]);

        Self(Opaque::new(lnh_scratch {
            next: POISON as *mut lnh_msg,
            word: POISON,
        }))
    }

    pub(crate) fn as_raw(&self) -> *mut lnh_scratch {
        self.0.get()
    }
}
