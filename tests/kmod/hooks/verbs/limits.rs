// SPDX-License-Identifier: GPL-2.0

//! Imposes `test_profile` and `test_qp_limit` on a device.

use super::{
    param,
    profile::{Profile, Queues, Refusal},
    real, shadow, state, Capabilities,
};
use crate::support::{bindings, log::log, prelude::*};

/// The adapter that `test_profile` names, if any.
pub(super) fn chosen_profile() -> Result<Option<&'static Profile>> {
    let name = param!(profile);
    // SAFETY: The parameter is read-only, so it is a C string for as long as the module runs.
    let name = unsafe { CStr::from_ptr(name.cast()) }.to_str()?;
    if name.is_empty() {
        return Ok(None);
    }
    Profile::named(name).map(Some).ok_or_else(|| {
        log!(pr_err, "test_profile={name} is unknown");
        EINVAL
    })
}

pub(crate) unsafe fn query_port(device: *mut bindings::ib_device, number: u32) -> Capabilities {
    // SAFETY: The arguments are the caller's.
    let mut port = unsafe { real::query_port(device, number) };
    port.keeps_offsets &= param!(dma) != shadow::DISPLACING;
    state().profile.map_or(port, |profile| profile.lower(port))
}

/// Refuses a queue pair as the profile's driver would, or because it exceeds `test_qp_limit`.
/// Otherwise gives the inline bytes that it would grant.
pub(super) fn admit(asked: &bindings::ib_qp_cap) -> Result<u32> {
    let requests = asked.max_send_wr.saturating_add(asked.max_recv_wr);
    if (1..requests).contains(&param!(qp_limit)) {
        return Err(ENOMEM);
    }
    let queues = Queues {
        sends: asked.max_send_wr,
        receives: asked.max_recv_wr,
        sges: asked.max_send_sge,
        inline: asked.max_inline_data,
        completions: requests,
    };
    match (state().profile).map_or(Ok(queues.inline), |profile| profile.admit(&queues)) {
        Ok(inline) => Ok(inline),
        Err(Refusal::Invalid) => Err(EINVAL),
        Err(Refusal::NoMemory) => Err(ENOMEM),
    }
}
