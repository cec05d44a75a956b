// SPDX-License-Identifier: GPL-2.0

//! Messages that wait to be mapped, or have been.
//!
//! The link asks for the first of its GETs, sinks or sources, and finds it pending. Whoever then drops
//! the connection's lock runs the job, and has the link ask again.

use super::payload::Payload;
use crate::{
    lnet::{Msg, Outgoing},
    proto::{link::Waiting, totals::Resource, wire::LnetHeader},
    support::{memory::gfp, prelude::*},
};
use core::task::Poll;

/// Each has one job at a time. They are run in this order.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Sink,
    Get,
    Source,
}

pub(super) enum Job {
    /// The sink of a message that LNet has accepted.
    Sink(Msg),
    /// A GET, which has no reply yet.
    Get(Outgoing),
    /// The first `len` bytes, for WRITEs of up to `sges` entries.
    Source { msg: Msg, len: u32, sges: u32 },
}

/// What a job has made.
pub(super) struct Mapped {
    pub(super) payload: Payload,
    /// The length of its message.
    pub(super) len: u32,
    /// Whether it is to be registered.
    pub(super) result: Result<bool>,
}

#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "the data path does not allocate")]
pub(super) enum Slot {
    #[default]
    Empty,
    /// The pools had too little for it in that round, if it has been tried.
    Queued(Job, Option<u32>),
    Running,
    Done(Mapped),
}

/// The jobs of one connection.
#[derive(Default)]
pub(super) struct Jobs {
    slots: [Slot; 3],
    /// The pools had too little when each was last run.
    starved: [bool; 3],
    /// The GET that has left the backlog for its job.
    pub(super) next_get: Option<(Waiting, LnetHeader)>,
    /// Counts the runs of the connection's tasks, one of which follows when the pools have more.
    pub(super) round: u32,
}

impl Jobs {
    #[inline(never)]
    pub(super) fn new() -> Result<KBox<Self>> {
        Ok(KBox::new(Self::default(), gfp()?)?)
    }

    pub(super) fn slot(&mut self, kind: Kind) -> &mut Slot {
        let [sink, get, source] = &mut self.slots;
        match kind {
            Kind::Sink => sink,
            Kind::Get => get,
            Kind::Source => source,
        }
    }

    /// Puts back what running a job has left.
    pub(super) fn store(&mut self, kind: Kind, slot: Slot) {
        if let Some(starved) = self.starved.get_mut(kind as usize) {
            *starved = matches!(slot, Slot::Queued(..));
        }
        *self.slot(kind) = slot;
    }

    /// What holds up the first message of a `kind`, unless it is being mapped.
    pub(super) fn obstacle(&self, kind: Kind) -> Option<Resource> {
        match self.slots.iter().zip(self.starved).nth(kind as usize)? {
            (_, true) => Some(Resource::Region),
            (Slot::Empty | Slot::Done(_), _) => Some(Resource::Slot),
            (Slot::Queued(..) | Slot::Running, _) => None,
        }
    }

    /// Takes what the job of a `kind` has made. If there is none, it queues a `new` one.
    pub(super) fn poll(&mut self, kind: Kind, new: impl FnOnce() -> Result<Job>) -> Poll<Mapped> {
        let slot = self.slot(kind);
        *slot = match core::mem::take(slot) {
            Slot::Done(mapped) => return Poll::Ready(mapped),
            Slot::Empty => match new() {
                Ok(job) => Slot::Queued(job, None),
                Err(error) => {
                    return Poll::Ready(Mapped {
                        payload: Payload::None,
                        len: 0,
                        result: Err(error),
                    })
                }
            },
            pending => pending,
        };
        Poll::Pending
    }

    /// Lets the jobs that found too little try again.
    pub(super) fn retry(&mut self) {
        self.round = self.round.wrapping_add(1);
    }

    pub(super) fn due(&self) -> Option<Kind> {
        let due =
            |slot: &Slot| matches!(slot, Slot::Queued(_, tried) if *tried != Some(self.round));
        let mut kinds = [Kind::Sink, Kind::Get, Kind::Source]
            .into_iter()
            .zip(&self.slots);
        kinds.find(|(_, slot)| due(slot)).map(|(kind, _)| kind)
    }

    /// Whether a job can be run.
    pub(super) fn is_due(&self) -> bool {
        self.due().is_some()
    }
}
