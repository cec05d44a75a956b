// SPDX-License-Identifier: GPL-2.0

//! The connection requests that this node has under way. All NIs share the connection manager's queue.

use super::waiters::{Waiter, Waiters};
use crate::{
    proto::{
        handshake::{self, PACING_TIME},
        Millis,
    },
    support::{
        clock,
        irq_lock::IrqLock,
        memory::gfp,
        prelude::*,
        timer::{Expire, Timer},
    },
};
use kernel::sync::Arc;

#[derive(Default)]
struct State {
    unanswered: u32,
    last_answer: Millis,
    waiters: Waiters,
}

impl State {
    fn room(&self) -> u32 {
        handshake::room(
            self.unanswered,
            clock::now().saturating_sub(self.last_answer),
        )
    }
}

impl Expire for IrqLock<State> {
    fn expire(&self) -> Option<Millis> {
        self.with(|state| {
            // Each request that ends wakes one waiter. The timer covers the cases where no request
            // ends, or where the woken connection has already closed.
            (0..state.room()).all(|_| state.waiters.wake_one());
            (!state.waiters.is_empty()).then_some(PACING_TIME)
        })
    }
}

#[derive(Clone)]
pub(crate) struct Pacer(Arc<Timer<IrqLock<State>>>);

impl Pacer {
    pub(crate) fn new() -> Result<Self> {
        let timer = Timer::new(IrqLock::new(State::default()))?;
        Ok(Self(Arc::new(timer, gfp()?)?))
    }

    /// Admits and counts a request. If there is no room, returns `None` and has `waiter` woken
    /// later. A request without a `waiter` is always admitted.
    pub(crate) fn admit(&self, waiter: Option<&Arc<Waiter>>) -> Option<Unanswered> {
        self.0.with(|state| {
            if let Some(waiter) = waiter.filter(|_| state.room() == 0) {
                state.waiters.join(waiter);
                self.0.start(PACING_TIME);
                return None;
            }
            state.unanswered = state.unanswered.saturating_add(1);
            Some(Unanswered(self.clone()))
        })
    }
}

/// Counts one unanswered request. Dropping it wakes the next waiter, if there is room.
pub(crate) struct Unanswered(Pacer);

impl Unanswered {
    pub(crate) fn answered(self) {
        self.0 .0.with(|state| state.last_answer = clock::now());
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        self.0 .0.with(|state| {
            state.unanswered = state.unanswered.saturating_sub(1);
            if state.room() > 0 {
                state.waiters.wake_one();
            }
        });
    }
}
