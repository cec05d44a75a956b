// SPDX-License-Identifier: GPL-2.0

//! Work that needs a kernel thread of its own: to be woken cheaply, to be signalled, or to flush any
//! other work.

use super::{bindings, memory::gfp, noio, prelude::*};
use kernel::{
    bindings::cpumask,
    error::{from_err_ptr, to_result},
    sync::Arc,
    types::Opaque,
};

/// A set of CPUs.
///
/// # Invariants
///
/// The mask outlives this module, and holds only possible CPUs.
#[derive(Clone, Copy)]
pub(crate) struct Cpus(*const cpumask);

impl Cpus {
    /// # Safety
    ///
    /// The invariants must hold.
    pub(crate) unsafe fn from_raw(mask: *const cpumask) -> Self {
        Self(mask)
    }

    /// The numbers of the CPUs in the set.
    pub(crate) fn list(self) -> Result<KVec<u32>> {
        let (mut cpus, mut from) = (KVec::new(), 0);
        // SAFETY: The mask is valid, and any start is allowed.
        while let cpu @ 0.. = unsafe { bindings::helper_cpumask_next(from, self.0) } {
            cpus.push(cpu.unsigned_abs(), gfp()?)?;
            from = cpu.saturating_add(1);
        }
        Ok(cpus)
    }
}

/// What a [`Thread`] does once after each wake-up, under [`noio::scope`].
pub(crate) trait Routine: Send + Sync + 'static {
    fn run(&self);
}

struct Inner<T> {
    woken: Opaque<c_int>,
    cpus: Cpus,
    routine: T,
}

/// A thread that keeps to some CPUs. Dropping this value waits for the thread's routine to return.
///
/// # Invariants
///
/// `raw` is a thread that works on `inner`, and that only this value stops.
pub(crate) struct Thread<T> {
    raw: *mut bindings::task_struct,
    inner: Arc<Inner<T>>,
}

// SAFETY: Any thread may wake or stop another. The mask is only read, and only the helpers touch
// `woken`.
unsafe impl<T: Routine> Send for Thread<T> {}

impl<T: Routine> Thread<T> {
    /// Starts a thread with `number` in its name.
    pub(crate) fn new(number: u32, cpus: Cpus, routine: T) -> Result<Self> {
        let woken = Opaque::new(0);
        let inner = Arc::new(
            Inner {
                woken,
                cpus,
                routine,
            },
            gfp()?,
        )?;
        let data = Arc::as_ptr(&inner).cast_mut().cast();
        // SAFETY: The function expects an `Inner`, which the result keeps until the thread has ended.
        let raw = from_err_ptr(unsafe {
            bindings::helper_thread_start(Some(Self::function), data, number)
        })?;
        // INVARIANT: The thread has just been started.
        Ok(Self { raw, inner })
    }

    /// # Safety
    ///
    /// This must be a kernel thread's function, and `inner` an `Inner<T>` that outlives the thread.
    unsafe extern "C" fn function(inner: *mut c_void) -> c_int {
        // SAFETY: The caller guarantees `inner`, and that this is a kernel thread. The mask is
        // valid.
        noio::scope(|| unsafe {
            let inner = &*inner.cast::<Inner<T>>();
            bindings::helper_thread_enter(inner.cpus.0);
            while bindings::helper_thread_wait(inner.woken.get(), inner.cpus.0) {
                inner.routine.run();
            }
        });
        0
    }

    /// Wakes the thread. This works in any context.
    pub(crate) fn wake(&self) {
        // SAFETY: The thread has not been stopped, and `woken` is the word that it waits on.
        unsafe { bindings::helper_thread_wake(self.raw, self.inner.woken.get()) };
    }
}

impl<T> Drop for Thread<T> {
    fn drop(&mut self) {
        // SAFETY: The thread is ours to stop.
        unsafe { bindings::helper_thread_stop(self.raw) };
    }
}

/// Ends the interruptible sleeps of work that `allow` runs on a temporary thread.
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
// SAFETY: A completion has a lock of its own.
unsafe impl Sync for Interrupt {}

impl Interrupt {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `raw` is valid for writing and stays where it is.
            raised <- Opaque::ffi_init(|raw| unsafe { bindings::helper_init_completion(raw) }),
        })
    }

    /// Runs `work` on a new thread, and waits for it. The thread is signalled after `millis`, or a
    /// second after a [`Self::raise`]. After a raise, the thread of any later call is signalled
    /// after a second.
    pub(crate) fn allow<T: Send>(&self, millis: u64, work: impl FnOnce() -> T + Send) -> Result<T> {
        run_until(Some((self, millis)), &mut Some(work))
    }

    /// Interrupts the work that is under way, and any that is to come. This call does not sleep.
    pub(crate) fn raise(&self) {
        // SAFETY: The completion is initialized.
        unsafe { kernel::bindings::complete_all(self.raised.get()) };
    }
}

/// Runs `work` on a new thread and waits for it, or runs `work` here if no thread can be made.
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
        // SAFETY: The caller guarantees that `call` points to a `Call` that nothing else uses.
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
