// SPDX-License-Identifier: GPL-2.0

//! What a link needs from the queue pair and the messages beneath it.

use super::{
    super::{
        failure::Failure,
        plan::Route,
        wire::{Body, Cookie, Envelope, Header, LnetHeader, Part, RemoteBuffer},
        Millis,
    },
    Id, Rx,
};
use core::task::Poll;

/// The oldest message that waits to be sent.
#[derive(Clone, Copy, Debug)]
pub struct Waiting {
    /// How the message travels without extensions.
    pub route: Route,
    /// The length of the payload, or of a GET's sink, if the CPU may access that buffer.
    pub copyable: Option<u32>,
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
pub enum FirstMsg<H = LnetHeader> {
    /// The header, followed by the payload that it announces.
    Immediate(H),
    /// The header of a payload to offer.
    Put(H),
    /// The header of a GET, and its sink, whose registration is queued.
    Get(H, RemoteBuffer),
    /// The header of a GET, and the length of its sink, which is not registered.
    ShortGet(H, u32),
}

/// The driver's side of a link.
///
/// Work requests reach the device in the order of the calls, except that receives may be posted
/// earlier: a receive must never reach the device after a send that was asked for later. A work
/// request that cannot be posted ends the connection.
///
/// A method that returns [`Poll::Pending`] has queued no work request. The driver calls
/// [`Link::post`](super::Link::post) when another try may succeed, and the link then asks for the
/// same transfer again.
pub trait LinkOps {
    /// What a transfer holds: its message, and what maps and registers its pages.
    type Buffer;

    /// The form in which [`LinkOps::admit`] returns an LNet header. The link passes it back in the
    /// next [`LinkOps::send`].
    type Header: Header;

    /// The send slots that are free. Each has a buffer for any message without a payload.
    fn free_slots(&self) -> u32;

    /// Whether there are buffers for sending `count` messages of `size`.
    fn has_buffers(&self, count: usize, size: usize) -> bool;

    /// The oldest unsent message.
    fn waiting(&self) -> Option<Waiting>;

    /// Turns the oldest unsent message into transfer `id`, even if the result is a failure.
    /// [`Route::Get`] takes one send slot.
    fn admit(
        &mut self,
        id: Id,
        buffer: &mut Self::Buffer,
        route: Route,
    ) -> Poll<Result<FirstMsg<Self::Header>, Failure>>;

    /// Registers the sink of an accepted PUT or of a SHORT_GET, which takes one slot.
    fn expose(&mut self, id: Id, buffer: &mut Self::Buffer) -> Poll<Result<RemoteBuffer, Failure>>;

    /// Prepares the first `len` bytes of a source for writing, which may take one slot. If the
    /// source gets a region, the driver is responsible for invalidating it.
    fn prepare(&mut self, id: Id, buffer: &mut Self::Buffer, len: u32)
        -> Poll<Result<(), Failure>>;

    /// Writes the source's next bytes to the start of `target`, using one slot. Returns the number
    /// of bytes.
    fn write(&mut self, id: Id, buffer: &mut Self::Buffer, target: RemoteBuffer) -> u32;

    /// Sends a message, using one slot. The driver must later call
    /// [`Link::completed`](super::Link::completed) with the transfer's id. `invalidate` is a key of
    /// the peer's that the message invalidates on arrival.
    fn send(
        &mut self,
        transfer: Option<(Id, &mut Self::Buffer)>,
        envelope: &Envelope,
        body: &Body<RemoteBuffer, Self::Header>,
        invalidate: Option<u32>,
    );

    /// Copies the `part` of the message in `rx` to the sink of a SHORT_GET.
    fn fill(
        &mut self,
        id: Id,
        buffer: &mut Self::Buffer,
        rx: Rx,
        part: Part,
    ) -> Result<(), Failure>;

    /// Whether the message in `rx` has invalidated a key, which may be any key of the protection
    /// domain.
    fn has_invalidated(&self, rx: Rx) -> bool;

    /// Whether the key that the message in `rx` has invalidated is the key of this sink.
    fn was_invalidated(&mut self, id: Id, buffer: &mut Self::Buffer, rx: Rx) -> bool;

    /// Invalidates a sink's region, using one slot. The driver must report the completion as it
    /// does for a send.
    fn invalidate(&mut self, id: Id, buffer: &mut Self::Buffer);

    /// The message in a receive buffer that has not been posted again.
    fn received(&self, rx: Rx) -> &[u8];

    /// Notes a message that is about to be sent, with this end's cookie for its transfer, or 0 if
    /// it has none.
    fn departs(&mut self, _: Cookie, _: &Envelope, _: &Body<RemoteBuffer, Self::Header>) {}

    /// Notes that a received message has been parsed, and how many bytes of payload it carries. The
    /// link has not acted on the message yet.
    fn arrived(&mut self, _: Rx, _carried: u32) {}

    /// Posts a receive buffer again.
    fn repost(&mut self, rx: Rx);
}
