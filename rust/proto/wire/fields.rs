// SPDX-License-Identifier: GPL-2.0

//! Reading and writing consecutive unaligned fields in either byte order.

use super::{CompletionMsg, ConnParams, Cookie, Endpoint, Nid, Order};

impl Order {
    /// Converts between native order and this one.
    fn apply<T>(self, value: T, swap: impl FnOnce(T) -> T) -> T {
        match self {
            Self::Native => value,
            Self::Swapped => swap(value),
        }
    }

    /// The order in which `magic`, read natively, is `expected`.
    pub(super) fn of_magic(magic: u32, expected: u32) -> Option<Self> {
        if magic == expected {
            Some(Self::Native)
        } else {
            (magic.swap_bytes() == expected).then_some(Self::Swapped)
        }
    }
}

/// Every method gives [`None`] if the bytes run out.
pub(super) struct Reader<'a> {
    pub(super) rest: &'a [u8],
    pub(super) order: Order,
}

impl<'a> Reader<'a> {
    pub(super) fn new(rest: &'a [u8], order: Order) -> Self {
        Self { rest, order }
    }

    pub(super) fn borrow<const N: usize>(&mut self) -> Option<&'a [u8; N]> {
        let (field, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(field)
    }

    pub(super) fn raw<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.borrow().copied()
    }

    pub(super) fn u16(&mut self) -> Option<u16> {
        let value = u16::from_ne_bytes(self.raw()?);
        Some(self.order.apply(value, u16::swap_bytes))
    }

    pub(super) fn u32(&mut self) -> Option<u32> {
        let value = u32::from_ne_bytes(self.raw()?);
        Some(self.order.apply(value, u32::swap_bytes))
    }

    pub(super) fn u64(&mut self) -> Option<u64> {
        let value = u64::from_ne_bytes(self.raw()?);
        Some(self.order.apply(value, u64::swap_bytes))
    }

    #[inline(always)]
    pub(super) fn endpoint(&mut self) -> Option<Endpoint> {
        Some(Endpoint {
            nid: Nid(self.u64()?),
            incarnation: self.u64()?,
        })
    }

    pub(super) fn params(&mut self) -> Option<ConnParams> {
        Some(ConnParams {
            depth: self.u16()?,
            fragments: self.u16()?,
            message_size: self.u32()?,
        })
    }

    #[inline(always)]
    pub(super) fn completion(&mut self) -> Option<CompletionMsg> {
        Some(CompletionMsg {
            cookie: Cookie(self.raw()?),
            status: self.u32()? as i32,
        })
    }
}

/// Every method gives [`None`] if the room runs out.
pub(super) struct Writer<'a> {
    rest: &'a mut [u8],
    order: Order,
}

impl<'a> Writer<'a> {
    pub(super) fn new(rest: &'a mut [u8], order: Order) -> Self {
        Self { rest, order }
    }

    pub(super) fn raw<const N: usize>(&mut self, bytes: [u8; N]) -> Option<()> {
        let (field, rest) = core::mem::take(&mut self.rest).split_first_chunk_mut()?;
        *field = bytes;
        self.rest = rest;
        Some(())
    }

    pub(super) fn raw_or_skip<const N: usize>(&mut self, bytes: Option<&[u8; N]>) -> Option<()> {
        if let Some(bytes) = bytes {
            return self.raw(*bytes);
        }
        self.rest = core::mem::take(&mut self.rest).get_mut(N..)?;
        Some(())
    }

    pub(super) fn u16(&mut self, value: u16) -> Option<()> {
        self.raw(self.order.apply(value, u16::swap_bytes).to_ne_bytes())
    }

    pub(super) fn u32(&mut self, value: u32) -> Option<()> {
        self.raw(self.order.apply(value, u32::swap_bytes).to_ne_bytes())
    }

    pub(super) fn u64(&mut self, value: u64) -> Option<()> {
        self.raw(self.order.apply(value, u64::swap_bytes).to_ne_bytes())
    }

    #[inline(always)]
    pub(super) fn endpoint(&mut self, endpoint: Endpoint) -> Option<()> {
        self.u64(endpoint.nid.0)?;
        self.u64(endpoint.incarnation)
    }

    pub(super) fn params(&mut self, params: ConnParams) -> Option<()> {
        self.u16(params.depth)?;
        self.u16(params.fragments)?;
        self.u32(params.message_size)
    }

    #[inline(always)]
    pub(super) fn completion(&mut self, completion: CompletionMsg) -> Option<()> {
        self.raw(completion.cookie.0)?;
        self.u32(completion.status as u32)
    }
}
