// SPDX-License-Identifier: GPL-2.0

//! A connection.
//!
//! Each has a task of its own, which takes it through its phases, polls its completions and makes its
//! upcalls; a slow one holds up no other connection. Pollers help with the last two on other CPUs.
//! LNet's threads post directly, under the connection's lock.

mod close;
mod completions;
mod counting;
mod events;
mod fmr;
mod io;
mod jobs;
mod mapper;
mod ops;
mod pacing;
mod payload;
mod poller;
mod queues;
mod quota;
mod setup;
mod state;
mod status;
mod teardown;
mod tracing;
mod worker;

pub(crate) use quota::Quota;
pub(crate) use setup::Role;
pub(crate) use state::{Conn, Detached, Ni, Owner, RxToken};
pub(crate) use worker::{Context, NewConn};
