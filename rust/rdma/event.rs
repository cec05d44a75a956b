// SPDX-License-Identifier: GPL-2.0

//! A device's asynchronous events.

use super::Pd;
use crate::rdma::verbs;
use crate::support::{
    atomic::{Atomic, Relaxed},
    bindings,
    memory::gfp,
    notifier::Notifier,
    prelude::*,
};
use kernel::{container_of, sync::Arc, types::Opaque};

struct Subscription {
    handler: Opaque<bindings::ib_event_handler>,
    fatal: Atomic<bool>,
    notifier: Arc<Notifier>,
    pd: Arc<Pd>,
}

/// Notifies a task of each asynchronous event of a device, as `struct ib_event_handler`. Dropping it sleeps.
///
/// # Invariants
///
/// The handler is registered with the device of the subscription's domain.
///
/// # Examples
///
/// ```
/// fn watch(pd: &Arc<Pd>, task: Task) -> Result<EventHandler> {
///     EventHandler::new(pd, Notifier::new(task)?)
/// }
/// ```
pub(crate) struct EventHandler(Pin<KBox<Subscription>>);

// SAFETY: Any thread may unregister a handler, and the other fields are `Send` and `Sync`.
unsafe impl Send for EventHandler {}

impl EventHandler {
    pub(crate) fn new(pd: &Arc<Pd>, notifier: Arc<Notifier>) -> Result<Self> {
        let handler = bindings::ib_event_handler {
            device: pd.port().device().as_raw(),
            handler: Some(Self::event),
            ..Default::default()
        };
        let subscription = Subscription {
            handler: Opaque::new(handler),
            fatal: Atomic::new(false),
            notifier,
            pd: pd.clone(),
        };
        let subscription = KBox::pin(subscription, gfp()?)?;
        // SAFETY: The handler stays where it is, and the domain keeps its device, until `drop`.
        unsafe { verbs::ib_register_event_handler(subscription.handler.get()) };
        // INVARIANT: The handler has just been registered.
        Ok(Self(subscription))
    }

    /// Whether the device has reported a fatal error, and its port has not become active since.
    pub(crate) fn is_fatal(&self) -> bool {
        self.0.fatal.load(Relaxed)
    }

    /// # Safety
    ///
    /// Only the RDMA core may call this, for the handler of a [`Subscription`].
    unsafe extern "C" fn event(
        handler: *mut bindings::ib_event_handler,
        event: *mut bindings::ib_event,
    ) {
        // SAFETY: The handler is in a subscription, whose unregistering waits for this call. The
        // event is valid during it.
        let (this, event) = unsafe {
            let this = container_of!(
                handler.cast::<Opaque<bindings::ib_event_handler>>(),
                Subscription,
                handler
            );
            (&*this, &*event)
        };
        match event.event {
            bindings::IB_EVENT_DEVICE_FATAL => this.fatal.store(true, Relaxed),
            bindings::IB_EVENT_PORT_ACTIVE
                // SAFETY: This is a port event, which carries the port's number.
                if unsafe { bindings::helper_ib_event_port(event) } == this.pd.port().number() =>
            {
                this.fatal.store(false, Relaxed)
            }
            _ => {}
        }
        this.notifier.notify();
    }
}

impl Drop for EventHandler {
    fn drop(&mut self) {
        // SAFETY: The handler is registered. No call of the handler runs or starts after this.
        unsafe { verbs::ib_unregister_event_handler(self.0.handler.get()) };
    }
}
