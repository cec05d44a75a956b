// SPDX-License-Identifier: GPL-2.0

//! When an NI is out of service.

use proto::outage::{next_look, DeviceState, Outage};

#[test]
fn the_deepest_fault_is_the_one_named() {
    let device = |superseded, fatal, active| {
        Some(DeviceState {
            superseded,
            unserved: false,
            fatal,
            active,
        })
    };
    let unserved = device(false, false, true).map(|state| DeviceState {
        unserved: true,
        ..state
    });
    #[rustfmt::skip]
    let table = [
        (None, None, Some(Outage::DeviceRemoved)),
        (None, device(false, false, true), Some(Outage::AddressGone)),
        (Some(false), None, Some(Outage::DeviceRemoved)),
        (Some(false), device(true, true, false), Some(Outage::DeviceChanged)),
        (Some(false), device(false, true, false), Some(Outage::DeviceFatal)),
        (Some(false), device(false, false, false), Some(Outage::LinkDown)),
        (Some(true), device(false, false, false), Some(Outage::PortDown)),
        (Some(false), unserved, Some(Outage::LinkDown)),
        (Some(true), unserved, Some(Outage::Unserved)),
        (Some(true), device(false, false, true), None),
    ];
    for (carrier, device, outage) in table {
        assert_eq!(
            Outage::of(carrier, device),
            outage,
            "{carrier:?} {device:?}"
        );
    }
}

#[test]
fn a_settled_node_polls_only_for_failover() {
    assert_eq!(next_look(false, false), None);
    assert_eq!(next_look(false, true), Some(10_000));
    assert_eq!(next_look(true, false), Some(1000));
    assert_eq!(next_look(true, true), Some(1000));
}

#[test]
fn only_the_loss_of_the_device_ends_connections() {
    for (outage, ends) in [
        (Outage::DeviceRemoved, true),
        (Outage::DeviceFatal, true),
        (Outage::DeviceChanged, false),
        (Outage::AddressGone, false),
        (Outage::LinkDown, false),
        (Outage::PortDown, false),
        (Outage::Unserved, false),
    ] {
        assert_eq!(outage.ends_connections(), ends, "{outage:?}");
    }
}
