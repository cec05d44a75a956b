// SPDX-License-Identifier: GPL-2.0

use proto::{
    failure::errno::{EADDRINUSE, EADDRNOTAVAIL, EEXIST, ENETDOWN, ENODEV, ENOMEM},
    start::{self, Interface},
};

type StartError = start::StartError<&'static str>;

#[test]
fn lnet_s_one_error_is_explained_by_the_interface() {
    for (interface, errno, words) in [
        (Interface::Missing, ENODEV, "no such interface"),
        (Interface::Unnamed, EADDRNOTAVAIL, "the NID's address"),
        (Interface::Down, ENETDOWN, "it is down"),
        (
            Interface::Up { has_address: false },
            EADDRNOTAVAIL,
            "no IPv4 address",
        ),
        (
            Interface::Up { has_address: true },
            ENODEV,
            "LNet offers no address",
        ),
    ] {
        let error = StartError::of_bind(ENODEV, interface);
        assert_eq!(error.errno(), errno, "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
    assert_eq!(StartError::of_bind(ENOMEM, Interface::Down).errno(), ENOMEM);
}

#[test]
fn lnet_is_never_told_eexist() {
    for error in [StartError::Duplicate, StartError::of_listen(EEXIST, 987)] {
        assert_eq!(error.errno(), EADDRINUSE);
    }
}
