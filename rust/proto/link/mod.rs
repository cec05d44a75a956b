// SPDX-License-Identifier: GPL-2.0

//! The transfers of one open connection.
//!
//! A [`Link`] is told what arrived and what completed, and decides what to post next and when each
//! transfer has ended. Each transfer holds a buffer of the driver's, which the link only passes to
//! its [`LinkOps`].

/// Evaluates a condition that should always hold, and records a broken invariant in the link if it
/// does not.
macro_rules! holds {
    ($link:expr, $condition:expr) => {{
        let holds = $condition;
        if !holds {
            $link.table.broken = Some((module_path!(), line!()));
        }
        holds
    }};
}

mod delivery;
mod ops;
mod post;
mod receive;
mod status;
mod table;
mod violation;

pub use delivery::{Delivery, Offer};
pub use ops::{FirstMsg, LinkOps, Waiting};
pub use status::{Pending, Wait};
pub use table::{Id, Transfer};
pub use violation::Violation;

use super::{
    credits::Credits,
    failure::{errno, Blame, Failure, Progress},
    handshake::Agreement,
    moderation::Moderation,
    plan::Cursor,
    sizing,
    wire::{Endpoint, Extensions},
    Millis,
};
use core::ops::DerefMut;
use table::{Queue, Role, Stage, Table, Urgency};

/// The number of a receive buffer.
pub type Rx = u16;

/// The bytes that a transfer moved by RDMA, or why it failed.
pub type Outcome = Result<u32, Failure>;

/// The number of table entries that a link of `depth` needs.
///
/// Half are for this end's messages and half for the peer's requests. In each half, `depth`
/// transfers can hold credits while as many again wait for their last completion.
pub fn table_size(depth: u16) -> u16 {
    depth.saturating_mul(4)
}

/// How a transfer ends if nothing more completes or arrives.
fn aborted_outcome<B>(transfer: &Transfer<B>, blame: Blame) -> Outcome {
    let aborted = |progress| Err(Failure::aborted(progress, blame));
    match transfer.stage {
        Stage::Finished(outcome) | Stage::Invalidate(outcome) | Stage::Refuse(outcome @ Err(_)) => {
            outcome
        }
        // What the peer reported stands, whether or not this end's send completed.
        Stage::Concluded(outcome) if transfer.is_sink() || outcome.is_err() => outcome,
        Stage::Concluded(Ok(0)) if transfer.role == Role::PutSource => Ok(0),
        _ if transfer.posted > 0 => aborted(Progress::Posted),
        Stage::Offered => aborted(Progress::Offered),
        Stage::Asked | Stage::Exposed => aborted(Progress::Exposed),
        Stage::Concluded(outcome) => outcome,
        Stage::Free
        | Stage::Held(_)
        | Stage::Copy
        | Stage::AskForSink
        | Stage::Expose
        | Stage::Write(..)
        | Stage::Refuse(_) => aborted(Progress::Queued),
    }
}

/// The protocol state of an open connection. `S` stores its [`Transfer`]s.
pub struct Link<S> {
    local: Endpoint,
    peer: Endpoint,
    extensions: Extensions,
    /// Whether GETs may be sent as SHORT_GETs. Cleared once the peer answers one with a SINK_REQ,
    /// because that exchange costs more than a SHORT_GET saves.
    short_gets: bool,
    credits: Credits,
    moderation: Moderation,
    /// How many transfers have [`Urgency::Deferred`], and how many have [`Urgency::Prompt`].
    deferred: u16,
    prompt: u16,
    /// A message whose last part has not arrived, and the length of its payload.
    partial: Option<(u32, Delivery)>,
    reserved_slots: u32,
    table: Table<S>,
    /// Entries left for this end's messages.
    own_room: u16,
    /// Entries left for the peer's requests.
    peer_room: u16,
    /// How many receive buffers hold messages that LNet was given and has not answered.
    held: u16,
    /// Answers without data, and invalidations. These need only a send slot.
    urgent: Queue,
    /// Sinks that wait for a region.
    sinks: Queue,
    /// Sources that wait for a send buffer.
    copies: Queue,
    /// Sources that have WRITEs to post. Only the first is being written, and `cursor` is its
    /// progress.
    sources: Queue,
    cursor: Option<Cursor>,
    finished: Queue,
    /// How many NOOPs have not completed, and when the wait for the next of them began.
    noops: u8,
    noops_since: Millis,
    keepalive_due: bool,
    /// A keepalive NOOP is under way, to find out whether the peer is alive.
    probing: bool,
    last_send: Millis,
    /// The link posts nothing until it has received a message.
    muted: bool,
    /// The link posts nothing more.
    halted: bool,
    closed: bool,
}

