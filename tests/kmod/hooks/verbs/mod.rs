// SPDX-License-Identifier: GPL-2.0

//! Takes the place of `rust/rdma/verbs.rs` in a build with `TEST_HOOKS=1`, and makes a software
//! provider behave as other devices and peers do.
//!
//! Each function that has a verb's name has that verb's contract, and passes the call on unless a
//! fault point or a test parameter says otherwise.

#![allow(clippy::missing_safety_doc, reason = "see above")]

mod cm;
mod cq;
mod dma;
mod limits;
mod mr;
mod post;
mod profile;
#[path = "../../../../rust/rdma/verbs.rs"]
mod real;
mod shadow;
mod wire;

pub(super) use self::{
    cm::{rdma_accept, rdma_connect, rdma_reject, rdma_resolve_addr},
    cq::{ib_modify_qp, ib_poll_cq, rdma_create_qp, rdma_destroy_qp},
    dma::{
        ib_alloc_pd, ib_dma_device, ib_dma_map_sg, ib_dma_map_single, ib_dma_mapping_error,
        ib_dma_sync_single_for_cpu, ib_dma_sync_single_for_device, ib_dma_unmap_sg,
        ib_dma_unmap_single,
    },
    limits::query_port,
    mr::{ib_alloc_mr, ib_dereg_mr, ib_map_mr_sg},
    post::ib_post_send,
    real::*,
};

use super::{Capabilities, Transport};
use crate::support::{
    atomic::{Atomic, Relaxed},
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
    checker: Option<Pin<KBox<shadow::Checker>>>,
    profile: Option<&'static profile::Profile>,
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
        let (buffers, checker) = (wire::Buffers::new()?, shadow::Checker::new()?);
        let profile = limits::chosen_profile()?;
        let state = pin_init!(State {
            queues <- new_mutex!(cq::Queues::default()),
            buffers <- new_mutex!(buffers),
            checker,
            profile,
        });
        let state = KBox::pin_init(state, GFP_KERNEL)?;
        STATE.store(core::ptr::from_ref::<State>(&state) as usize, Relaxed);
        Ok(Self { _state: state })
    }
}

/// What a verb that gives a pointer fails with.
fn error_pointer<T>(error: Error) -> *mut T {
    error.to_errno() as isize as *mut T
}
