// SPDX-License-Identifier: GPL-2.0

use proto::{
    code::Code,
    history::Stage,
    report::{Limiter, PeerTotals},
    tally::Tally,
    totals::{Durations, Resource},
};

#[test]
fn a_peer_is_out_of_reach_from_the_failure_of_its_last_connection_until_the_next_opens() {
    let mut peer = PeerTotals::default();
    peer.opened(0);
    peer.opened(0);
    peer.ended(Stage::Open, Code::WorkRequest, true, 100);
    assert_eq!(peer.report.outages.current(150), None);
    peer.ended(Stage::Open, Code::WorkRequest, true, 200);
    peer.ended(Stage::Connecting, Code::NoAddress, true, 300);
    peer.opened(900);
    let Durations { count, total, .. } = peer.report.outages.durations(2000);
    assert_eq!((count, total), (1, 700));
}

#[test]
fn a_failed_request_of_the_peer_s_begins_no_outage() {
    let mut peer = PeerTotals::default();
    peer.ended(Stage::Accepting, Code::TimeoutHandshake, true, 100);
    assert_eq!(peer.report.outages.current(200), None);
}

#[test]
fn a_lowered_depth_is_news_once_and_the_peer_is_not_blamed_for_the_device_s() {
    let mut peer = PeerTotals::default();
    let news = [
        (16, Limiter::Device),
        (16, Limiter::Device),
        (16, Limiter::Peer),
        (8, Limiter::Peer),
        (8, Limiter::Peer),
    ]
    .map(|(depth, limiter)| peer.note_depth(depth, limiter));
    assert_eq!(news, [true, false, false, true, false]);
}

#[test]
fn a_queue_goes_on_waiting_for_a_region_while_its_first_message_is_mapped() {
    let (mut tally, mut peer) = (Tally::default(), PeerTotals::default());
    for (now, sources) in [
        (100, (Some(Resource::Region), 2)),
        (110, (None, 2)),
        (130, (None, 0)),
    ] {
        tally.count_waits(
            [(None, 0), (None, 0), sources, (None, 0)],
            || now,
            || &mut peer,
        );
    }
    let Durations { count, total, .. } = peer.report.totals.waits_for(Resource::Region).durations;
    assert_eq!((count, total), (2, 60));
    assert!(!tally.has_waits());
}

#[test]
fn traffic_is_added_once_and_the_lock_is_not_taken_for_nothing() {
    let (mut tally, mut peer) = (Tally::default(), PeerTotals::default());
    tally.recent().sent(100);
    tally.count_traffic(|| &mut peer);
    tally.count_traffic(|| -> &mut PeerTotals { panic!("locked") });
    assert_eq!(peer.report.totals.traffic.bytes_sent, 100);
    assert_eq!(tally.traffic(), peer.report.totals.traffic);
}
