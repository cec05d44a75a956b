// SPDX-License-Identifier: GPL-2.0

//! A device's capabilities, in the terms of `proto`. The host tests compile this too.

use crate::{
    proto::{regions::MrLimits, sizing::QueueLimits},
    rdma::Capabilities,
};

pub(crate) fn regions(device: &Capabilities) -> MrLimits {
    MrLimits {
        fast: device.fast_registration,
        sound_keys: device.provider.has_sound_keys(),
        gaps: device.gap_registration,
        keeps_offsets: device.keeps_offsets,
        page_sizes: device.page_sizes,
        entries: device.region_pages,
    }
}

pub(crate) fn queues(device: &Capabilities) -> QueueLimits {
    QueueLimits {
        requests: device.requests,
        sges: device.sges,
        completions: device.completions,
    }
}
