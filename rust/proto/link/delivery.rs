// SPDX-License-Identifier: GPL-2.0

//! Received messages that are passed to LNet, and what a link does with LNet's answers.

use super::{
    super::{
        failure::{errno, Failure},
        wire::{Part, HEADER, MAX_PARTS},
        Millis,
    },
    table::{Request, Role, Stage},
    Id, Link, LinkOps, Outcome, Rx, Transfer,
};
use core::ops::DerefMut;

/// A message for LNet. It must come back to the link, through [`Link::consume`] or
/// [`Link::accept`], or the peer's credits are lost.
#[derive(Debug)]
pub struct Delivery {
    buffers: [Rx; MAX_PARTS],
    count: u8,
    transfer: Option<Id>,
}

impl Delivery {
    pub(super) fn new(rx: Rx, transfer: Option<Id>) -> Self {
        Self {
            buffers: [rx; MAX_PARTS],
            count: 1,
            transfer,
        }
    }

    pub(super) fn add(&mut self, rx: Rx) -> Option<()> {
        *self.buffers.get_mut(usize::from(self.count))? = rx;
        self.count = self.count.saturating_add(1);
        Some(())
    }

    /// The buffers that hold the message.
    pub fn buffers(&self) -> &[Rx] {
        self.buffers.get(..self.count.into()).unwrap_or_default()
    }

    /// Locates the first `len` bytes of a payload that came with its header. The parts add up to
    /// less than `len` if the payload is shorter.
    pub fn parts(&self, len: u32) -> impl Iterator<Item = (Rx, Part)> + '_ {
        self.buffers().iter().copied().zip(Part::all(len))
    }

    /// The message's LNet header, which is valid until the buffers have been posted again.
    pub fn header<'a>(&self, ops: &'a impl LinkOps) -> Option<&'a [u8; 72]> {
        let [first, ..] = self.buffers;
        ops.received(first).get(HEADER)?.first_chunk()
    }

    /// The transfer that a request started; [`None`] if the payload came with the header.
    pub fn transfer(&self) -> Option<Id> {
        self.transfer
    }
}

/// LNet's buffer for a request: the sink for a PUT, or the source for a GET.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    /// The bytes to move.
    pub len: u32,
    /// Whether the CPU may access the buffer.
    pub copyable: bool,
}

impl<B: Default + 'static, S: DerefMut<Target = [Transfer<B>]>> Link<S> {
    /// Reposts the buffers of a delivery that LNet is done with. If the delivery is a request, the
    /// link declines it.
    pub fn consume(&mut self, ops: &mut impl LinkOps<Buffer = B>, delivery: Delivery, now: Millis) {
        holds!(self, self.held >= delivery.count.into());
        self.held = self.held.saturating_sub(delivery.count.into());
        if self.closed {
            return;
        }
        for &rx in delivery.buffers() {
            ops.repost(rx);
            self.credits.owe();
        }
        let Some(id) = delivery.transfer else {
            return;
        };
        if let Some(transfer) = self.table.get_mut(id) {
            transfer.since = now;
            let outcome = match transfer.role {
                Role::GetSource => Err(Failure::local(errno::ENODATA)),
                _ => Ok(0),
            };
            self.refuse(id, outcome);
        }
    }

    /// Queues an answer that moves no data.
    pub(super) fn refuse(&mut self, id: Id, outcome: Outcome) {
        if let Some(transfer) = self.table.get_mut(id) {
            transfer.stage = Stage::Refuse(outcome);
            self.table.push(&mut self.urgent, id);
        }
    }

    /// Starts moving the data of a request. The transfer takes `buffer`, unless the link has closed.
    pub fn accept(
        &mut self,
        ops: &mut impl LinkOps<Buffer = B>,
        delivery: Delivery,
        buffer: &mut B,
        Offer { len, copyable }: Offer,
        now: Millis,
    ) -> Option<Id> {
        let id = delivery.transfer.filter(|_| !self.closed)?;
        let transfer = self.table.get_mut(id)?;
        let (Stage::Held(request), &[rx]) = (transfer.stage, delivery.buffers()) else {
            holds!(self, false);
            return None;
        };
        self.held = self.held.saturating_sub(1);
        transfer.since = now;
        transfer.len = len;
        core::mem::swap(&mut transfer.buffer, buffer);

        let too_long = Stage::Refuse(Err(Failure::remote(errno::EMSGSIZE)));
        let (stage, queue) = match request {
            _ if len == 0 => (Stage::Refuse(Ok(0)), &mut self.urgent),
            Request::Put => (Stage::Expose, &mut self.sinks),
            Request::Get(sink) if len > sink.total() => (too_long, &mut self.urgent),
            Request::Get(sink) => (Stage::Write(rx, sink), &mut self.sources),
            Request::ShortGet(room) if len > room => (too_long, &mut self.urgent),
            Request::ShortGet(_) if copyable => (Stage::Copy, &mut self.copies),
            Request::ShortGet(_) => (Stage::AskForSink, &mut self.urgent),
        };
        transfer.stage = stage;
        self.table.push(queue, id);
        match stage {
            // The buffer stays until the WRITEs that it describes are posted.
            Stage::Write(..) => {}
            // This receive is reserved for the peer's next message of the transfer, so its credit
            // is not owed yet.
            Stage::Expose | Stage::AskForSink => ops.repost(rx),
            _ => {
                ops.repost(rx);
                self.credits.owe();
            }
        }
        Some(id)
    }
}
