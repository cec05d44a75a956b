// SPDX-License-Identifier: GPL-2.0

//! Two connected nodes, and the seeded choice of what happens next.

use crate::common::{BLAMES, FIRST_ROOM};
use crate::{
    node::Node,
    ops::{Pool, SimulatedOps},
    script::{Delay, Mishap, Record, Script},
    seen::{Seen, State},
};
use fastrand::Rng;
use proto::{
    credits::return_mark,
    handshake::Agreement,
    link::{table_size, Link, Transfer},
    nid::Nid,
    plan::Route,
    sizing::{QueueLimits, QueueSizes},
    wire::{Endpoint, Extensions, MAX_IMMEDIATE},
};
use std::collections::VecDeque;

/// The kind of run. The seed decides the rest, for each end by itself.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub depth: u16,
    /// The most messages that an end sends.
    pub messages: usize,
    /// Whether each LNet keeps one less than `depth` messages.
    pub park: bool,
    /// Whether both ends have the smallest send queue and pools of one or two.
    pub scarce: bool,
    pub extensions: Extensions,
    /// Whether a send completion is an event only if the link awaits it.
    pub moderated: bool,
}

#[derive(Clone, Copy)]
enum Step {
    Submit,
    Execute,
    PollReceive,
    PollSend,
    Answer,
    Post,
    Idle,
    Map,
    Deadline,
}

const STEPS: [Step; 9] = [
    Step::Submit,
    Step::Execute,
    Step::PollReceive,
    Step::PollSend,
    Step::Answer,
    Step::Post,
    Step::Idle,
    Step::Map,
    Step::Deadline,
];

pub struct World {
    seed: u64,
    setting: Setting,
    pub rng: Rng,
    nodes: [Node; 2],
    pools: [[u32; 4]; 2],
    /// Messages that LNet has yet to send.
    backlogs: [VecDeque<Script>; 2],
    ledger: Vec<Record>,
    /// How likely each end's steps are. They differ widely, so that some lag far behind.
    weights: [[u32; STEPS.len()]; 2],
    seen: Seen,
}

fn node(rng: &mut Rng, setting: Setting, local: u64, peer: u64) -> Node {
    let endpoint = |host| Endpoint {
        nid: Nid((5 << 48) | host),
        incarnation: 1000 + host,
    };
    let depth = setting.depth;
    let roomy = QueueLimits {
        requests: 1 << 14,
        sges: 2,
        completions: 1 << 15,
    };
    let mut shape = QueueSizes::fit(depth, 2, &roomy).unwrap();
    if setting.scarce || rng.bool() {
        shape = shape.shrink().unwrap();
    }
    assert_eq!(shape.depth, depth);

    let peer_credits = rng.u16(depth.max(8)..=255);
    let (least, most) = (peer_credits / 2, peer_credits - 1);
    let hiw = [least, most, rng.u16(least..=most)][rng.usize(..3)];
    let mark = return_mark(depth, peer_credits, hiw);

    let mut pools = [(); 4].map(|()| {
        if setting.scarce || rng.u8(..8) == 0 {
            rng.u32(1..=2)
        } else {
            table_size(depth).into()
        }
    });
    if setting.park {
        // A GET that the peer's LNet keeps, keeps its region.
        pools[Pool::GetRegions as usize] += u32::from(depth) - 1;
    }

    let storage = vec![Transfer::default(); table_size(depth).into()];
    let extensions = setting.extensions;
    let agreement = Agreement {
        peer: endpoint(peer),
        depth,
        extensions,
    };
    let mut ops = SimulatedOps::new(shape, mark, pools, extensions, rng.fork());
    ops.mapper.immediate = rng.u8(..4) == 0;
    let link = Link::new(endpoint(local), agreement, mark, storage, 0);
    Node::new(link, ops, setting.moderated)
}

impl World {
    pub fn new(seed: u64, setting: Setting) -> Self {
        let mut rng = Rng::with_seed(seed);
        let nodes = [(1, 2), (2, 1)].map(|(local, peer)| node(&mut rng, setting, local, peer));
        let mut world = Self {
            seed,
            setting,
            rng,
            pools: [nodes[0].ops.pools, nodes[1].ops.pools],
            nodes,
            backlogs: Default::default(),
            ledger: Vec::new(),
            weights: Default::default(),
            seen: Seen::default(),
        };
        if setting.moderated && world.rng.u8(..4) > 0 {
            let window = world.rng.u16(1..=setting.depth);
            (world.nodes[0].turns, world.nodes[1].turns) = (Some(window), Some(0));
        }
        world.reweigh();
        world.plan_traffic(0);
        world.plan_traffic(1);
        world
    }

