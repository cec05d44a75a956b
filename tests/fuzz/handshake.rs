// SPDX-License-Identifier: GPL-2.0

//! The input starts with a peer's private data, which is taken for a request, an answer and a
//! reject. The rest chooses this end's settings, and further refusals.

use crate::{
    common::{EXTENSIONS, LOCAL, PEER},
    input::{Input, ORDERS},
    Reached,
};
use proto::{
    cause::Cause,
    handshake::{Agreement, Attempt, HandshakeError, Host, Limits, Refusal, Request},
    sizing::{MAX_DEPTH, MIN_DEPTH},
    wire::{
        self, decode, Body, ConnParams, Endpoint, Envelope, Extensions, Reason, Reject,
        RemoteBuffer, HANDSHAKE_SIZE, MAX_FRAGMENTS, MESSAGE_SIZE, VERSION,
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

/// The endpoint that a message `named`, unless the input wants another NID or incarnation.
fn endpoint(named: Endpoint, input: &mut Input<'_>) -> Endpoint {
    let mut endpoint = named;
    match input.within(0..=7) {
        6 => endpoint.nid.0 ^= 1 << input.within(0..=63),
        7 => endpoint.incarnation = input.any(),
        _ => {}
    }
    endpoint
}

fn from_bits(bits: u8) -> Extensions {
    EXTENSIONS[usize::from(bits & 3)]
}

fn addressed(private: &[u8]) -> (Endpoint, Endpoint) {
    decode(private).map_or((PEER, LOCAL), |m| (m.envelope.from, m.envelope.to))
}

fn is_within(params: ConnParams, depth: u16, fragments: u16) -> bool {
    (MIN_DEPTH..=depth).contains(&params.depth)
        && (1..=fragments).contains(&params.fragments)
        && params.message_size as usize <= MESSAGE_SIZE
}

fn asked(attempt: &Attempt) -> ConnParams {
    match attempt.request(LOCAL, PEER.nid).1 {
        Body::ConnReq(params) => params,
        other => panic!("connected with {other:?}"),
    }
}

fn encoded((envelope, body): (Envelope, Body<RemoteBuffer>), input: &mut Input<'_>) -> Vec<u8> {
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
        endpoint: endpoint(addressed(private).1, input),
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
        Err(error) => {
            assert_eq!(error.reject(None), Reject::bare(Reason::FATAL));
            return explain(Cause::Handshake(error));
        }
    };

    let Request {
        from,
        to,
        params,
        extensions,
    } = request;
    let offer = if private[7] >> 4 == 0xa {
        private[7]
    } else {
        0
    };
    assert_eq!(extensions, from_bits(offer));
    if extensions != Extensions::NONE {
        reached.mark("offered extensions");
    }
    let deepest = [MAX_DEPTH, host.depth][usize::from(host.rejects_are_read)];
    let in_order = to.nid == host.endpoint.nid
        && (to.incarnation == 0 || to == host.endpoint)
        && from.nid.0 >> 32 == to.nid.0 >> 32
        && is_within(params, deepest, MAX_FRAGMENTS);
    let validated = request.validate(&host);
    assert_eq!(validated.is_ok(), in_order, "{request:?} at {host:?}");
    match validated.and_then(|()| request.grant(&host, queue_pair)) {
        Ok((envelope, body)) => {
            assert_eq!((envelope.from, envelope.to), (host.endpoint, from));
            assert_eq!(envelope.credits, 0);
            let granted = ConnParams {
                depth: params.depth.min(queue_pair),
                fragments: params.fragments,
                message_size: MESSAGE_SIZE as u32,
            };
            assert_eq!(body, Body::ConnAck(granted));
            reached.mark("granted");
            if granted.depth < params.depth {
                // The C driver survives a lowered depth only up to here.
                assert!(!host.rejects_are_read && params.depth <= 72);
                reached.mark("lowered");
            }
        }
        Err(error) => {
            assert!(!in_order || queue_pair < params.depth, "{error:?}");
            let reject = error.reject(Some(&host));
            assert_eq!(reject.incarnation, host.endpoint.incarnation);
            assert!(is_within(reject.params, MAX_DEPTH, MAX_FRAGMENTS));
            // A reject that invites another request says what to ask for instead.
            match reject.reason {
                Reason::DEPTH => assert!(reject.params.depth < params.depth),
                Reason::FRAGMENTS => assert!(reject.params.fragments < params.fragments),
                Reason::STALE => assert_ne!(reject.incarnation, to.incarnation),
                reason => assert_eq!(reason, Reason::FATAL),
            }
            explain(Cause::Handshake(error));
            reached.mark("rejected");
        }
    }
}

/// An answer is taken exactly if it is the peer's, for this NI, and within what was asked.
fn confirm(private: &[u8], input: &mut Input<'_>, reached: &mut Reached) {
    let (from, to) = addressed(private);
    let (called, local) = (endpoint(from, input).nid, endpoint(to, input));
    let mut attempt = Attempt::new(depth(input), 0);
    let offer = !input.any::<u8>();
    attempt.extensions = from_bits(offer);
    let granted = match private.get(HANDSHAKE_SIZE..) {
        Some([magic @ .., bits]) if magic == b"o2ibext" => *bits,
        _ => 0,
    };
    let expected = match decode(private).map(|message| message.body) {
        Ok(Body::ConnAck(params))
            if is_within(params, attempt.depth, asked(&attempt).fragments) =>
        {
            ((from.nid, to) == (called, local)).then_some(Agreement {
                peer: from,
                depth: params.depth,
                extensions: from_bits(offer & granted),
            })
        }
        _ => None,
    };
    let confirmed = attempt.confirm(private, local, called);
    assert_eq!(confirmed.ok(), expected);
    match confirmed {
        Ok(Agreement {
            extensions: Extensions::NONE,
            ..
        }) => reached.mark("confirmed"),
        Ok(_) => reached.mark("confirmed extensions"),
        Err(error) => explain(Cause::Handshake(error)),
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
    if let Err(error) = verdict {
        assert!(error.is_crowding() && !error.is_negotiation());
        let refusal = Refusal::Driver(error.reject(None));
        let again = Attempt::new(MAX_DEPTH, Millis::MAX).retry(&refusal, false, 0);
        // Handshakes end by themselves, and a host's connections do not.
        assert_eq!(again.is_some(), has_room(per_host, held), "{error:?}");
        assert!(again.is_none_or(|attempt| attempt.pause > 0), "unpaced");
        explain(Cause::Handshake(error));
        reached.mark("crowded");
    }
}

/// Two of these drivers agree, at once, on the greatest depth and the extensions that both can have.
fn meet(input: &mut Input<'_>, reached: &mut Reached) {
    let host = Host {
        endpoint: PEER,
        depth: depth(input),
        rejects_are_read: input.any(),
    };
    let (mut attempt, device) = (Attempt::new(depth(input), 1), depth(input));
    let [offered, supported] = [(); 2].map(|()| input.any::<u8>());
    attempt.extensions = from_bits(offered);
    let mut best = attempt.depth.min(device);
    if host.rejects_are_read {
        best = best.min(host.depth);
    }
    // `peer_credits` can cost one reject, and the device another.
    for mark in ["met", "met after one reject", "met after two rejects"] {
        let data = encoded(attempt.request(LOCAL, PEER.nid), input);
        let request = Request::read(&data, 1023, true).unwrap();
        let depth = device.min(request.params.depth);
        let validated = request.validate(&host);
        let error: HandshakeError = match validated.and_then(|()| request.grant(&host, depth)) {
            Ok(answer) => {
                let mut data = encoded(answer, input);
                let granted = request.extensions.common(from_bits(supported));
                data.extend(granted.trailer().into_iter().flatten());
                let extensions = from_bits(offered & supported);
                let expected = Agreement {
                    peer: PEER,
                    depth,
                    extensions,
                };
                let agreed = attempt.confirm(&data, LOCAL, PEER.nid);
                assert_eq!((agreed, depth, granted), (Ok(expected), best, extensions));
                return reached.mark(mark);
            }
            Err(error) => error,
        };
        assert!(error.is_negotiation());
        let mut data = [0; Reject::SIZE];
        let reject = error.reject(Some(&host));
        reject.encode(&mut data, input.pick(&ORDERS)).unwrap();
        let refusal = Refusal::Driver(Reject::decode(&data).unwrap());
        attempt = attempt.retry(&refusal, false, 0).expect("gave up");
    }
    panic!("no agreement with {host:?}");
}

/// How a peer refuses a request for `params`. [`None`] is a source port that is in use.
fn refusal(private: &[u8], params: ConnParams, input: &mut Input<'_>) -> Option<Refusal> {
    let mut reject = Reject::bare(Reason::DEPTH);
    reject.params = params;
    match input.within(0..=15) {
        0..=3 => reject.params.depth = params.depth.wrapping_sub(input.within(0..=8) ^ 1),
        4..=7 => {
            reject.reason = Reason::FRAGMENTS;
            reject.params.fragments = input.pick(&[params.fragments - 1, 257, 256, 258, 1]);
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
    let mut attempt = Attempt::new(depth(input), give_up);
    attempt.extensions = Extensions::ALL;
    // Seven pauses are shorter than a second, and each pause can undo one step down.
    let most = u64::from(MAX_DEPTH + MAX_FRAGMENTS) + 2 * (7 + seconds);

    for _ in 0..most {
        let before = asked(&attempt);
        let refusal = refusal(private, before, input);
        let connected = input.one_in(16);
        now = now.saturating_add(input.pick(&[0, 0, 1, 300]));
        let next = match &refusal {
            Some(refusal) => attempt.retry(refusal, connected, now),
            None => attempt.repeat(now),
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
        assert_eq!(next.extensions, Extensions::ALL);
        let after = asked(&next);
        assert!(is_within(after, before.depth, MAX_FRAGMENTS));
        assert!((attempt.pause..=1000).contains(&next.pause));
        if after.depth < before.depth || after.fragments < before.fragments {
            reached.mark("asked for less");
        } else {
            assert!(next.pause >= (2 * attempt.pause).clamp(10, 1000), "unpaced");
            reached.mark("paused");
        }
        now += next.pause;
        assert!(now < give_up, "an attempt after the timeout");
        attempt = next;
    }
    panic!("the retries do not end");
}
