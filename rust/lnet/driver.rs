// SPDX-License-Identifier: GPL-2.0

//! Registering a driver, and LNet's calls into it.

use super::{strays, Host, Msg, Outgoing, Startup, Token, Tunables};
use crate::support::{
    bindings, clock,
    memory::gfp,
    noio,
    prelude::*,
    shutdown::{self, ShutdownWait},
};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{
    error::{from_result, to_result},
    sync::Arc,
    types::ScopeGuard,
};

/// A line of `lctl peer_list` or `lctl conn_list`.
pub(crate) type Entry = bindings::lnh_entry;

/// An LNet network driver.
pub(crate) trait Lnd: Send + Sync + Sized + 'static {
    /// The driver's state for one NI.
    type Interface: Interface;

    /// Starts an NI.
    fn startup(
        &self,
        ni: Startup<'_, <Self::Interface as Interface>::Token>,
    ) -> Result<Arc<Self::Interface>>;

    /// Begins to stop an NI. LNet then waits until its [`Ni`](super::Ni) has been dropped.
    fn shutdown(&self, interface: &Arc<Self::Interface>);

    /// The driver's timeout in seconds. Must not sleep.
    fn timeout() -> u32;

    /// Fills in the module's values for a new NI. Must not sleep.
    fn defaults(tunables: &mut Tunables);
}

/// One NI of a driver. Its methods may sleep; [`Interface::send`] and [`Interface::recv`] run
/// under [`noio::scope`].
pub(crate) trait Interface: Send + Sync + Sized + 'static {
    /// What the driver attaches to a header that it parses.
    type Token: Send;

    /// Sends a message.
    fn send(this: &Arc<Self>, msg: Outgoing);

    /// Answers a header that was parsed with `token`. If `msg` is `None`, the received message is
    /// discarded.
    fn recv(token: Token<Self::Token>, msg: Option<Msg>);

    /// A peer, with the number of its connections.
    fn peer_at(&self, index: usize) -> Option<Entry>;

    /// A connection, with its path MTU.
    fn conn_at(&self, index: usize) -> Option<Entry>;

    /// Closes the connections to `nid`, or to all peers if `nid` is all ones. With `forget`, this
    /// also ends attempts to connect.
    fn disconnect(&self, nid: u64, forget: bool) -> Result;

    /// Writes what the driver knows of a peer to the kernel log.
    fn log_peer(&self, nid: u64);

    /// [`gpu_priority`](super::gpu_priority) for the NI's device. Must not sleep.
    fn gpu_priority(&self, gpu: u32) -> u32;
}

struct Registered<T> {
    ops: bindings::lnh_ops,
    driver: T,
    module: &'static ThisModule,
}

/// What LNet keeps for a running NI.
struct Running<T: Lnd> {
    // Dropped in this order.
    interface: Arc<T::Interface>,
    _wait: ShutdownWait,
    registered: NonNull<Registered<T>>,
}

/// A driver that LNet knows. The module is pinned while any NI is up, so a registration that the
/// module owns is dropped only when every NI is down.
///
/// # Invariants
///
/// `registered` comes from a box that this value owns, and is registered with the host.
pub(crate) struct Registration<T: Lnd> {
    registered: NonNull<Registered<T>>,
    _owns: PhantomData<T>,
}

// SAFETY: `T` is `Send`, and any thread may unregister.
unsafe impl<T: Lnd> Send for Registration<T> {}
// SAFETY: A shared reference leads only to `T`, which is `Sync`.
unsafe impl<T: Lnd> Sync for Registration<T> {}

