// SPDX-License-Identifier: GPL-2.0

//! A link's fixed table of transfers, and the queues threaded through it.

use super::{
    super::{
        wire::{Cookie, Descriptor},
        Millis,
    },
    Outcome, Rx,
};
use core::ops::DerefMut;

/// A transfer's place in its link's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id(pub u16);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Role {
    /// This end sends an IMMEDIATE.
    #[default]
    Message,
    /// This end sends a PUT_REQ.
    PutSource,
    /// This end sends a GET_REQ or a SHORT_GET.
    GetSink,
    /// The peer sent a PUT_REQ.
    PutSink,
    /// The peer sent a GET_REQ or a SHORT_GET.
    GetSource,
}

/// What the peer has asked for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Request {
    Put,
    Get(Descriptor),
    /// A SHORT_GET, with the length of its sink.
    ShortGet(u32),
}

/// How soon a transfer's send completions must be handled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Urgency {
    /// Nobody waits for them yet, because the peer's answer comes first.
    #[default]
    None,
    /// LNet waits for them, but they can be handled with a message that is expected from the peer
    /// soon.
    Deferred,
    /// LNet waits for them now.
    Prompt,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Stage {
    #[default]
    Free,
    /// LNet has the peer's request.
    Held(Request),
    /// Queued to answer without moving any data.
    Refuse(Outcome),
    /// Queued to send a GET_DATA.
    Copy,
    /// Queued to send a SINK_REQ.
    AskForSink,
    /// Queued to register a sink and send its PUT_ACK.
    Expose,
    /// Queued to write to the sink described in a receive buffer, and to send a DONE.
    Write(Rx, Descriptor),
    /// Waits for a PUT_ACK or a PUT_NAK.
    Offered,
    /// Waits for the answer to a SHORT_GET.
    Asked,
    /// Waits for a PUT_DONE or a GET_DONE.
    Exposed,
    /// Waits for its work requests to complete.
    Concluded(Outcome),
    /// Queued to invalidate its region.
    Invalidate(Outcome),
    /// Queued to be taken by the driver.
    Finished(Outcome),
}

/// One entry of a link's table. `B` holds its message and its pages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Transfer<B> {
    pub(super) buffer: B,
    pub(super) role: Role,
    pub(super) stage: Stage,
    /// When the present wait began. The timeout is measured from this time.
    pub(super) since: Millis,
    /// The peer's cookie for the transfer.
    pub(super) cookie: Cookie,
    /// The bytes sent, offered, exposed or to be written.
    pub(super) len: u32,
    /// Sends and invalidations that have not completed.
    pub(super) posted: u8,
    pub(super) urgency: Urgency,
    /// The transfer has a registered sink, whose invalidation is still to be posted.
    pub(super) registered: bool,
    /// Counts the entry's uses, so that a cookie identifies just one use.
    generation: u32,
    /// The next entry in the same queue. It has no meaning in the last entry.
    next: u16,
}

impl<B> Transfer<B> {
    pub(super) fn is_sink(&self) -> bool {
        matches!(self.role, Role::GetSink | Role::PutSink)
    }
}

/// A first-in, first-out list of entries. An entry is in at most one queue.
#[derive(Clone, Copy, Default)]
pub(super) struct Queue {
    /// `head` and `tail` have no meaning while the queue is empty.
    head: u16,
    tail: u16,
    pub(super) len: u16,
}

impl Queue {
    pub(super) fn head(&self) -> Option<Id> {
        (self.len > 0).then_some(Id(self.head))
    }

    fn push<B>(&mut self, entries: &mut [Transfer<B>], Id(id): Id) {
        match entries
            .get_mut(usize::from(self.tail))
            .filter(|_| self.len > 0)
        {
            Some(tail) => tail.next = id,
            None => self.head = id,
        }
        (self.tail, self.len) = (id, self.len.wrapping_add(1));
    }

