// SPDX-License-Identifier: GPL-2.0

//! The cookies, descriptors and statuses of transfers, and WRITEs that miss their sink.

use super::steps::{at, fatal, harmless, Step, GET_CUE, SIZE};
use super::{closes, survives, Case, Device, TRUNCATED};
use crate::lnet::{GET, PUT};
use crate::message::{Kind::*, *};
use crate::traffic::Traffic;
use anyhow::ensure;

const EMSGSIZE: i32 = -90;
/// All that iWARP tells the driver when the other end's device refuses a WRITE.
const HUNG_UP: &str = "the peer disconnected|a send failed";

pub fn answers_nothing(kind: Kind) -> String {
    format!("a {} that answers nothing", kind.name())
}

/// The driver must end the transfer with a `done` that has `status`.
fn ends_with(
    kind: Kind,
    name: &str,
    change: impl Fn(Message) -> Message + Sync + 'static,
    status: impl Fn(i32) -> bool + Sync + 'static,
) -> Case {
    let (done, cookie) = match kind {
        GetReq => (GetDone, REQUEST_COOKIE),
        _ => (PutDone, SINK_COOKIE),
    };
    at(kind, name, move |session, step| {
        session.send(&change(step.message).with(cookie, ALL_ONES))?;
        let done = session.expect(done)?;
        ensure!(
            done.get(COOKIE) == ALL_ONES && status(done.status()),
            "it ended with {done:x?}"
        );
        survives(session)
    })
}

fn descriptors(kind: Kind, iwarp: bool) -> [Case; 7] {
    let count = |count: u64| {
        let change = move |m: Message| m.with(kind.count(), count).resized(MESSAGE_LIMIT);
        let words = format!("a buffer of {count} fragments");
        fatal(kind, &format!("of {count} fragments"), change, words)
    };
    let denied = if iwarp {
        HUNG_UP
    } else {
        "remote access error"
    };
    let (key, address) = (kind.key(), kind.fragment_address(0));
    #[rustfmt::skip]
    let cases = [
        count(0),
        count(MOST_FRAGMENTS as u64 + 1),
        count(0x1_0001),
        fatal(kind, "with a fragment missing", move |m| m.plus(kind.count(), 1), TRUNCATED),
        fatal(kind, "that wraps", move |m| m.with(address, ALL_ONES), "address wraps around"),
        fatal(kind, "with a wrong key", move |m| m.with(key, 0xffff_ff00), denied),
        fatal(kind, "with a wrong address", move |m| m.with(address, 8), denied),
    ];
    cases
}

fn sink_lengths() -> [Case; 6] {
    let sized = |kind: Kind, first, second| {
        move |m: Message| (m.with(kind.fragment_len(0), first)).with(kind.fragment_len(1), second)
    };
    let half = SIZE as u64 / 2;
    #[rustfmt::skip]
    let cases = [
        fatal(PutAck, "for a byte more", sized(PutAck, half, half + 1), "of 5001 bytes for a"),
        fatal(PutAck, "whose sum wraps", sized(PutAck, ALL_ONES, 2), "of 4294967295 bytes for a"),
        ends_with(PutAck, "for one byte", sized(PutAck, 0, 1), |status| status == 1),
        ends_with(PutAck, "for nothing", sized(PutAck, 0, 0), |status| status == 0),
        ends_with(GetReq, "with a short sink", sized(GetReq, 1, 0), |status| status == EMSGSIZE),
        ends_with(GetReq, "with a vast sink", sized(GetReq, half, ALL_ONES), |status| status > 0),
    ];
    cases
}

fn cookies(kind: Kind) -> [Case; 3] {
    let words = answers_nothing(kind);
    let repeated = at(kind, "twice", move |session, step| {
        session.send(&step.message)?;
        session.send(&step.message)?;
        closes(session, &answers_nothing(kind))
    });
    [
        fatal(kind, "of no cookie", |m| m.with(COOKIE, ALL_ONES), &words),
        // The driver's cookie has the place in its low bytes, and the use of that place above.
        fatal(kind, "of a later use", |m| m.plus(COOKIE, 1 << 16), &words),
        match kind {
            GetDone => repeated.cued(GET_CUE, true),
            _ => repeated,
        },
    ]
}

