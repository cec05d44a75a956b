// SPDX-License-Identifier: GPL-2.0

//! The five types that long messages add, and how a payload is divided among them.

use crate::{
    common::{sink::map_sink, *},
    layout::swapped,
};
use proto::wire::{self, decode, Body, Cookie, Envelope, Malformed, Order, Part};

#[test]
fn each_type_has_its_layout_in_either_byte_order() {
    let (one, two) = (Cookie(*b"cookie 1"), Cookie(*b"cookie 2"));
    let full = Vec::from_iter((0..FIRST_ROOM).map(|at| (at % 251) as u8));
    let envelope = Envelope {
        from: PEER,
        to: LOCAL,
        credits: 0,
    };
    let (put, get) = (lnet_header(LNET_PUT, 9000), lnet_header(LNET_GET, 0));
    let next = Body::ImmediateNext { at: 8072, len: 4 };
    let request = Body::SinkReq {
        sink: one,
        source: two,
    };
    for (native, body, size, payload) in [
        (
            immediate_first(9000, &full),
            Body::ImmediateFirst(put),
            8192,
            &full[..],
        ),
        (immediate_next(8072, b"next"), next, 60, b"next"),
        (
            short_get(one.0, 5000),
            Body::ShortGet(get, one, 5000),
            132,
            b"",
        ),
        (get_data(one.0, b"data"), Body::GetData(one, 4), 64, b"data"),
        (sink_req(one.0, two.0), request, 64, b""),
    ] {
        assert_eq!((body.size(), body.is_extension()), (size, true));
        let place = body.part().map_or(0..0, |part| part.range());
        for (order, expected) in [(Order::Swapped, swapped(&native)), (Order::Native, native)] {
            let read = decode(&expected).unwrap();
            assert_eq!(
                (read.envelope, map_sink(read.body, |_| None)),
                (envelope, Some(body))
            );
            assert_eq!(decode(&expected[..size - 1]), Err(Malformed::Truncated));

            let mut bytes = vec![0xee; size];
            wire::encode(&mut bytes, order, &envelope, &body).unwrap();
            bytes[place.clone()].copy_from_slice(payload);
            assert!(bytes == expected, "{}, {order:?}", body.name());
        }
    }
}

#[test]
fn every_part_but_the_last_fills_its_message() {
    for (total, expected) in [
        (0, &[(0, 120..120)][..]),
        (8072, &[(0, 120..8192)]),
        (8073, &[(0, 120..8192), (8072, 56..57)]),
        (16_208, &[(0, 120..8192), (8072, 56..8192)]),
        (
            17_408,
            &[(0, 120..8192), (8072, 56..8192), (16_208, 56..1256)],
        ),
    ] {
        let parts = Vec::from_iter(Part::all(total).map(|part| (part.at, part.range())));
        assert_eq!(parts, expected);
    }
    assert_eq!(
        (wire::MAX_CHAINED, wire::MAX_GET_DATA),
        (CHAIN_ROOM, DATA_ROOM)
    );
    assert_eq!(Part::all(wire::MAX_CHAINED).count(), wire::MAX_PARTS);
}

#[test]
fn a_length_beyond_the_bytes_received_is_truncation() {
    for (bytes, offset) in [
        (immediate_next(0, b"next"), 52),
        (get_data([0; 8], b"data"), 56),
    ] {
        for len in [5, u32::MAX] {
            let overstated = patched(bytes.clone(), offset, &len.to_ne_bytes());
            assert_eq!(decode(&overstated), Err(Malformed::Truncated));
        }
    }
}