    fn pop<B>(&mut self, entries: &[Transfer<B>]) -> Option<Id> {
        let id = self.head()?;
        (self.head, self.len) = (
            entries.get(usize::from(id.0))?.next,
            self.len.wrapping_sub(1),
        );
        Some(id)
    }
}

pub(super) struct Table<S> {
    entries: S,
    free: Queue,
    /// The module and line where the link met an impossible state.
    pub(super) broken: Option<(&'static str, u32)>,
}

impl<B: Default + 'static, S: DerefMut<Target = [Transfer<B>]>> Table<S> {
    pub(super) fn new(entries: S) -> Self {
        let mut table = Self {
            entries,
            free: Queue::default(),
            broken: None,
        };
        for id in table.ids() {
            table.release(id);
        }
        table
    }

    pub(super) fn len(&self) -> u16 {
        u16::try_from(self.entries.len()).unwrap_or(u16::MAX)
    }

    pub(super) fn ids(&self) -> core::iter::Map<core::ops::Range<u16>, fn(u16) -> Id> {
        (0..self.len()).map(Id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Transfer<B>> {
        self.entries.iter()
    }

    pub(super) fn get(&self, id: Id) -> Option<&Transfer<B>> {
        self.entries.get(usize::from(id.0))
    }

    pub(super) fn get_mut(&mut self, id: Id) -> Option<&mut Transfer<B>> {
        let entry = self.entries.get_mut(usize::from(id.0));
        if entry.is_none() {
            self.broken = Some((module_path!(), line!()));
        }
        entry
    }

    pub(super) fn push(&mut self, queue: &mut Queue, id: Id) {
        queue.push(&mut self.entries, id);
    }

    pub(super) fn pop(&mut self, queue: &mut Queue) -> Option<Id> {
        queue.pop(&self.entries)
    }

    /// The entry that [`Table::claim`] takes next.
    pub(super) fn next_free(&self) -> Option<Id> {
        self.free.head()
    }

    pub(super) fn claim(&mut self, role: Role, since: Millis) -> Option<(Id, &mut Transfer<B>)> {
        let id = self.free.pop(&self.entries)?;
        let entry = self.get_mut(id)?;
        entry.role = role;
        entry.since = since;
        Some((id, entry))
    }

    /// Frees an entry that is in no queue, and whose buffer has been taken.
    pub(super) fn release(&mut self, id: Id) {
        if let Some(entry) = self.get_mut(id) {
            (entry.stage, entry.urgency, entry.registered) = (Stage::Free, Urgency::None, false);
            (entry.cookie, entry.len, entry.posted) = (Cookie::default(), 0, 0);
            entry.generation = entry.generation.wrapping_add(1);
            self.free.push(&mut self.entries, id);
        }
    }

    /// This end's cookie for the present use of an entry.
    pub(super) fn cookie(&self, id: Id) -> Cookie {
        let generation = self.get(id).map_or(0, |entry| entry.generation);
        Cookie(((u64::from(generation) << 16) | u64::from(id.0)).to_le_bytes())
    }

    /// Changes an entry's cookie, so that it cannot be guessed without knowing `secret`.
    pub(super) fn conceal(&mut self, id: Id, secret: u32) {
        if let Some(entry) = self.get_mut(id) {
            entry.generation = entry.generation.wrapping_add(secret);
        }
    }

    /// Finds the entry that `cookie` names, if `waits` accepts the entry's role and stage.
    pub(super) fn find(
        &mut self,
        cookie: Cookie,
        waits: impl FnOnce(Role, Stage) -> bool,
    ) -> Option<(Id, &mut Transfer<B>)> {
        let id = Id(u64::from_le_bytes(cookie.0) as u16);
        let current = self.cookie(id) == cookie;
        let entry = self.entries.get_mut(usize::from(id.0))?;
        (current && waits(entry.role, entry.stage)).then_some((id, entry))
    }
}
