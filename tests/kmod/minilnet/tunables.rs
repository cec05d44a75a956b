// SPDX-License-Identifier: GPL-2.0

//! An NI's tunables by name.

use core::fmt;

use crate::{args::Args, bindings::lnh_tunables, compat::prelude::*, failure::Failure};

/// The most connections to a peer that LNet lets an administrator ask for.
pub(crate) const MAX_CONNS_PER_PEER: u32 = 127;

macro_rules! tunables {
    ($($name:ident: $range:expr, unset $unset:expr;)+) => {
        /// Tunables with nothing filled in.
        pub(crate) const UNSET: lnh_tunables = lnh_tunables { $($name: $unset,)+ timeout: 0 };

        /// Applies the values that an administrator gave.
        pub(crate) fn apply(tunables: &mut lnh_tunables, args: &mut Args<'_>) -> Result<(), Failure> {
            $(if let Some(value) = args.number(stringify!($name), $range)? {
                tunables.$name = value;
            })+
            Ok(())
        }

        /// Writes ` name=value` for each.
        pub(crate) fn show(tunables: &lnh_tunables, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            $(write!(f, " {}={}", stringify!($name), tunables.$name)?;)+
            write!(f, " timeout={}", tunables.timeout)
        }
    };
}

tunables! {
    peer_timeout: -1..=i32::MAX, unset -1;
    peer_credits: -1..=i32::MAX, unset -1;
    peer_buffer_credits: -1..=i32::MAX, unset -1;
    credits: -1..=i32::MAX, unset -1;
    tos: -1..=255, unset -1;
    peer_credits_hiw: 0..=u32::MAX, unset 0;
    concurrent_sends: 0..=u32::MAX, unset 0;
    fmr_pool_size: 0..=u32::MAX, unset 0;
    fmr_flush_trigger: 0..=u32::MAX, unset 0;
    fmr_cache: 0..=u32::MAX, unset 0;
    ntx: 0..=u16::MAX.into(), unset 0;
    conns_per_peer: 0..=MAX_CONNS_PER_PEER, unset 0;
}