    fn plan_traffic(&mut self, end: usize) {
        use Route::{Get, Immediate, Put};

        let mixes: [&[Route]; 6] = [
            &[Immediate],
            &[Put],
            &[Get],
            &[Put, Get],
            &[Immediate, Put, Get],
            &[Immediate, Immediate, Immediate, Put, Get],
        ];
        let mix = mixes[self.rng.usize(..mixes.len())];
        let Setting { depth, park, .. } = self.setting;
        let mut to_park = if park { depth - 1 } else { 0 };
        // One-way traffic has nothing but NOOPs and answers to carry its credits back.
        let silent = end == 1 && self.rng.u8(..4) == 0;
        // The first source that cannot be copied is the end of SHORT_GETs.
        let uncopyable = [0, 2, 8][self.rng.usize(..3)];
        for _ in 0..if silent { 0 } else { self.setting.messages } {
            let route = mix[self.rng.usize(..mix.len())];
            let mut script = Script::random(&mut self.rng, self.ledger.len(), route);
            script.answer_copyable = self.rng.u8(..16) >= uncopyable;
            if to_park > 0 && script.mishap != Mishap::Admit && self.rng.bool() {
                script.delay = Delay::Parked;
                // In several parts it would keep several credits.
                script.copyable &= script.len <= FIRST_ROOM;
                to_park -= 1;
            }
            self.plan(end, script);
        }
    }

    fn plan(&mut self, end: usize, script: Script) {
        self.ledger.push(Record::new(script));
        self.backlogs[end].push_back(script);
    }

    fn reweigh(&mut self) {
        for weight in self.weights.as_flattened_mut() {
            *weight = 1 << (3 * self.rng.u32(..4));
        }
    }

    fn is_possible(&self, end: usize, step: Step) -> bool {
        let node = &self.nodes[end];
        match step {
            Step::Submit => !self.backlogs[end].is_empty() && node.turns != Some(0),
            Step::Execute => node.ops.qp.can_execute(&self.nodes[1 - end].ops.qp),
            Step::PollReceive => !node.ops.qp.arrivals.is_empty(),
            Step::PollSend => node.has_send_event(),
            Step::Answer => !node.late.is_empty(),
            Step::Post => node.post_due,
            Step::Idle => node.noop_due,
            Step::Map => node.ops.mapper.is_due(),
            Step::Deadline => node.is_at_deadline(),
        }
    }

    fn take(&mut self, end: usize, step: Step) {
        let [first, second] = &mut self.nodes;
        let (node, peer) = if end == 0 {
            (first, second)
        } else {
            (second, first)
        };
        let ledger = &mut self.ledger;
        match step {
            Step::Submit => node.submit(self.backlogs[end].pop_front().unwrap(), ledger),
            Step::Execute => node.ops.qp.execute(&mut peer.ops.qp),
            Step::PollReceive => node.poll_receive(self.rng.bool(), ledger),
            Step::PollSend => node.poll_send(),
            Step::Answer => {
                let (script, delivery) = node.late.swap_remove(self.rng.usize(..node.late.len()));
                node.answer(script, delivery, ledger);
            }
            Step::Post => node.post(false, ledger),
            Step::Idle => node.post(true, ledger),
            Step::Map => node.map(),
            Step::Deadline => node.meet_deadline(ledger),
        }
        if self.rng.u8(..32) == 0 {
            node.tick();
        }
        if self.rng.bool() {
            node.take_finished(ledger);
        }

        // The interval is far longer than a message's way to the peer's driver.
        let quiet = node.ops.qp.is_idle() && peer.ops.qp.arrivals.is_empty();
        let odds = if node.turns.is_some() { 4096 } else { 256 };
        if quiet && self.rng.u16(..odds) == 0 {
            node.keep_alive();
        }
        node.assert_unbroken();
    }

    /// Takes some step a few times over, or says that none is possible.
    fn advance(&mut self) -> bool {
        if self.rng.u8(..64) == 0 {
            self.reweigh();
        }
        let (mut chosen, mut total) = (None, 0);
        for end in 0..2 {
            for step in STEPS {
                if self.is_possible(end, step) {
                    let weight = self.weights[end][step as usize];
                    total += weight;
                    if self.rng.u32(..total) < weight {
                        chosen = Some((end, step));
                    }
                }
            }
        }
        let Some((end, step)) = chosen else {
            return self.resume();
        };
        for _ in 0..self.rng.u16(1..=self.setting.depth) {
            if !self.is_possible(end, step) {
                break;
            }
            self.take(end, step);
        }
        true
    }

