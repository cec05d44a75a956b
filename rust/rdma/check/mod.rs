// SPDX-License-Identifier: GPL-2.0

//! Makes a software provider as strict as an adapter. Only a build with test hooks has this.

mod profile;
mod shadow;

pub(crate) use shadow::Checker;

use super::Capabilities;
use crate::support::{
    atomic::{Atomic, Relaxed},
    bindings,
    log::log,
    params,
    prelude::*,
};
use profile::{Profile, Queues, Refusal};

static REGIONS: Atomic<i32> = Atomic::new(0);

/// The adapter that `test_profile` names, if any.
fn profile() -> Result<Option<&'static Profile>> {
    let name = params::test_profile().to_str()?;
    if name.is_empty() {
        return Ok(None);
    }
    Profile::named(name).map(Some).ok_or_else(|| {
        log!(pr_err, "test_profile={name} is unknown");
        EINVAL
    })
}

/// Lowers a device's capabilities to the profile's.
pub(super) fn lower(mut device: Capabilities) -> Result<Capabilities> {
    device.keeps_offsets &= params::test_dma() != shadow::DISPLACING;
    Ok(profile()?.map_or(device, |profile| profile.lower(device)))
}

/// Refuses a queue pair as the profile's driver would, or because it exceeds `test_qp_limit`.
/// Otherwise gives the inline bytes that it would grant.
pub(super) fn admit(asked: &bindings::ib_qp_cap, completions: u32) -> Result<u32> {
    let limit = params::test_qp_limit();
    if limit != 0 && asked.max_send_wr.saturating_add(asked.max_recv_wr) > limit {
        return Err(ENOMEM);
    }
    let queues = Queues {
        sends: asked.max_send_wr,
        receives: asked.max_recv_wr,
        sges: asked.max_send_sge,
        inline: asked.max_inline_data,
        completions,
    };
    match profile()?.map_or(Ok(queues.inline), |profile| profile.admit(&queues)) {
        Ok(inline) => Ok(inline),
        Err(Refusal::Invalid) => Err(EINVAL),
        Err(Refusal::NoMemory) => Err(ENOMEM),
    }
}

/// Counts a region against `test_region_limit` for as long as it exists.
pub(super) struct RegionTicket(());

impl RegionTicket {
    /// Refuses a region beyond that limit, or one with more entries than the device has.
    pub(super) fn new(device: &Capabilities, entries: u32) -> Result<Self> {
        let (before, ticket) = (REGIONS.fetch_add(1, Relaxed), Self(()));
        match params::test_region_limit() {
            _ if entries > device.region_pages => Err(EINVAL),
            limit @ 1.. if before >= limit => Err(ENOMEM),
            _ => Ok(ticket),
        }
    }
}

impl Drop for RegionTicket {
    fn drop(&mut self) {
        REGIONS.add(-1, Relaxed);
    }
}

/// The address of a region's first byte. With `test_fmr_fragments` it is counted from the start of
/// its first page, as under the FMR verbs.
pub(super) fn region_address(address: u64, page_size: u32) -> u64 {
    match params::test_fmr_fragments() {
        0 => address,
        _ => address & u64::from(page_size).wrapping_sub(1),
    }
}
