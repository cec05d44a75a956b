// SPDX-License-Identifier: GPL-2.0

//! NIDs, as LNet writes and compares them.

use proto::nid::Nid;
use std::net::Ipv4Addr;

#[test]
fn a_nid_reads_as_in_lnetctl() {
    for (nid, text) in [
        (0x0005_0000_c0a8_0102, "192.168.1.2@o2ib"),
        (0x0005_0001_0a00_00ff, "10.0.0.255@o2ib1"),
        (0x0005_ffff_0000_0000, "0.0.0.0@o2ib65535"),
        (0x0002_0003_0a00_0001, "10.0.0.1@<2:3>"),
    ] {
        assert_eq!(Nid(nid).to_string(), text);
    }
    let address = Nid(0x0005_0007_c0a8_0102).address();
    assert_eq!(address, Ipv4Addr::new(192, 168, 1, 2));
}

#[test]
fn a_net_is_a_driver_and_a_number() {
    let nid = Nid(0x0005_0001_0a00_0001);
    assert!(nid.same_net(Nid(0x0005_0001_ffff_ffff)));
    assert!(!nid.same_net(Nid(0x0005_0000_0a00_0001)));
    assert!(!nid.same_net(Nid(0x0002_0001_0a00_0001)));
    assert!(!nid.same_net(Nid::ANY));
}
