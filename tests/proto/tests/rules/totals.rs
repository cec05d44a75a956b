// SPDX-License-Identifier: GPL-2.0

use proto::{
    code::Code,
    totals::{Durations, Histogram, Moved, Outages, QueueLength, Resource, Totals, Waits},
};

const fn durations(count: u64, total: u64, max: u64) -> Durations {
    Durations { count, total, max }
}

#[test]
fn a_latency_is_in_the_first_bucket_that_takes_it() {
    for (latency, bound) in [
        (0, Some(16)),
        (16, Some(16)),
        (17, Some(32)),
        (32, Some(32)),
        (1025, Some(2048)),
        (1 << 25, Some(1 << 25)),
        ((1 << 25) + 1, None),
        (u64::MAX, None),
    ] {
        let mut histogram = Histogram::default();
        histogram.record(latency);
        assert_eq!(
            Vec::from_iter(histogram.buckets()),
            [(bound, 1)],
            "{latency}"
        );
    }
}

#[test]
fn a_queue_s_length_gives_the_sum_of_its_waits() {
    let (mut queue, mut waits) = (QueueLength::default(), Waits::default());
    // They wait from 100 to 130, from 110 to 160, and from 900 to 905.
    for (now, len) in [
        (100, 1),
        (110, 2),
        (120, 2),
        (115, 2),
        (130, 1),
        (160, 0),
        (900, 1),
        (905, 0),
    ] {
        queue.set(len, now, &mut waits);
    }
    assert_eq!(waits.durations, durations(3, 85, 60));
    assert_eq!(waits.max_waiting, 2);
}

#[test]
fn a_sampled_queue_is_not_charged_for_messages_that_vanish() {
    let (mut queue, mut waits) = (QueueLength::default(), Waits::default());
    for (now, len) in [(100, 5), (110, 4), (120, 6), (1_000_000, 0)] {
        queue.sample(len, now, &mut waits);
    }
    assert_eq!(waits.durations, durations(8, 70, 20));
}

#[test]
fn an_outage_counts_from_its_first_failure_and_while_it_lasts() {
    let mut outages = Outages::default();
    outages.end(5);
    assert!(outages.begin(10) && !outages.begin(20));
    assert_eq!(
        (outages.durations(30), outages.current(30)),
        (durations(1, 20, 20), Some(20))
    );
    outages.end(40);
    outages.begin(100);
    outages.end(105);
    assert_eq!(
        (outages.durations(999), outages.current(999)),
        (durations(2, 35, 30), None)
    );
}

#[test]
fn merging_totals_is_like_counting_in_one() {
    let count = |totals: &mut Totals, number: u32| {
        totals.traffic.sent(number);
        totals.traffic.received(2 * number);
        for moved in [
            Moved::Failed,
            Moved::InMessages,
            Moved::In(number),
            Moved::Out(7),
        ] {
            totals.traffic.ended(moved);
            totals.record_latency(moved, (100 * number).into());
        }
        totals.connects += 2;
        totals.closes.record(Code::Requested);
        totals.failed_handshakes.record(Code::RejectedMtu);
        let mut queue = QueueLength::default();
        queue.set(number, 0, totals.waits_for(Resource::Slot));
        queue.set(0, number.into(), totals.waits_for(Resource::Slot));
    };
    let [mut whole, mut first, mut second] = [(); 3].map(|()| Totals::default());
    for (part, number) in [(&mut first, 9), (&mut second, 3)] {
        count(part, number);
        count(&mut whole, number);
    }
    first.merge(&second);
    assert_eq!((first.connections(), first.traffic.rdma_bytes), (2, 26));
    assert_eq!(first, whole);
}
