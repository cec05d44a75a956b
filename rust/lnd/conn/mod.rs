// SPDX-License-Identifier: GPL-2.0

//! A connection.
//!
//! A connection's own task takes it through its phases and watches its timers. While the connection
//! is open, the runners of its partition take [turns](crate::proto::turns) at handling its
//! completions and making its upcalls. LNet's threads post their sends directly. All these threads
//! share the [`channel`], under the connection's lock.

mod channel;
mod close;
mod events;
mod fmr;
mod identity;
mod mapper;
mod payload;
mod prober;
mod queues;
mod quota;
mod setup;
mod shared;
mod teardown;
mod worker;

pub(crate) use prober::Prober;
pub(crate) use quota::Quota;
pub(crate) use setup::Role;
pub(crate) use shared::{Conn, Detached, Ni, Owner, RxToken};
pub(crate) use worker::{Context, NewConn};
