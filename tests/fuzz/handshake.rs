// SPDX-License-Identifier: GPL-2.0

//! The input starts with a peer's private data, which is taken for a request, an answer and a
//! reject. The rest chooses this end's settings, and further refusals.

use crate::{
    common::{LOCAL, PEER},
    input::{Input, ORDERS},
    Reached,
};
use proto::{
    cause::Cause,
    handshake::{Agreement, Dial, Host, Limits, Objection, Refusal, Request},
    sizing::{MAX_DEPTH, MIN_DEPTH},
    wire::{
        self, decode, Body, Envelope, Party, Reason, Reject, Terms, Window, HANDSHAKE_SIZE,
        MAX_FRAGMENTS, MESSAGE_SIZE, VERSION,
    },
    Millis,
};

const PRIVATE_DATA: usize = 64;

pub fn run(data: &[u8], reached: &mut Reached) {
    let (private, rest) = data.split_at(data.len().min(PRIVATE_DATA));
    let input = &mut Input::new(rest);
    listen(private, input, reached);
    confirm(private, input, reached);
    limit(input, reached);
    meet(input, reached);
    persist(private, input, reached);
}

fn depth(input: &mut Input<'_>) -> u16 {
    MAX_DEPTH - input.within(0..=MAX_DEPTH - MIN_DEPTH)
}

/// The party that a message `named`, unless the input wants another NID or incarnation.
fn party(named: Party, input: &mut Input<'_>) -> Party {
    let mut party = named;
    match input.within(0..=7) {
        6 => party.nid.0 ^= 1 << input.within(0..=63),
        7 => party.incarnation = input.any(),
        _ => {}
    }
    party
}

fn addressed(private: &[u8]) -> (Party, Party) {
    decode(private).map_or((PEER, LOCAL), |m| (m.envelope.from, m.envelope.to))
}

fn is_within(terms: Terms, depth: u16, fragments: u16) -> bool {
    (MIN_DEPTH..=depth).contains(&terms.depth)
        && (1..=fragments).contains(&terms.fragments)
        && terms.message_size as usize <= MESSAGE_SIZE
}

fn asked(dial: &Dial) -> Terms {
    match dial.request(LOCAL, PEER.nid).1 {
        Body::ConnReq(terms) => terms,
        other => panic!("dialled with {other:?}"),
    }
}

fn encoded((envelope, body): (Envelope, Body<Window>), input: &mut Input<'_>) -> Vec<u8> {
    let (mut data, order) = (vec![0; HANDSHAKE_SIZE], input.pick(&ORDERS));
    wire::encode(&mut data, order, &envelope, &body).unwrap();
    if input.any() {
        wire::seal(&mut data, order, wire::Signedness::Unsigned).unwrap();
    }
    data
}

/// Every cause has words for the log, and an errno for LNet.
fn explain(cause: Cause) {
    assert!(!cause.to_string().is_empty());
    assert!((-4095..0).contains(&cause.unconnected().errno));
}

