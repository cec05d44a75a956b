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
    /// How it travels without extensions.
    pub route: Route,
    /// The length of its payload, or of a GET's sink, if the CPU may touch that.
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
/// Requests reach the device in the order of the calls, except that a receive must never reach it
/// later than a send that was asked for after it. A method that gives [`Poll::Pending`] has asked for
/// no request, and the driver calls [`Link::post`](super::Link::post) when it is worth asking again.
/// The link then asks for the same transfer. A request that cannot be posted ends the connection.
pub trait LinkOps {
    /// What a transfer holds: its message, and what maps and registers its pages.
    type Buffer;

    /// What [`LinkOps::admit`] gives of an LNet header. It comes back in the next [`LinkOps::send`].
    type Header: Header;

    /// The send slots that are free. Each has a buffer for any message without a payload.
    fn free_slots(&self) -> u32;

    /// Whether there are buffers for sending `count` messages of `size`.
    fn has_buffers(&self, count: usize, size: usize) -> bool;

    /// The oldest unsent message.
    fn waiting(&self) -> Option<Waiting>;

    /// Makes that message transfer `id`, even if the result is a failure. [`Route::Get`] takes one slot.
    fn admit(
        &mut self,
        id: Id,
        buffer: &mut Self::Buffer,
        route: Route,
    ) -> Poll<Result<FirstMsg<Self::Header>, Failure>>;

    /// Registers the sink of an accepted PUT or of a SHORT_GET, which takes one slot.
    fn expose(&mut self, id: Id, buffer: &mut Self::Buffer) -> Poll<Result<RemoteBuffer, Failure>>;

    /// Makes the first `len` bytes of a source ready to be written, which may take one slot.
    /// Its region, if it gets one, is the driver's to invalidate.
    fn prepare(&mut self, id: Id, buffer: &mut Self::Buffer, len: u32)
        -> Poll<Result<(), Failure>>;

    /// Writes the source's next bytes to the start of `target` in one slot, and says how many.
    fn write(&mut self, id: Id, buffer: &mut Self::Buffer, target: RemoteBuffer) -> u32;

    /// Sends a message in one slot. [`Link::completed`](super::Link::completed) is due for its id.
    /// Its arrival is to end the peer's key `invalidate`.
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

    /// Whether the message in `rx` has ended a key, which may be any of the protection domain's.
    fn has_invalidated(&self, rx: Rx) -> bool;

    /// Whether that is the key of this sink.
    fn was_invalidated(&mut self, id: Id, buffer: &mut Self::Buffer, rx: Rx) -> bool;

    /// Invalidates a sink's region in one slot. A completion is due as for a send.
    fn invalidate(&mut self, id: Id, buffer: &mut Self::Buffer);

    /// The message in a receive buffer that has not been posted again.
    fn received(&self, rx: Rx) -> &[u8];

    /// Notes a message that is about to be sent, with this end's name for its transfer or 0.
    fn departs(&mut self, _: Cookie, _: &Envelope, _: &Body<RemoteBuffer, Self::Header>) {}

    /// Notes that the message in a buffer has parsed, and carries so many bytes of a payload. The link
    /// has yet to act on it.
    fn arrived(&mut self, _: Rx, _carried: u32) {}

    /// Posts a receive buffer again.
    fn repost(&mut self, rx: Rx);
}
