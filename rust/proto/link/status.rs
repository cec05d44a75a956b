// SPDX-License-Identifier: GPL-2.0

//! What a link's messages wait for, as its timeout and an administrator see it.

use super::{
    super::{plan::Route, wire::Cookie, Millis},
    table::{Role, Stage},
    Id, Link, Outcome, Transfer, Waiting,
};
use core::{fmt, ops::DerefMut};

/// What a message waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The peer has not returned credits.
    Credit,
    /// This node has no send slot, buffer or region to spare.
    Resources,
    /// The device has not completed a send.
    Completion,
    /// The peer has not answered a PUT_REQ.
    Answer,
    /// The peer has not finished writing.
    Data,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Credit => "a credit from the peer",
            Self::Resources => "a send slot, buffer or memory region",
            Self::Completion => "its send to complete",
            Self::Answer => "the peer to accept its data",
            Self::Data => "the peer to deliver its data",
        })
    }
}

impl Wait {
    /// The name of the wait in machine-readable output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Credit => "credit",
            Self::Resources => "resources",
            Self::Completion => "completion",
            Self::Answer => "answer",
            Self::Data => "data",
        }
    }
}

/// A message that has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pending {
    /// The type of the first wire message that this end sends for the LNet message, without
    /// extensions.
    pub kind: &'static str,
    /// This end's cookie for the message, which is 0 until the message has a transfer.
    pub cookie: Cookie,
    /// The bytes to move.
    pub len: u32,
    /// What the message waits for and since when, or `None` if it waits for LNet.
    pub wait: Option<(Wait, Millis)>,
}

/// Counts of the transfers that have yet to post something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Queued {
    /// Transfers that need a region for a sink.
    pub sinks: u32,
    /// Transfers that have WRITEs to post.
    pub sources: u32,
    /// Transfers that need only a slot or a buffer.
    pub answers: u32,
}

impl Queued {
    /// Whether no transfer is queued.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl<B> Transfer<B> {
    fn wait(&self) -> Option<(Wait, Millis)> {
        let wait = match self.stage {
            Stage::Free | Stage::Held(_) | Stage::Finished(_) => return None,
            _ if self.posted > 0 => Wait::Completion,
            Stage::Offered => Wait::Answer,
            Stage::Asked | Stage::Exposed => Wait::Data,
            _ => Wait::Resources,
        };
        Some((wait, self.since))
    }
}

impl<B: Default + 'static, S: DerefMut<Target = [Transfer<B>]>> Link<S> {
    /// The link's credits and transfer counts, by name.
    pub fn gauges(&self) -> impl Iterator<Item = (&'static str, u16)> + Clone {
        let half = self.table.len() / 2;
        self.credits.gauges().into_iter().chain([
            ("own_transfers", half.saturating_sub(self.own_room)),
            ("peer_transfers", half.saturating_sub(self.peer_room)),
            ("held_by_lnet", self.held),
            ("long_messages", self.extensions.long_messages.into()),
            (
                "remote_invalidation",
                self.extensions.remote_invalidation.into(),
            ),
        ])
    }

    /// Counts the transfers that have yet to post something.
    pub fn queued(&self) -> Queued {
        Queued {
            sinks: self.sinks.len.into(),
            sources: self.sources.len.into(),
            answers: u32::from(self.urgent.len).saturating_add(self.copies.len.into()),
        }
    }

    /// Whether credits allow an unsent message to go.
    pub fn has_credit_for(&self, waiting: &Waiting) -> bool {
        self.credits.can_send(waiting.is_request())
    }

    /// Describes an unsent message of `len` bytes.
    pub fn unsent(&self, waiting: &Waiting, len: u32) -> Pending {
        let wait = match self.has_credit_for(waiting) {
            true => Wait::Resources,
            false => Wait::Credit,
        };
        Pending {
            kind: waiting.route.name(),
            cookie: Cookie::default(),
            len,
            wait: Some((wait, waiting.since)),
        }
    }

    fn describe(&self, id: Id) -> Option<Pending> {
        let transfer = (self.table.get(id)).filter(|entry| !matches!(entry.stage, Stage::Free))?;
        Some(Pending {
            kind: match transfer.role {
                Role::Message => Route::Immediate.name(),
                Role::PutSource => Route::Put.name(),
                Role::GetSink => Route::Get.name(),
                Role::PutSink => "PUT_ACK",
                Role::GetSource => "GET_DONE",
            },
            cookie: self.table.cookie(id),
            len: transfer.len,
            wait: transfer.wait(),
        })
    }

    /// Describes the link's transfers.
    pub fn pending(&self) -> impl Iterator<Item = Pending> + '_ {
        self.table.ids().filter_map(|id| self.describe(id))
    }

    /// The cookie, length and outcome of the transfer that [`Link::next_finished`] returns next.
    pub fn first_finished(&self) -> Option<(Cookie, u32, Outcome)> {
        let id = self.finished.head()?;
        let transfer = self.table.get(id)?;
        let Stage::Finished(outcome) = transfer.stage else {
            return None;
        };
        Some((self.table.cookie(id), transfer.len, outcome))
    }

    /// What the longest-waiting message waits for, and since when. `waiting` is the driver's oldest
    /// unsent message.
    pub fn longest_wait(&self, waiting: Option<Waiting>) -> Option<(Wait, Millis)> {
        let noops = (self.noops > 0).then_some((Wait::Completion, self.noops_since));
        let unsent = waiting.and_then(|waiting| self.unsent(&waiting, 0).wait);
        (self.table.iter().filter_map(Transfer::wait))
            .chain(noops)
            .chain(unsent)
            .min_by_key(|&(_, since)| since)
    }
}
