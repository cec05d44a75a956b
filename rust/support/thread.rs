// SPDX-License-Identifier: GPL-2.0

//! Work that needs a kernel thread of its own: to be signalled, or to flush any other work.

use super::{bindings, noio, prelude::*};
use kernel::{error::to_result, types::Opaque};

/// Ends the interruptible sleeps of such work.
///
/// # Invariants
///
/// `raised` is initialized.
#[pin_data]
pub(crate) struct Interrupt {
    #[pin]
    raised: Opaque<kernel::bindings::completion>,
}

// SAFETY: A completion is tied to no thread.
unsafe impl Send for Interrupt {}
// SAFETY: It has a lock of its own.
unsafe impl Sync for Interrupt {}

impl Interrupt {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `raw` is valid for writing and stays where it is.
            raised <- Opaque::ffi_init(|raw| unsafe { bindings::helper_init_completion(raw) }),
        })
    }

    /// Waits for `work` on a new thread, which is signalled after `millis`, or a second after a
    /// [`Self::raise`]. That of any later call is signalled after a second.
    pub(crate) fn allow<T: Send>(&self, millis: u64, work: impl FnOnce() -> T + Send) -> Result<T> {
        run_until(Some((self, millis)), &mut Some(work))
    }

    /// Interrupts the work that is under way, or is to come. It does not sleep.
    pub(crate) fn raise(&self) {
        // SAFETY: It is initialized.
        unsafe { kernel::bindings::complete_all(self.raised.get()) };
    }
}

/// Waits for `work` on a new thread, or runs it here if none can be made.
pub(crate) fn run<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    let mut work = Some(work);
    run_until(None, &mut work).or_else(|error| work.map(|work| work()).ok_or(error))
}

fn run_until<T: Send>(
    limit: Option<(&Interrupt, u64)>,
    work: &mut Option<impl FnOnce() -> T + Send>,
) -> Result<T> {
    type Call<'a> = &'a mut (dyn FnMut() + Send);

    /// # Safety
    ///
    /// `call` must point to a `Call` that nothing else uses meanwhile.
    unsafe extern "C" fn function(call: *mut c_void) {
        // SAFETY: The caller guarantees that.
        noio::scope(unsafe { &mut *call.cast::<Call<'_>>() });
    }

    let mut result = None;
    let mut call: Call<'_> = &mut || result = work.take().map(|work| work());
    let (raised, millis) = limit.map_or((core::ptr::null_mut(), 0), |(interrupt, millis)| {
        (
            interrupt.raised.get(),
            millis.try_into().unwrap_or(u32::MAX),
        )
    });
    // SAFETY: The completion is null or initialized. The thread calls the function once at most, and
    // has ended when this returns.
    to_result(unsafe {
        bindings::helper_thread_run(Some(function), (&raw mut call).cast(), raised, millis)
    })?;
    result.ok_or(EINTR)
}
