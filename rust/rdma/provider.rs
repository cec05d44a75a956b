// SPDX-License-Identifier: GPL-2.0

//! What is known of each device's driver from its source, beyond what it reports. This uses nothing
//! of the kernel's, and is tested on the host.

/// A device's driver, `enum rdma_driver_id`. The numbers are part of the kernel's ABI.
///
/// # Examples
///
/// ```
/// fn is_usable(port: &Capabilities) -> bool {
///     port.fast_registration && port.provider.has_sound_keys()
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Provider(pub(crate) u32);

impl Provider {
    const MLX5: Self = Self(1);
    const MLX4: Self = Self(2);
    const CXGB4: Self = Self(4);
    const BNXT_RE: Self = Self(6);
    const OCRDMA: Self = Self(7);
    const IRDMA: Self = Self(9);
    const QEDR: Self = Self(11);
    const HNS: Self = Self(12);
    const RXE: Self = Self(14);
    const HFI1: Self = Self(15);
    const QIB: Self = Self(16);
    const SIW: Self = Self(18);
    const ERDMA: Self = Self(19);
    const IONIC: Self = Self(21);

    /// Whether a key can be relied on to grant just what was asked, and only until its invalidation.
    ///
    /// hns refuses every local invalidation, with a kernel warning. ocrdma adds the rights of earlier
    /// registrations to a new one.
    pub(crate) fn has_sound_keys(self) -> bool {
        !matches!(self, Self::HNS | Self::OCRDMA)
    }

    /// Whether the provider's inline sends work in the kernel with this `LINUX_VERSION_CODE`.
    ///
    /// bnxt_re grants inline space, and then sends none of the bytes. Some earlier versions of rxe,
    /// such as that of RHEL 9.6, send the bytes of the data's `struct page` instead, and no probe
    /// can tell which versions do.
    pub(crate) fn sends_inline(self, linux: u32) -> bool {
        const LINUX_6_12: u32 = 0x06_0c_00;

        matches!(self, Self::MLX5 | Self::SIW) || (self == Self::RXE && linux >= LINUX_6_12)
    }

    /// Whether a retransmission runs the registrations that were queued behind it again.
    pub(crate) fn replays_registrations(self) -> bool {
        self == Self::RXE
    }

    /// Whether the provider can send with an invalidation, and reports the key that a received
    /// message has invalidated. qib does neither.
    pub(crate) fn invalidates_remotely(self) -> bool {
        self.takes_any_iova() && self != Self::QIB
    }

    /// Whether a region may have any address with the right offset in its page.
    pub(crate) fn takes_any_iova(self) -> bool {
        matches!(
            self,
            Self::MLX5
                | Self::MLX4
                | Self::CXGB4
                | Self::BNXT_RE
                | Self::IRDMA
                | Self::QEDR
                | Self::RXE
                | Self::HFI1
                | Self::QIB
                | Self::SIW
                | Self::ERDMA
                | Self::IONIC
        )
    }
}
