// SPDX-License-Identifier: GPL-2.0

//! Makes this driver behave as other peers do. Only a build with test hooks has this.

use super::encoding;
use crate::{
    proto::wire::{Body, Envelope, Window, MAX_FRAGMENTS},
    rdma::QueuePair,
    support::{
        atomic::{Atomic, Relaxed},
        params,
        prelude::*,
    },
};

const FRAGMENT_SIZE: usize = 12;

/// With `test_stale_key`, sends a WRITE to where the last one before that went.
pub(super) fn redirect(target: Window) -> Window {
    static KEY: Atomic<u32> = Atomic::new(0);
    static ADDRESS: Atomic<u64> = Atomic::new(0);

    if params::test_stale_key() == 0 {
        KEY.store(target.key, Relaxed);
        ADDRESS.store(target.address, Relaxed);
        return target;
    }
    Window {
        key: KEY.load(Relaxed),
        address: ADDRESS.load(Relaxed),
        ..target
    }
}

/// A sink that `test_fmr_fragments` has described in several fragments, as the FMR verbs made
/// peers do. It takes no account of checksums or the other byte order.
pub(super) struct Split {
    sink: Window,
    fragments: u32,
}

impl Split {
    pub(super) fn is_on() -> bool {
        params::test_fmr_fragments() != 0
    }

    pub(super) fn of(body: &Body<Window>) -> Option<Self> {
        let (Body::PutAck { target: sink, .. } | Body::GetReq(_, _, sink)) = *body else {
            return None;
        };
        let fragments = params::test_fmr_fragments()
            .min(MAX_FRAGMENTS.into())
            .min(sink.len);
        (fragments > 1).then_some(Self { sink, fragments })
    }

    pub(super) fn send<P, T>(
        &self,
        qp: &mut QueuePair<P, T>,
        tag: T,
        envelope: &Envelope,
        body: &Body<Window>,
    ) -> Result {
        let size = body.size().saturating_add(self.growth());
        qp.send(size, tag, false, |buffer| {
            encoding::encode(buffer, envelope, body).and_then(|()| self.rewrite(buffer))
        })
    }

    /// The bytes that the message grows by.
    fn growth(&self) -> usize {
        FRAGMENT_SIZE.saturating_mul((self.fragments as usize).saturating_sub(1))
    }

    /// Rewrites a message that was encoded at the start of `buffer`, so that it fills it.
    fn rewrite(&self, buffer: &mut [u8]) -> Result {
        let size = u32::try_from(buffer.len())?;
        let list = buffer
            .len()
            .saturating_sub(self.growth())
            .saturating_sub(FRAGMENT_SIZE);
        let mut put = |at: usize, bytes: &[u8]| {
            let field = buffer.get_mut(at..at.saturating_add(bytes.len()));
            field
                .map(|field| field.copy_from_slice(bytes))
                .ok_or(EINVAL)
        };
        put(8, &size.to_ne_bytes())?;
        put(list.saturating_sub(4), &self.fragments.to_ne_bytes())?;

        let (mut address, mut left) = (self.sink.address, self.sink.len);
        for (remaining, at) in (1..=self.fragments)
            .rev()
            .zip((list..).step_by(FRAGMENT_SIZE))
        {
            let len = left.div_ceil(remaining);
            put(at, &len.to_ne_bytes())?;
            put(at.saturating_add(4), &address.to_ne_bytes())?;
            address = address.wrapping_add(len.into());
            left = left.wrapping_sub(len);
        }
        Ok(())
    }
}

/// A new value makes a device look like another.
pub(super) fn device_generation() -> i32 {
    params::test_device_change()
}