/// A request is granted exactly if it is in order, and never more than it or this end allows.
fn listen(private: &[u8], input: &mut Input<'_>, reached: &mut Reached) {
    let host = Host {
        party: party(addressed(private).1, input),
        depth: depth(input),
        rejects_are_read: !input.any::<bool>(),
    };
    let (port, privileged_only, queue_pair) = (input.any(), input.one_in(4), depth(input));
    let read = Request::read(private, port, privileged_only);
    let is_request = decode(private).is_ok_and(|m| matches!(m.body, Body::ConnReq(_)));
    let admitted = port < 1024 || !privileged_only;
    assert_eq!(read.is_ok(), is_request && admitted);
    let request = match read {
        Ok(request) => request,
        Err(objection) => {
            assert_eq!(objection.reject(None), Reject::bare(Reason::FATAL));
            return explain(Cause::Objected(objection));
        }
    };

    let Request { from, to, terms } = request;
    let deepest = [MAX_DEPTH, host.depth][usize::from(host.rejects_are_read)];
    let in_order = to.nid == host.party.nid
        && (to.incarnation == 0 || to == host.party)
        && from.nid.0 >> 32 == to.nid.0 >> 32
        && is_within(terms, deepest, MAX_FRAGMENTS);
    let judged = request.judge(&host);
    assert_eq!(judged.is_ok(), in_order, "{request:?} at {host:?}");
    match judged.and_then(|()| request.grant(&host, queue_pair)) {
        Ok((envelope, body)) => {
            assert_eq!((envelope.from, envelope.to), (host.party, from));
            assert_eq!(envelope.credits, 0);
            let granted = Terms {
                depth: terms.depth.min(queue_pair),
                fragments: terms.fragments,
                message_size: MESSAGE_SIZE as u32,
            };
            assert_eq!(body, Body::ConnAck(granted));
            reached.mark("granted");
            if granted.depth < terms.depth {
                // The C driver survives a lowered depth only up to here.
                assert!(!host.rejects_are_read && terms.depth <= 72);
                reached.mark("lowered");
            }
        }
        Err(objection) => {
            assert!(!in_order || queue_pair < terms.depth, "{objection:?}");
            let reject = objection.reject(Some(&host));
            assert_eq!(reject.incarnation, host.party.incarnation);
            assert!(is_within(reject.terms, MAX_DEPTH, MAX_FRAGMENTS));
            // A reject that invites another request says what to ask for instead.
            match reject.reason {
                Reason::DEPTH => assert!(reject.terms.depth < terms.depth),
                Reason::FRAGMENTS => assert!(reject.terms.fragments < terms.fragments),
                Reason::STALE => assert_ne!(reject.incarnation, to.incarnation),
                reason => assert_eq!(reason, Reason::FATAL),
            }
            explain(Cause::Objected(objection));
            reached.mark("rejected");
        }
    }
}

/// An answer is taken exactly if it is the peer's, for this NI, and within what was asked.
fn confirm(private: &[u8], input: &mut Input<'_>, reached: &mut Reached) {
    let (from, to) = addressed(private);
    let (called, local) = (party(from, input).nid, party(to, input));
    let dial = Dial::new(depth(input), 0);
    let expected = match decode(private).map(|message| message.body) {
        Ok(Body::ConnAck(terms)) if is_within(terms, dial.depth, asked(&dial).fragments) => {
            let depth = terms.depth;
            ((from.nid, to) == (called, local)).then_some(Agreement { peer: from, depth })
        }
        _ => None,
    };
    let confirmed = dial.confirm(private, local, called);
    assert_eq!(confirmed.ok(), expected);
    match confirmed {
        Ok(_) => reached.mark("confirmed"),
        Err(objection) => explain(Cause::Objected(objection)),
    }
}

fn limit(input: &mut Input<'_>, reached: &mut Reached) {
    let [per_host, handshakes, held, unfinished] =
        [(); 4].map(|()| i32::from(input.any::<i8>()) as u32);
    let limits = Limits {
        per_host,
        handshakes,
    };
    let has_room = |limit, used| limit == 0 || used < limit;
    let verdict = limits.check(held, unfinished);
    let room = has_room(per_host, held) && has_room(handshakes, unfinished);
    assert_eq!(verdict.is_ok(), room);
    if let Err(objection) = verdict {
        assert!(objection.is_crowding() && !objection.is_negotiation());
        let refusal = Refusal::Driver(objection.reject(None));
        let again = Dial::new(MAX_DEPTH, Millis::MAX).retry(&refusal, false, 0);
        // Handshakes end by themselves, and a host's connections do not.
        assert_eq!(again.is_some(), has_room(per_host, held), "{objection:?}");
        assert!(again.is_none_or(|dial| dial.pause > 0), "unpaced");
        explain(Cause::Objected(objection));
        reached.mark("crowded");
    }
}