impl<T: Lnd> Registration<T> {
    /// Registers `driver`.
    ///
    /// # Safety
    ///
    /// A module may call this once, and must drop the result when it is unloaded and no sooner.
    pub(crate) unsafe fn new(_host: &Host, module: &'static ThisModule, driver: T) -> Result<Self> {
        let ops = bindings::lnh_ops {
            driver: core::ptr::null_mut(),
            startup: Some(Self::startup),
            shutdown: Some(Self::shutdown),
            send: Some(Self::send),
            recv: Some(Self::recv),
            timeout: Some(Self::timeout),
            defaults: Some(Self::defaults),
            peer_at: Some(Self::peer_at),
            conn_at: Some(Self::conn_at),
            disconnect: Some(Self::disconnect),
            log_peer: Some(Self::log_peer),
            gpu_priority: Some(Self::gpu_priority),
        };
        let boxed = KBox::new(
            Registered {
                ops,
                driver,
                module,
            },
            gfp()?,
        )?;
        let registered = NonNull::from(KBox::leak(boxed));
        let raw = registered.as_ptr();

        // SAFETY: This runs once, before there can be a message.
        unsafe { strays::init() };
        // SAFETY: The box is not shared yet, and stays valid until `drop` has unregistered it.
        let result = to_result(unsafe {
            (*raw).ops.driver = raw.cast();
            bindings::lnh_register(&raw const (*raw).ops)
        });
        if let Err(error) = result {
            // SAFETY: The host did not take the box.
            drop(unsafe { KBox::from_raw(raw) });
            return Err(error);
        }
        // INVARIANT: The box has just been registered.
        Ok(Self {
            registered,
            _owns: PhantomData,
        })
    }

    pub(crate) fn driver(&self) -> &T {
        // SAFETY: By the invariant the box is valid, and nobody changes it.
        unsafe { &self.registered.as_ref().driver }
    }

    /// # Safety
    ///
    /// `data` must be what [`Self::startup`] stored, and the NI must stay up during this call.
    unsafe fn interface(data: *mut c_void) -> Arc<T::Interface> {
        // A borrow would not do: finalizing a message can let the NI shut down under its sender.
        // SAFETY: By the contract, `data` is a live `Running`.
        unsafe { (*data.cast::<Running<T>>()).interface.clone() }
    }

