// SPDX-License-Identifier: GPL-2.0

//! The path MTU of RoCE connections. The requester chooses it alone, from its own interface.

use super::Millis;

/// The headers and checksum that the RDMA core allows for in a packet.
const OVERHEAD: u32 = 96;
/// The path MTU that fits an ordinary Ethernet frame.
pub const SAFE: u32 = 1024;
/// How long a peer that has disconnected under load gets to connect first.
const DEFER_TIME: Millis = 200;
/// And how long its handshake then gets.
const HANDSHAKE_TIME: Millis = 1000;
/// How long a failure counts.
const MEMORY_TIME: Millis = 600_000;

/// The greatest path MTU on an interface with this MTU.
pub fn of_interface(mtu: u32) -> u32 {
    let fits = |path: &u32| *path <= mtu.saturating_sub(OVERHEAD);
    [4096, 2048, 1024, 512]
        .into_iter()
        .find(fits)
        .unwrap_or(256)
}

/// The path MTU of a connection that this node requests.
#[derive(Clone, Copy, Debug)]
pub struct MtuChoice {
    /// What to take in place of the route's.
    pub imposed: Option<u32>,
    /// The most that may be taken.
    pub limit: Option<u32>,
}

impl MtuChoice {
    /// What to take on a `route` with this one.
    pub fn of(self, route: u32) -> u32 {
        (self.imposed.unwrap_or(route)).min(self.limit.unwrap_or(u32::MAX))
    }
}

/// How one connection's payloads of more than [`SAFE`] bytes have fared, in each direction.
#[derive(Clone, Copy, Debug, Default)]
pub struct LargePayloads {
    moved: [bool; 2],
    failed: [bool; 2],
}

impl LargePayloads {
    /// Notes a payload that was given to the device, or that the peer was asked to write.
    pub fn ended(&mut self, len: u32, inbound: bool, moved: bool) {
        let [out, into] = if moved {
            &mut self.moved
        } else {
            &mut self.failed
        };
        *(if inbound { into } else { out }) |= len > SAFE;
    }

    /// Whether any failed.
    pub fn some_failed(&self) -> bool {
        self.failed != [false; 2]
    }

    /// Whether some failed in a direction in which none moved.
    pub fn were_all_lost(&self) -> bool {
        let mut ways = self.failed.into_iter().zip(self.moved);
        ways.any(|(failed, moved)| failed && !moved)
    }
}

/// Finds a path that takes small packets and drops large ones, as to a peer with a smaller MTU.
#[derive(Clone, Copy, Debug, Default)]
pub struct BlackHole {
    /// Connections in a row that lost large payloads as they broke, and when the last did. The first
    /// may have carried others, as the MTU can change under it.
    strikes: u8,
    time: Millis,
    deferred_until: Millis,
}

impl BlackHole {
    /// Notes that a connection with a path MTU above [`SAFE`] has broken, which had `opened` then.
    /// Says whether that sets the [`limit`](Self::limit).
    pub fn record(&mut self, payloads: &LargePayloads, opened: Millis, now: Millis) -> bool {
        if !payloads.some_failed() {
            if payloads.moved == [true; 2] {
                self.strikes = 0;
            }
            return false;
        }
        // One fault breaks all of a peer's connections.
        if self.strikes > 0 && opened < self.time {
            return false;
        }
        // Once the limit is set, it takes large payloads in both directions to lift it.
        let confirms =
            payloads.were_all_lost() || (self.strikes >= 2 && payloads.moved != [true; 2]);
        let recent = confirms && now.saturating_sub(self.time) < MEMORY_TIME;
        self.strikes = if recent { self.strikes } else { 0 }.saturating_add(1);
        self.time = now;
        self.strikes == 2
    }

    /// Notes that the peer has closed such a connection under load. The C driver does that when its
    /// MTU is lowered, and only a request of its own tells of the new one.
    pub fn defer(&mut self, now: Millis) {
        self.deferred_until = now.saturating_add(DEFER_TIME);
    }

    /// Notes a request of the peer's, and says whether this node's own attempts give way to it.
    pub fn requested(&mut self, now: Millis) -> bool {
        let awaited = self.pause(now) > 0;
        if awaited {
            self.deferred_until = now.saturating_add(HANDSHAKE_TIME);
        }
        awaited
    }

    /// The same for a connection that has opened, which ends the wait.
    pub fn opened(&mut self, now: Millis) -> bool {
        core::mem::take(&mut self.deferred_until) > now
    }

    /// How long an attempt of this node's should still wait for that request.
    pub fn pause(&self, now: Millis) -> Millis {
        self.deferred_until.saturating_sub(now)
    }

    /// The path MTU to ask for at most.
    pub fn limit(&self, now: Millis) -> Option<u32> {
        (self.strikes >= 2 && now.saturating_sub(self.time) < MEMORY_TIME).then_some(SAFE)
    }
}