impl<B: Default + 'static, S: DerefMut<Target = [Transfer<B>]>> Link<S> {
    /// A link between two endpoints, with `storage` of [`table_size`] entries.
    ///
    /// `mark` comes from [`return_mark`](super::credits::return_mark).
    pub fn new(local: Endpoint, agreement: Agreement, mark: u16, storage: S, now: Millis) -> Self {
        let Agreement {
            peer,
            depth,
            extensions,
        } = agreement;
        let table = Table::new(storage);
        let half = table.len().min(table_size(depth)) / 2;
        Self {
            local,
            peer,
            extensions,
            short_gets: extensions.long_messages,
            credits: Credits::new(depth, mark),
            moderation: Moderation::new(depth),
            deferred: 0,
            prompt: 0,
            partial: None,
            reserved_slots: sizing::reserved_slots(depth),
            table,
            own_room: half,
            peer_room: half,
            held: 0,
            urgent: Queue::default(),
            sinks: Queue::default(),
            copies: Queue::default(),
            sources: Queue::default(),
            cursor: None,
            finished: Queue::default(),
            noops: 0,
            noops_since: now,
            keepalive_due: false,
            probing: false,
            last_send: now,
            muted: false,
            halted: false,
            closed: false,
        }
    }

    /// Notes the successful completion of a [`LinkOps::send`] or a [`LinkOps::invalidate`].
    pub fn completed(&mut self, id: Option<Id>, now: Millis) {
        self.moderation.expire(now, self.holds_completion());
        let Some(id) = id else {
            holds!(self, self.noops > 0);
            self.noops = self.noops.saturating_sub(1);
            self.noops_since = now;
            self.probing &= self.noops > 0;
            return;
        };
        if let Some(transfer) = self.table.get_mut(id) {
            let posted = transfer.posted;
            transfer.posted = posted.saturating_sub(1);
            if holds!(self, posted > 0) {
                self.settle(id);
            }
        }
    }

    /// Records a transfer's outcome. The transfer finishes once its work requests have completed.
    fn conclude(&mut self, id: Id, outcome: Outcome, urgency: Urgency) {
        if let Some(transfer) = self.table.get_mut(id) {
            (transfer.stage, transfer.urgency) = (Stage::Concluded(outcome), urgency);
            self.count(urgency, 1);
            self.settle(id);
        }
    }

    fn count(&mut self, urgency: Urgency, change: i16) {
        let count = match urgency {
            Urgency::None => return,
            Urgency::Deferred => &mut self.deferred,
            Urgency::Prompt => &mut self.prompt,
        };
        *count = count.saturating_add_signed(change);
    }

    fn settle(&mut self, id: Id) {
        let Some(transfer) = self.table.get_mut(id) else {
            return;
        };
        let (Stage::Concluded(outcome), 0) = (transfer.stage, transfer.posted) else {
            return;
        };
        let urgency = core::mem::take(&mut transfer.urgency);
        if transfer.registered {
            transfer.stage = Stage::Invalidate(outcome);
            self.table.push(&mut self.urgent, id);
        } else {
            transfer.stage = Stage::Finished(outcome);
            self.table.push(&mut self.finished, id);
        }
        self.count(urgency, -1);
    }

    /// Whether the next send completion should raise an event. If not, the driver must poll for it
    /// with each receive, and at the [deadline](Link::deadline). `waiting` says that there is an
    /// unsent message.
    pub fn awaits_completion(&self, waiting: bool) -> bool {
        let deferred = self.deferred > 0 && !self.moderation.expects_receives(self.deferred);
        ((self.prompt > 0 || deferred) && !self.expects_answer())
            || waiting
            || !self.queued().is_empty()
            || self.noops >= post::MAX_NOOPS
            || self.probing
            || self.keepalive_due
    }

    /// Whether the peer's driver is about to answer a request. Another transfer then keeps the wire busy,
    /// and any completion can wait for that answer.
    fn expects_answer(&self) -> bool {
        self.moderation.is_steady() && self.credits.awaits_answer()
    }

    /// Whether handling a transfer's last completion may have been put off until the next receive.
    fn holds_completion(&self) -> bool {
        self.deferred > 0 || (self.prompt > 0 && self.expects_answer())
    }

    /// When to [post](Link::post) again, if the link has put off a completion or a NOOP for traffic
    /// that may not come. Call this after each [`Link::post_noop`].
    pub fn deadline(&self) -> Option<Millis> {
        let waits =
            || self.holds_completion() || self.credits.wants_noop(self.peer_room, self.held);
        (self.moderation.deadline()).filter(|_| !self.halted && waits())
    }

    /// Whether [`Link::next_finished`] has anything.
    pub fn has_finished(&self) -> bool {
        self.finished.len > 0
    }

    /// Takes a finished transfer, and moves its buffer into `to`. Each transfer is returned exactly
    /// once.
    pub fn next_finished(&mut self, to: &mut B) -> Option<(Id, Outcome)> {
        let id = self.table.pop(&mut self.finished)?;
        let transfer = self.table.get_mut(id)?;
        *to = B::default();
        core::mem::swap(to, &mut transfer.buffer);
        let room = match transfer.role {
            Role::Message | Role::PutSource | Role::GetSink => &mut self.own_room,
            Role::PutSink | Role::GetSource => &mut self.peer_room,
        };
        *room = room.saturating_add(1);
        let outcome = match transfer.stage {
            Stage::Finished(outcome) => Some(outcome),
            _ => None,
        };
        self.table.release(id);
        holds!(self, outcome.is_some());
        let outcome = outcome.unwrap_or(Err(Failure::local(errno::EIO)));
        Some((id, outcome))
    }

    /// The module and line where the link met an impossible state, if it did. The connection must
    /// then close.
    pub fn take_broken(&mut self) -> Option<(&'static str, u32)> {
        self.table.broken.take()
    }

    /// Posts nothing until the peer has sent something, or until [`Link::send_first`].
    pub fn mute(&mut self) {
        self.muted = true;
    }

    /// Asks for a NOOP, and unmutes the link.
    pub fn send_first(&mut self) {
        (self.muted, self.keepalive_due) = (false, true);
    }

    /// Stops posting. What has arrived is still received.
    pub fn halt(&mut self) {
        self.halted = true;
    }

    /// Stops receiving and posting. Completions still count.
    pub fn close(&mut self) {
        (self.halted, self.closed) = (true, true);
    }

    /// Ends every transfer, once the device has stopped.
    ///
    /// Requests that LNet still holds are not ended here. [`Link::accept`] refuses them later.
    pub fn abort(&mut self, blame: Blame) {
        self.close();
        // End the transfers that LNet can send another way before the sinks, because invalidating a
        // sink's key may be slow.
        self.abort_some(blame, false);
        self.abort_some(blame, true);
    }

    fn abort_some(&mut self, blame: Blame, sinks: bool) {
        for id in self.table.ids() {
            let Some(transfer) = self.table.get_mut(id) else {
                continue;
            };
            let idle = matches!(
                transfer.stage,
                Stage::Free | Stage::Held(_) | Stage::Finished(_)
            );
            if idle || transfer.is_sink() != sinks {
                continue;
            }
            let outcome = aborted_outcome(transfer, blame);
            transfer.stage = Stage::Finished(outcome);
            self.table.push(&mut self.finished, id);
        }
    }

    /// Asks for a NOOP if nothing was sent for `interval`. Returns the time to call again.
    pub fn keep_alive(&mut self, interval: Millis, now: Millis) -> Millis {
        let due = self.last_send.saturating_add(interval);
        if now < due {
            return due;
        }
        self.keepalive_due = true;
        now.saturating_add(interval)
    }
}