    /// Breaks a silence, with a deadline or else with a message out of turn, or says that it cannot.
    fn resume(&mut self) -> bool {
        let sleeper = self.nodes.iter().position(Node::has_deadline);
        let speaker = self.backlogs.iter().position(|backlog| !backlog.is_empty());
        match (sleeper, speaker) {
            (Some(end), _) => self.take(end, Step::Deadline),
            (None, Some(end)) => self.take(end, Step::Submit),
            (None, None) => return false,
        }
        true
    }

    /// Advances up to `limit` times, and says whether everything came to rest.
    pub fn run(&mut self, limit: usize) -> bool {
        (0..limit).any(|_| !self.advance())
    }

    fn settle(&mut self) {
        assert!(self.run(1000 * self.ledger.len()), "traffic never stops");
    }

    /// Runs all traffic, first with LNet keeping what it parks, and checks every message's end.
    pub fn complete(&mut self) {
        self.settle();
        for record in &self.ledger {
            if record.script.delay == Delay::Parked {
                assert!(record.delivered, "stuck: {record:?}");
            } else {
                record.assert_as_scripted();
            }
        }
        for node in &self.nodes {
            let all_but_one = node.parked.len() + 1 == self.setting.depth.into();
            self.seen.note_if(all_but_one, State::AllButOneParked);
        }
        self.unpark();
        self.assert_credits_are_back();
    }

    fn unpark(&mut self) {
        for node in &mut self.nodes {
            node.late.append(&mut node.parked);
        }
        self.settle();
        self.ledger.iter().for_each(Record::assert_as_scripted);
        // Nothing waits for the completion of a single NOOP, so it is left to the driver's timer.
        self.nodes.iter_mut().for_each(Node::poll_sends);
        self.settle();
        for (node, pools) in self.nodes.iter().zip(self.pools) {
            node.assert_nothing_waits();
            assert_eq!(node.ops.pools, pools);
            let receives = node.ops.qp.posted_receives.len();
            assert_eq!(receives, 2 * usize::from(self.setting.depth) + 2);
        }
    }

    /// After a keepalive nothing is owed, and each end can have exactly `depth` requests out.
    fn assert_credits_are_back(&mut self) {
        self.nodes.iter_mut().for_each(Node::keep_alive);
        self.settle();
        for end in 0..2 {
            let audit = &self.nodes[end].ops.audit;
            assert_eq!((audit.spent, audit.taken), (0, 0), "credits were lost");
            for _ in 0..=self.setting.depth {
                let script = Script {
                    tag: self.ledger.len(),
                    route: Route::Put,
                    len: MAX_IMMEDIATE + 1,
                    wanted: 0,
                    copyable: false,
                    answer_copyable: true,
                    delay: Delay::Parked,
                    mishap: Mishap::None,
                };
                self.plan(end, script);
            }
        }
        self.settle();
        for node in &self.nodes {
            assert_eq!(node.parked.len(), self.setting.depth.into());
        }
    }

    /// Closes and stops both ends, each in its own time, and checks every message's end.
    pub fn tear_down(&mut self) {
        let blame = BLAMES[self.rng.usize(..BLAMES.len())];
        for end in 0..2 {
            if self.rng.u8(..4) == 0 {
                self.nodes[end].halt();
                let pause = self.rng.usize(..12);
                self.run(pause);
            }
        }
        let mut order = [0, 0, 1, 1];
        self.rng.shuffle(&mut order);
        for end in order {
            let node = &mut self.nodes[end];
            if node.closed {
                node.abort(blame, &mut self.ledger);
            } else {
                node.close(&mut self.ledger);
            }
            let pause = self.rng.usize(..12);
            self.run(pause);
        }
        self.settle();
        for record in &self.ledger {
            record.assert_ended_by_close(blame);
        }
        for (node, pools) in self.nodes.iter().zip(self.pools) {
            assert!(node.ops.places.iter().all(Option::is_none));
            assert_eq!(node.ops.pools, pools);
        }
    }

    pub fn report(&self, seen: &mut Seen) {
        seen.add(&self.seen);
        self.nodes.iter().for_each(|node| seen.add(&node.ops.seen));
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {} of {:?}", self.seed, self.setting);
        }
    }
}