    /// # Safety
    ///
    /// Only the host may call this, as `lnh_ops.startup`.
    unsafe extern "C" fn startup(
        driver: *mut c_void,
        ni: *mut bindings::lnh_ni,
        data: *mut *mut c_void,
    ) -> c_int {
        from_result(|| {
            let registered = NonNull::new(driver.cast::<Registered<T>>()).ok_or(EINVAL)?;
            // SAFETY: The host passes `ops.driver`, and is not unregistered during the call. (Lustre
            // leaves that to the administrator: it does not pin a driver that it is about to call.)
            let Registered { driver, module, .. } = unsafe { registered.as_ref() };
            // SAFETY: The module is this one.
            if !unsafe { kernel::bindings::try_module_get(module.as_ptr()) } {
                return Err(ENODEV);
            }
            // SAFETY: This gives up the reference just taken.
            let pin = ScopeGuard::new(|| unsafe { kernel::bindings::module_put(module.as_ptr()) });

            let ni = NonNull::new(ni).ok_or(EINVAL)?;
            let running = KBox::new_uninit(gfp()?)?;
            let (wait, shutdown_ref) = shutdown::pair()?;
            // SAFETY: The NI is starting until this function returns. The NI is freed only after
            // `wait` has been dropped, here on failure and otherwise in `shutdown`.
            let interface = driver.startup(unsafe { Startup::new(&ni, shutdown_ref) })?;
            let running = running.write(Running {
                interface,
                _wait: wait,
                registered,
            });
            // SAFETY: The host passes a place for one pointer.
            unsafe { data.write(KBox::into_raw(running).cast()) };
            pin.dismiss();
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only the host may call this, as `lnh_ops.shutdown`.
    unsafe extern "C" fn shutdown(data: *mut c_void) {
        // SAFETY: `data` is the box from `startup`, and no other callback will use it.
        let running = unsafe { KBox::from_raw(data.cast::<Running<T>>()) };
        // SAFETY: The NI still pins the module, so the registration has not been dropped.
        let Registered { driver, module, .. } = unsafe { running.registered.as_ref() };
        driver.shutdown(&running.interface);
        drop(running);
        strays::flush();
        // SAFETY: `startup` took this reference. The host's unregistering waits for this call.
        unsafe { kernel::bindings::module_put(module.as_ptr()) };
    }

    /// # Safety
    ///
    /// Only the host may call this, as `lnh_ops.send`.
    unsafe extern "C" fn send(data: *mut c_void, msg: *mut bindings::lnh_msg) {
        // SAFETY: The message keeps its NI up.
        let interface = unsafe { Self::interface(data) };
        if let Some(msg) = NonNull::new(msg) {
            // SAFETY: The host hands over a message to send.
            let msg = unsafe { Outgoing::from_raw(msg, clock::micros()) };
            noio::scope(|| T::Interface::send(&interface, msg));
        }
    }

    /// # Safety
    ///
    /// Only the host may call this, as `lnh_ops.recv`.
    unsafe extern "C" fn recv(
        token: *mut c_void,
        msg: *mut bindings::lnh_msg,
        pages: *const bindings::lnh_pages,
    ) {
        // SAFETY: The host returns, once, a token that `Ni::parse` gave it, whose type `Startup` has tied to this driver.
        let token = unsafe { Token::from_raw(token) };
        // SAFETY: The host hands over the message, and describes its pages.
        let msg = NonNull::new(msg).map(|msg| unsafe { Msg::from_raw(msg, *pages) });
        noio::scope(|| T::Interface::recv(token, msg));
    }

    extern "C" fn timeout() -> u32 {
        T::timeout()
    }

    /// # Safety
    ///
    /// Only the host may call this, as `lnh_ops.defaults`.
    unsafe extern "C" fn defaults(tunables: *mut Tunables) {
        // SAFETY: The host lends an initialized structure.
        T::defaults(unsafe { &mut *tunables });
    }

    /// # Safety
    ///
    /// `to` must be valid for writing.
    unsafe fn report(entry: Option<Entry>, to: *mut Entry) -> c_int {
        entry.map_or(ENOENT.to_errno(), |entry| {
            // SAFETY: The caller guarantees `to`.
            unsafe { to.write(entry) };
            0
        })
    }

    /// # Safety
    ///
    /// Only the host may call this, as `lnh_ops.peer_at`.
    unsafe extern "C" fn peer_at(data: *mut c_void, index: u32, to: *mut Entry) -> c_int {
        // SAFETY: The host keeps the NI up, and passes a place for an entry.
        unsafe { Self::report(Self::interface(data).peer_at(index as usize), to) }
    }

    /// # Safety
    ///
    /// Only the host may call this, as `lnh_ops.conn_at`.
    unsafe extern "C" fn conn_at(data: *mut c_void, index: u32, to: *mut Entry) -> c_int {
        // SAFETY: The host keeps the NI up, and passes a place for an entry.
        unsafe { Self::report(Self::interface(data).conn_at(index as usize), to) }
    }

    /// # Safety
    ///
    /// Only the host may call this, as `lnh_ops.disconnect`.
    unsafe extern "C" fn disconnect(data: *mut c_void, nid: u64, forget: bool) -> c_int {
        // SAFETY: The host keeps the NI up.
        let interface = unsafe { Self::interface(data) };
        from_result(|| interface.disconnect(nid, forget).map(|()| 0))
    }

    /// # Safety
    ///
    /// Only the host may call this, as `lnh_ops.log_peer`.
    unsafe extern "C" fn log_peer(data: *mut c_void, nid: u64) {
        // SAFETY: The host keeps the NI up.
        unsafe { Self::interface(data) }.log_peer(nid);
    }

    /// # Safety
    ///
    /// Only the host may call this, as `lnh_ops.gpu_priority`.
    unsafe extern "C" fn gpu_priority(data: *mut c_void, gpu: u32) -> u32 {
        // SAFETY: The host keeps the NI up, so this reference is not the last, whose drop sleeps.
        unsafe { Self::interface(data) }.gpu_priority(gpu)
    }
}

impl<T: Lnd> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: The driver is registered, and the module is being unloaded, so no NI is up.
        unsafe { bindings::lnh_unregister() };
        // An LNet thread that released the last NI may have been preempted before it left this
        // module's code.
        // SAFETY: This has no preconditions.
        unsafe { bindings::helper_synchronize_rcu_tasks() };
        // SAFETY: The box is ours, and the host no longer knows it.
        drop(unsafe { KBox::from_raw(self.registered.as_ptr()) });
    }
}