/// Two of these drivers agree, at once, on the greatest depth that both can have.
fn meet(input: &mut Input<'_>, reached: &mut Reached) {
    let host = Host {
        party: PEER,
        depth: depth(input),
        rejects_are_read: input.any(),
    };
    let (mut dial, device) = (Dial::new(depth(input), 1), depth(input));
    let mut best = dial.depth.min(device);
    if host.rejects_are_read {
        best = best.min(host.depth);
    }
    // `peer_credits` can cost one reject, and the device another.
    for attempt in ["met", "met after one reject", "met after two rejects"] {
        let data = encoded(dial.request(LOCAL, PEER.nid), input);
        let request = Request::read(&data, 1023, true).unwrap();
        let depth = device.min(request.terms.depth);
        let judged = request.judge(&host);
        let objection: Objection = match judged.and_then(|()| request.grant(&host, depth)) {
            Ok(answer) => {
                let agreed = dial.confirm(&encoded(answer, input), LOCAL, PEER.nid);
                assert_eq!((agreed, depth), (Ok(Agreement { peer: PEER, depth }), best));
                return reached.mark(attempt);
            }
            Err(objection) => objection,
        };
        assert!(objection.is_negotiation());
        let mut data = [0; Reject::SIZE];
        let reject = objection.reject(Some(&host));
        reject.encode(&mut data, input.pick(&ORDERS)).unwrap();
        let refusal = Refusal::Driver(Reject::decode(&data).unwrap());
        dial = dial.retry(&refusal, false, 0).expect("gave up");
    }
    panic!("no agreement with {host:?}");
}

/// How a peer refuses a request for `terms`. [`None`] is a source port that is in use.
fn refusal(private: &[u8], terms: Terms, input: &mut Input<'_>) -> Option<Refusal> {
    let mut reject = Reject::bare(Reason::DEPTH);
    reject.terms = terms;
    match input.within(0..=15) {
        0..=3 => reject.terms.depth = terms.depth.wrapping_sub(input.within(0..=8) ^ 1),
        4..=7 => {
            reject.reason = Reason::FRAGMENTS;
            reject.terms.fragments = input.pick(&[terms.fragments - 1, 257, 256, 258, 1]);
        }
        8..=10 => reject.reason = input.pick(&[Reason::RACE, Reason::STALE, Reason::EARLY]),
        11 => return Some(Refusal::StaleQueuePair),
        12 => return None,
        13 => return Some(Reject::decode(private).map_or(Refusal::Unclaimed, Refusal::Driver)),
        14 => reject.reason = Reason(input.any()),
        _ => return Some(input.pick(&[Refusal::NoListener, Refusal::Other(8)])),
    }
    Some(Refusal::Driver(reject))
}

/// However a peer refuses, each retry asks for less or waits longer, and they end in time.
fn persist(private: &[u8], input: &mut Input<'_>, reached: &mut Reached) {
    let seconds = input.within(1..=60);
    let mut now = input.pick(&[0, 1 << 40, Millis::MAX - 5000]);
    let give_up = now.saturating_add(seconds * 1000);
    let mut dial = Dial::new(depth(input), give_up);
    // Seven pauses are shorter than a second, and each pause can undo one step down.
    let most = u64::from(MAX_DEPTH + MAX_FRAGMENTS) + 2 * (7 + seconds);

    for _ in 0..most {
        let before = asked(&dial);
        let refusal = refusal(private, before, input);
        let connected = input.one_in(16);
        now = now.saturating_add(input.pick(&[0, 0, 1, 300]));
        let next = match &refusal {
            Some(refusal) => dial.retry(refusal, connected, now),
            None => dial.repeat(now),
        };
        let Some(next) = next else {
            let late = now.saturating_add(1000) >= give_up;
            assert!(late || !matches!(refusal, None | Some(Refusal::StaleQueuePair)));
            explain(refusal.map_or(Cause::PortBusy, Cause::Refused));
            return reached.mark(if late { "out of time" } else { "turned down" });
        };

        match refusal {
            Some(Refusal::Driver(reject)) => {
                let hopeless = [Reason::FATAL, Reason::NO_RESOURCES, Reason::SERVICE];
                assert!(reject.version == VERSION && !hopeless.contains(&reject.reason));
                assert!(!(connected && reject.reason == Reason::RACE));
            }
            other => assert!(matches!(other, None | Some(Refusal::StaleQueuePair))),
        }
        let after = asked(&next);
        assert!(is_within(after, before.depth, MAX_FRAGMENTS));
        assert!((dial.pause..=1000).contains(&next.pause));
        if after.depth < before.depth || after.fragments < before.fragments {
            reached.mark("asked for less");
        } else {
            assert!(next.pause >= (2 * dial.pause).clamp(10, 1000), "unpaced");
            reached.mark("paused");
        }
        now += next.pause;
        assert!(now < give_up, "an attempt after the timeout");
        dial = next;
    }
    panic!("the retries do not end");
}
