// SPDX-License-Identifier: GPL-2.0

//! The answer to `lnetctl debug peer`.

use crate::{
    lnd::{
        config,
        conn::Conn,
        msg,
        net::Net,
        peer::{Partition, Summary},
    },
    lnet::Outgoing,
    proto::{code::Code, link::Pending, nid::Nid, plan::Route, report::Figures, Millis},
    support::{clock, log::log, memory::gfp, prelude::*},
};
use core::fmt::{self, Display};

/// The most messages to list for one connection, or for the queue that waits for a connection.
const LISTED: usize = 2048;

/// Messages that were copied under a lock, to be printed without it.
struct Listing<T> {
    messages: KVVec<T>,
    left_out: usize,
}

impl<T> Listing<T> {
    fn of(fill: impl FnOnce(&mut dyn FnMut(T))) -> Self {
        let room = gfp().and_then(|flags| KVVec::with_capacity(LISTED, flags));
        let (mut messages, mut left_out) = (room.unwrap_or_else(|_| KVVec::new()), 0usize);
        fill(&mut |message| {
            let full = messages.push_within_capacity(message).is_err();
            left_out = left_out.saturating_add(full.into());
        });
        Self { messages, left_out }
    }

    fn log(&self, start: fmt::Arguments<'_>, line: impl Fn(&T)) {
        self.messages.iter().for_each(line);
        if self.left_out > 0 {
            log!(pr_info, "{start}: {} more messages", self.left_out);
        }
    }
}

/// What a message waits for, and since when.
struct Deadline<W>(W, Millis);

impl<W: Display> Display for Deadline<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(wait, since) = self;
        let left = (since.saturating_add(config::timeout())).saturating_sub(clock::now());
        write!(f, "waits for {wait}; deadline in {left} ms")
    }
}

fn log_conn(start: fmt::Arguments<'_>, conn: &Conn, state: &str) {
    // Fetch the figures first. That takes a mutex, and printing must not sleep.
    let (number, figures) = (conn.number(), Figures(conn.figures()));
    log!(pr_info, "{start}: connection {state}:{figures}");
    Listing::of(|add| conn.each_pending(add)).log(start, |pending| {
        let Pending { kind, len, .. } = pending;
        let cookie = u64::from_le_bytes(pending.cookie.0);
        let say = |state: &dyn Display| {
            log!(
                pr_info,
                "{start}: conn={number} cookie={cookie:#x}: {kind} of {len} bytes {state}"
            )
        };
        match pending.wait {
            Some((wait, since)) => say(&Deadline(wait, since)),
            None => say(&"is with LNet"),
        }
    });
}

fn describe(start: fmt::Arguments<'_>, partition: &Partition, peer: &Summary) {
    let (count, waiting) = (partition.conns_of(peer.nid).count(), peer.waiting);
    log!(
        pr_info,
        "{start}: {count} connections, {waiting} messages wait for one"
    );
    if let Some(end) = peer.last_failure {
        let code = Code::from(end.cause);
        log!(pr_info, "{start}: last error: {} [{code}]", end.cause);
    }

    let copy = |it: &Outgoing| (msg::route(it), it.msg().len(), it.msg().since() / 1000);
    let unconnected = Listing::of(|add| partition.each_waiting(peer.nid, |it| add(copy(it))));
    unconnected.log(start, |&(route, len, since): &(Route, u32, Millis)| {
        let (kind, deadline) = (route.name(), Deadline("a connection", since));
        log!(pr_info, "{start}: {kind} of {len} bytes {deadline}");
    });
    for entry in partition.conns_of(peer.nid) {
        log_conn(start, &entry.conn, entry.state.name());
    }
}

pub(crate) fn log_peer(net: &Net, nid: Nid) {
    let (local, partition) = (net.nid(), net.partition_of(nid).ok());
    let say = |start| match partition.and_then(|own| Some((own, own.summary(nid)?))) {
        Some((partition, peer)) => describe(start, partition, &peer),
        None => log!(pr_info, "{start}: not known"),
    };
    say(format_args!("{local}: peer {nid}"));
}
