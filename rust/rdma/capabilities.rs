// SPDX-License-Identifier: GPL-2.0

//! What a port of a device can do. This uses nothing of the kernel's, and is tested on the host.

use super::Provider;
use core::fmt;

/// The size of Omni-Path's management datagrams. Everyone else's have 256 bytes.
pub(crate) const OPA_MAD_SIZE: u32 = 2048;

/// The kind of fabric behind a port.
///
/// # Examples
///
/// ```
/// fn runs_over_tcp(pd: &Pd) -> bool {
///     pd.capabilities().transport == Transport::Iwarp
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    InfiniBand,
    OmniPath,
    Roce,
    Iwarp,
}

impl Transport {
    /// Names a port's fabric. Omni-Path presents itself as InfiniBand with larger datagrams.
    pub(crate) fn of(iwarp: bool, roce: bool, mad_size: u32) -> Self {
        match (iwarp, roce, mad_size) {
            (true, ..) => Self::Iwarp,
            (_, true, _) => Self::Roce,
            (_, _, OPA_MAD_SIZE) => Self::OmniPath,
            _ => Self::InfiniBand,
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "InfiniBand",
            Self::OmniPath => "Omni-Path",
            Self::Roce => "RoCE",
            Self::Iwarp => "iWARP",
        })
    }
}

/// The answer to the one query that is made of a port.
///
/// # Examples
///
/// ```
/// fn deepest_queue(port: &Capabilities) -> u32 {
///     port.requests.min(port.completions)
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Capabilities {
    pub(crate) provider: Provider,
    pub(crate) transport: Transport,
    /// The size of the port's management datagrams, or 0 if it has none.
    pub(crate) mad_size: u32,
    /// Whether the device's inline sends can be relied on.
    pub(crate) inline: bool,
    /// Whether the device supports fast registration.
    pub(crate) fast_registration: bool,
    /// Whether the device has regions that take fragments of any alignment.
    pub(crate) gap_registration: bool,
    /// Whether a mapping keeps each fragment's offset in its page. swiotlb does not.
    pub(crate) keeps_offsets: bool,
    /// A bit for each page size that a region may have.
    pub(crate) page_sizes: u64,
    /// Pages in one region.
    pub(crate) region_pages: u32,
    /// Work requests in one queue.
    pub(crate) requests: u32,
    /// Scatter/gather entries in one send request.
    pub(crate) sges: u32,
    /// Scatter/gather entries in one receive request.
    pub(crate) receive_sges: u32,
    /// Bytes in one entry of a scatter list.
    pub(crate) segment_size: u32,
    /// Entries in one completion queue.
    pub(crate) completions: u32,
    pub(crate) completion_queues: u32,
    pub(crate) queue_pairs: u32,
    pub(crate) completion_vectors: u32,
    /// The NUMA node that the device is attached to, or -1.
    pub(crate) node: i32,
}

impl Capabilities {
    /// Whether two completion queues for each queue pair would limit a large site's connections.
    pub(crate) fn is_short_of_cqs(&self) -> bool {
        const MANY_CONNECTIONS: u32 = 1 << 16;

        self.completion_queues / 2 < self.queue_pairs.min(MANY_CONNECTIONS)
    }
}
