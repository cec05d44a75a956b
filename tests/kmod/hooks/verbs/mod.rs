// SPDX-License-Identifier: GPL-2.0

//! Takes the place of `rust/rdma/verbs.rs` in a build with `TEST_HOOKS=1`, and makes a software
//! provider behave as other devices and peers do.
//!
//! Each function that has a verb's name has that verb's contract, and passes the call on unless a
//! fault point or a test parameter says otherwise.

#![allow(clippy::missing_safety_doc, reason = "see above")]

mod cm;
mod cq;
mod mr;
mod post;
#[path = "../../../../rust/rdma/verbs.rs"]
mod real;
mod wire;

pub(super) use self::{
    cm::{rdma_accept, rdma_connect, rdma_reject, rdma_resolve_addr},
    cq::{ib_modify_qp, ib_poll_cq, rdma_create_qp, rdma_destroy_qp},
    mr::{ib_alloc_mr, ib_dereg_mr, ib_map_mr_sg},
    post::ib_post_send,
    real::*,
};

use super::{Capabilities, Provider, Transport};
use crate::support::{
    atomic::{Atomic, Relaxed},
    bindings,
    prelude::*,
};
use kernel::sync::{new_mutex, Mutex};

/// Reads one of the parameters of `params.c`.
macro_rules! param {
    ($name:ident) => {
        // SAFETY: The field is aligned and in a static. sysfs may store to it at any time, and a
        // volatile read is the kernel's `READ_ONCE`.
        unsafe { (&raw const crate::support::bindings::ko2iblnd_test_params.$name).read_volatile() }
    };
}
use param;

#[pin_data]
struct State {
    #[pin]
    queues: Mutex<cq::Queues>,
    #[pin]
    buffers: Mutex<wire::Buffers>,
}

/// The address of the [`State`] that [`Hooks`] owns.
static STATE: Atomic<usize> = Atomic::new(0);

fn state() -> &'static State {
    // SAFETY: By the contract of `Hooks::new`, verbs are called only while the state exists.
    unsafe { &*(STATE.load(Relaxed) as *const State) }
}

/// Owns what the functions here remember.
pub(crate) struct Hooks {
    _state: Pin<KBox<State>>,
}

impl Hooks {
    /// # Safety
    ///
    /// A module may call this once, and may call verbs only while the result exists.
    pub(crate) unsafe fn new() -> Result<Self> {
        let buffers = wire::Buffers::new()?;
        let state = pin_init!(State {
            queues <- new_mutex!(cq::Queues::default()),
            buffers <- new_mutex!(buffers),
        });
        let state = KBox::pin_init(state, GFP_KERNEL)?;
        STATE.store(core::ptr::from_ref::<State>(&state) as usize, Relaxed);
        Ok(Self { _state: state })
    }
}

pub(crate) unsafe fn ib_dma_device(device: *mut bindings::ib_device) -> *mut bindings::device {
    let stands_in = param!(dma_device) != 0;
    // SAFETY: The device is the caller's.
    unsafe {
        match real::ib_dma_device(device) {
            none if none.is_null() && stands_in => bindings::ko2iblnd_test_class_device(device),
            real => real,
        }
    }
}

/// What a verb that gives a pointer fails with.
fn error_pointer<T>(error: Error) -> *mut T {
    error.to_errno() as isize as *mut T
}
