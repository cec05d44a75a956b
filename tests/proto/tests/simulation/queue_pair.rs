// SPDX-License-Identifier: GPL-2.0

//! One end of a reliable, ordered connection, which panics where an adapter would fail.

use proto::{
    link::{Id, Rx},
    sizing::{QueueSizes, DRAIN_SLOTS},
    wire::RemoteBuffer,
};
use std::collections::{BTreeMap, VecDeque};

pub enum Operation {
    /// With the peer's key that it ends.
    Send(Vec<u8>, Option<u32>),
    Write(&'static [u8], RemoteBuffer),
    Register(u32),
    Invalidate(u32),
}

pub struct Request {
    pub operation: Operation,
    pub owner: Option<Id>,
    signalled: bool,
}

impl Request {
    /// Whether the link is told of its completion.
    pub fn is_reported(&self) -> bool {
        matches!(
            self.operation,
            Operation::Send(..) | Operation::Invalidate(_)
        )
    }
}

pub struct Mr {
    pub address: u64,
    pub bytes: Vec<u8>,
    pub valid: bool,
}

pub struct QueuePair {
    slots: usize,
    receive_size: usize,
    /// Requests that hold a slot. The first `executed` of them have taken effect.
    sq: VecDeque<Request>,
    executed: usize,
    pub posted_receives: VecDeque<Rx>,
    /// Receives that have completed and were not polled.
    pub arrivals: VecDeque<(Rx, Vec<u8>)>,
    /// The key that the last message in each receive buffer has ended.
    pub ended_keys: BTreeMap<Rx, Option<u32>>,
    pub regions: BTreeMap<u32, Mr>,
    pub stopped: bool,
}

impl QueuePair {
    pub fn new(shape: QueueSizes, receive_size: usize) -> Self {
        Self {
            slots: (shape.send_slots() - DRAIN_SLOTS) as usize,
            sq: VecDeque::new(),
            executed: 0,
            posted_receives: (0..shape.receives()).collect(),
            arrivals: VecDeque::new(),
            receive_size,
            ended_keys: BTreeMap::new(),
            regions: BTreeMap::new(),
            stopped: false,
        }
    }

    pub fn free_slots(&self) -> u32 {
        (self.slots - self.sq.len()) as u32
    }

    pub fn is_idle(&self) -> bool {
        self.sq.is_empty()
    }

    pub fn post(&mut self, owner: Option<Id>, operation: Operation) {
        assert!(!self.stopped, "posted to a stopped queue pair");
        assert!(self.free_slots() > 0, "the send queue overflowed");
        let mut request = Request {
            operation,
            owner,
            signalled: false,
        };
        request.signalled = request.is_reported();
        self.sq.push_back(request);
    }

    /// Ends a chain of posts: without a signal, its last slots would never come back.
    pub fn signal_last(&mut self) {
        if let Some(last) = self.sq.back_mut() {
            last.signalled = true;
        }
    }

    pub fn can_execute(&self, peer: &Self) -> bool {
        self.executed < self.sq.len() && !self.stopped && !peer.stopped
    }

    /// Carries out the oldest request.
    pub fn execute(&mut self, peer: &mut Self) {
        match &mut self.sq[self.executed].operation {
            Operation::Send(bytes, invalidate) => {
                assert!(
                    bytes.len() <= peer.receive_size,
                    "a send overran its receive"
                );
                let rx = peer.posted_receives.pop_front();
                let rx = rx.expect("a send found no receive");
                peer.arrivals.push_back((rx, std::mem::take(bytes)));
                peer.ended_keys.insert(rx, *invalidate);
                if let Some(key) = *invalidate {
                    peer.end_key(key);
                }
            }
            Operation::Write(data, target) => {
                let mr = peer.regions.get_mut(&target.key).filter(|r| r.valid);
                let mr = mr.expect("a WRITE used a dead key");
                let offset = (target.address - mr.address) as usize;
                mr.bytes[offset..][..data.len()].copy_from_slice(data);
            }
            Operation::Register(key) => self.regions.get_mut(key).unwrap().valid = true,
            &mut Operation::Invalidate(key) => self.end_key(key),
        }
        self.executed += 1;
    }

    pub fn end_key(&mut self, key: u32) {
        let mr = self.regions.get_mut(&key).filter(|mr| mr.valid);
        mr.expect("invalidated a dead key").valid = false;
    }

    /// The requests that the next send completion gives back; 0 if there is none.
    pub fn completable(&self) -> usize {
        let mut executed = self.sq.iter().take(self.executed);
        executed.position(|r| r.signalled).map_or(0, |at| at + 1)
    }

    pub fn complete(&mut self) -> Vec<Request> {
        let count = self.completable();
        self.executed -= count;
        self.sq.drain(..count).collect()
    }

    /// Flushes whatever has not been polled.
    pub fn stop(&mut self) {
        self.stopped = true;
        self.sq.clear();
        self.executed = 0;
        self.arrivals.clear();
    }
}