fn statuses(kind: Kind) -> [Case; 4] {
    let words = format!("a {} of ", kind.name());
    #[rustfmt::skip]
    let cases = [
        fatal(kind, "of a byte more", |m| m.plus(STATUS, 1), &words),
        fatal(kind, "of the most bytes", |m| m.with(STATUS, i32::MAX as u64), &words),
        harmless(kind, "with an errno", |m| m.with(STATUS, -5i64 as u64)),
        harmless(kind, "with the least status", |m| m.with(STATUS, i32::MIN as u64)),
    ];
    cases
}

/// minilnet finds any byte that changes outside a sink, or in one that it has been given back.
fn stray_writes(kind: Kind, device: Device) -> [Case; 4] {
    // rxe reports no refused WRITE to its target, and siw none with a wrong key.
    let words = |key_change| match (device, key_change) {
        (Device::Rxe, _) => "a receive failed",
        (Device::Adapter | Device::Swiotlb, _) | (Device::Siw, 0) => "a WRITE outside the buffers",
        (Device::Siw, _) => HUNG_UP,
    };
    let stray = |name, shift: i64, extra: usize, key_change: u32| {
        let words = words(key_change);
        at(kind, name, move |session, step| {
            let sink = step.sink()?;
            let (data, key) = (vec![0x5a; sink.len + extra], sink.key ^ key_change);
            let address = sink.address.wrapping_add_signed(shift);
            session.endpoint.write(&data, key, address)?;
            closes(session, words)
        })
    };
    let words = words(0);
    let excess = if device == Device::Swiotlb { 4096 } else { 1 };
    let late = at(kind, "before another WRITE", move |session, step| {
        let sink = step.sink()?;
        session.send(&step.message)?;
        // The invalidation is posted no later than the first reply, and so precedes the second.
        session.ping()?;
        session.ping()?;
        let data = vec![0x5a; sink.len];
        session.endpoint.write(&data, sink.key, sink.address)?;
        closes(session, words)
    });
    [
        stray("after a WRITE beyond the sink", 0, excess, 0),
        stray("after a WRITE before the sink", -1, 0, 0),
        stray("after a WRITE with another key", 0, 0, 1),
        match kind {
            GetDone => late.cued(GET_CUE, true),
            _ => late,
        },
    ]
}

fn other_byte_order() -> [Case; 2] {
    let sound = Case::new("transfers in the other byte order", |stage| {
        stage.big_endian = true;
        let mut session = stage.accept()?;
        let mut traffic = Traffic::new(&mut session, 3);
        traffic.start(PUT, SIZE)?;
        traffic.start(GET, SIZE)?;
        traffic.finish(2)?;
        survives(&mut session)
    });
    let faulty = Case::new("GET_REQ of 258 in the other byte order", |stage| {
        stage.big_endian = true;
        let mut session = stage.connect()?;
        let step = Step::reach(&mut session, GetReq)?;
        session.send(&step.message.with(GetReq.count(), 258))?;
        closes(&mut session, "a buffer of 258 fragments")
    });
    [sound.cued("put size=5000&get size=5000", true), faulty]
}

pub fn cases(device: Device) -> Vec<Case> {
    let mut cases = Vec::from(sink_lengths());
    for kind in [PutAck, GetReq] {
        cases.extend(descriptors(kind, device == Device::Siw));
    }
    for kind in [PutAck, PutNak, PutDone, GetDone] {
        cases.extend(cookies(kind));
    }
    for kind in [PutDone, GetDone] {
        cases.extend(statuses(kind));
        cases.extend(stray_writes(kind, device));
    }
    #[rustfmt::skip]
    cases.extend([
        fatal(PutDone, "of a byte less", |m| m.plus(STATUS, -1), "a PUT_DONE of "),
        harmless(PutNak, "with the greatest status", |m| m.with(STATUS, i32::MAX as u64)),
        harmless(PutNak, "with the least status", |m| m.with(STATUS, i32::MIN as u64)),
    ]);
    cases.extend(other_byte_order());
    cases
}
