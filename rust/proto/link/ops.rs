// SPDX-License-Identifier: GPL-2.0

//! What a link needs from the queue pair and the messages beneath it.

use super::{
    super::{
        failure::Failure,
        plan::Route,
        wire::{Body, Envelope, LnetHeader, Message, RemoteBuffer},
        Millis,
    },
    Id, Rx,
};
use core::task::Poll;

/// The oldest message that waits to be sent.
#[derive(Clone, Copy, Debug)]
pub struct Waiting {
    /// How it will travel.
    pub route: Route,
    /// When it was queued.
    pub since: Millis,
}

impl Waiting {
    pub(super) fn is_request(&self) -> bool {
        self.route != Route::Immediate
    }
}

/// What the first message of an exchange says.
#[derive(Clone, Copy, Debug)]
pub enum FirstMsg {
    /// The header, followed by the payload that it announces.
    Immediate(LnetHeader),
    /// The header of a payload to offer.
    Put(LnetHeader),
    /// The header of a GET, and its sink, whose registration is queued.
    Get(LnetHeader, RemoteBuffer),
}

/// How a source was made ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// WRITEs gather it with the local DMA key.
    Gathered,
    /// Its registration is queued.
    Registered,
}

/// The driver's side of a link.
///
/// Requests reach the device in the order of the calls, except that a receive must never reach it
/// later than a send that was asked for after it. A method that gives [`Poll::Pending`] has changed
/// nothing, and the driver calls [`Link::post`](super::Link::post) when it is worth asking again. A
/// request that cannot be posted ends the connection.
pub trait LinkOps {
    /// What a transfer holds: its message, and what maps and registers its pages.
    type Buffer;

    /// The send slots that are free. Each has a buffer for any message but an IMMEDIATE.
    fn free_slots(&self) -> u32;

    /// The oldest unsent message.
    fn waiting(&self) -> Option<Waiting>;

    /// Makes that message transfer `id`, even if the result is a failure. A GET takes one slot.
    fn admit(&mut self, id: Id, buffer: &mut Self::Buffer) -> Poll<Result<FirstMsg, Failure>>;

    /// Registers the sink of an accepted PUT, which takes one slot.
    fn expose(&mut self, id: Id, buffer: &mut Self::Buffer) -> Poll<Result<RemoteBuffer, Failure>>;

    /// Makes the first `len` bytes of a source ready to be written, which may take one slot.
    fn prepare(
        &mut self,
        id: Id,
        buffer: &mut Self::Buffer,
        len: u32,
    ) -> Poll<Result<Source, Failure>>;

    /// Whether a source's region must be invalidated before its transfer ends, as a sink's always
    /// is. If not, the driver does that later.
    fn must_invalidate_sources(&self) -> bool {
        true
    }

    /// Writes the source's next bytes to the start of `target` in one slot, and says how many.
    fn write(&mut self, id: Id, buffer: &mut Self::Buffer, target: RemoteBuffer) -> u32;

    /// Sends a message in one slot. [`Link::completed`](super::Link::completed) is due for its id.
    fn send(
        &mut self,
        transfer: Option<(Id, &Self::Buffer)>,
        envelope: &Envelope,
        body: &Body<RemoteBuffer>,
    );

    /// Invalidates a transfer's region in one slot. A completion is due as for a send.
    fn invalidate(&mut self, id: Id, buffer: &mut Self::Buffer);

    /// The message in a receive buffer that has not been posted again.
    fn received(&self, rx: Rx) -> &[u8];

    /// Notes a message that has parsed, before the link acts on it.
    fn arrived(&mut self, _: &Message) {}

    /// Posts a receive buffer again.
    fn repost(&mut self, rx: Rx);
}
