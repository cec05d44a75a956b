// SPDX-License-Identifier: GPL-2.0

//! What a transfer holds, and how that is given back when it has ended.

use crate::{
    lnd::{
        gpu,
        log::{self, ConnName},
        msg,
        ni::Ni,
        pool::{Pools, Resources},
    },
    lnet::{Msg, Status},
    proto::{failure::Failure, link::Outcome, totals::Moved},
    rdma::{Direction, MrState, Retired, RwCtx},
    support::{
        bounce::{Bounce, Staged},
        invariant::broken,
        pages::Pages,
        prelude::*,
    },
};

/// The driver's part of an entry in a link's table.
#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "the data path does not allocate")]
pub(super) enum Payload {
    #[default]
    None,
    Msg(Msg),
    /// Its bytes travel in messages.
    Copied(Msg),
    Mapped(RwCtx<Staged<Msg>>),
}

impl Payload {
    pub(super) fn msg(&self) -> Result<&Msg> {
        match self {
            Self::Msg(msg) => Ok(msg),
            _ => Err(broken!()),
        }
    }

    /// The message, whose bytes from now on travel in messages.
    pub(super) fn copied(&mut self) -> Result<&mut Msg> {
        if let Self::Msg(_) = self {
            *self = self.take_msg().map_or(Self::None, Self::Copied);
        }
        match self {
            Self::Copied(msg) => Ok(msg),
            _ => Err(broken!()),
        }
    }

    pub(super) fn mapped(&mut self) -> Result<&mut RwCtx<Staged<Msg>>> {
        match self {
            Self::Mapped(ctx) => Ok(ctx),
            _ => Err(broken!()),
        }
    }

    /// Takes a message that is not mapped.
    pub(super) fn take_msg(&mut self) -> Option<Msg> {
        match core::mem::take(self) {
            Self::Msg(msg) | Self::Copied(msg) => Some(msg),
            other => {
                *self = other;
                None
            }
        }
    }

    /// Its length and whether it is inbound, once the device has it.
    pub(super) fn extent(&self) -> Option<(u32, bool)> {
        match self {
            // The sink of a GET that is an IMMEDIATE is not that transfer's.
            Self::Copied(msg) if msg.has_reply() || !msg.is_writable() => {
                Some((msg.len(), msg.has_reply()))
            }
            Self::Mapped(ctx) => ctx
                .extent()
                .map(|(len, way)| (len, way == Direction::FromDevice)),
            _ => None,
        }
    }
}

/// A transfer that has ended, and whose message is still to be finalized.
pub(super) struct Finished {
    pub(super) outcome: Outcome,
    pub(super) moved: Moved,
    /// Its message, unless it had none or that is mapped.
    pub(super) msg: Option<Msg>,
    pub(super) mapped: Option<Retired<Staged<Msg>>>,
}

/// Copies `len` bytes from the bounce pages to the sink.
fn copy_to_sink<T>(
    ni: &Ni<T>,
    pools: &Pools,
    bounce: &mut Bounce,
    msg: &mut Option<Msg>,
    len: u32,
) -> Result {
    match msg {
        Some(sink) if sink.foreign().is_none() => bounce.copy_to(sink, len),
        _ => gpu::write(ni, pools, msg, len, |at, to| bounce.read(at, to)),
    }
}

/// A message and its status.
pub(super) type Unmapped = Option<(Msg, Status)>;

impl Finished {
    /// Unmaps the pages, and gives what came from the pools. This fails while a peer can still reach
    /// those pages.
    #[inline(never)]
    fn unmap_pages(&mut self, pools: &Pools) -> Result<Option<Resources>> {
        let Some(retired) = self.mapped.take() else {
            return Ok(None);
        };
        let (mapping, state) = retired.into_mapping().map_err(|retired| {
            self.mapped = Some(retired);
            EBUSY
        })?;
        let (staged, list) = mapping.unmap();
        let (msg, bounce) = staged.into_parts();
        self.msg = Some(msg);
        let mut resources = Resources {
            list: Some(list),
            mr: None,
            bounce,
        };
        match state {
            MrState::Free(mr) => resources.mr = Some(mr),
            MrState::Destroyed => pools.regions_lost(1),
            MrState::Unregistered | MrState::Dirty => {}
        }
        Ok(Some(resources))
    }

    /// Does all that must come before its message is finalized, and takes that. After an error, a
    /// peer can still reach the pages, and it must be tried again.
    pub(super) fn unmap<T>(
        &mut self,
        ni: &Ni<T>,
        conn: &ConnName,
        pools: &Pools,
    ) -> Result<Unmapped> {
        if self.mapped.is_some() {
            self.release(ni, conn, pools)?;
        }
        Ok(self.msg.take().map(|msg| {
            let outcome = (self.outcome).map_err(|failure| msg::settled(failure, msg.has_reply()));
            (msg, msg::status(outcome))
        }))
    }

    #[inline(never)]
    fn release<T>(&mut self, ni: &Ni<T>, conn: &ConnName, pools: &Pools) -> Result {
        let Some(mut resources) = self.unmap_pages(pools)? else {
            return Ok(());
        };
        if let (Some(bounce), Ok(len)) = (&mut resources.bounce, self.outcome) {
            if let Err(error) = copy_to_sink(ni, pools, bounce, &mut self.msg, len) {
                log::unusable_buffer(*conn, error);
                self.outcome = Err(Failure::local(error.to_errno()));
            }
        }
        pools.put(resources);
        Ok(())
    }
}
