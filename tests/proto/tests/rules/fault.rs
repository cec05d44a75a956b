// SPDX-License-Identifier: GPL-2.0

//! Which of a queue pair's failures is reported.

use proto::{
    cause::Cause,
    fault::{FailedRequest, Fault},
};

const FLUSH: FailedRequest = FailedRequest {
    receive: true,
    flushed: true,
    local: false,
    status: "flushed",
};
const PROTECTION: FailedRequest = FailedRequest {
    receive: false,
    flushed: false,
    local: true,
    status: "protection",
};
const EVENT: Cause = Cause::Event {
    name: "fatal",
    local: true,
};

fn completion(request: &'static str, status: &'static str, local: bool) -> Cause {
    Cause::Completion {
        request,
        status,
        local,
    }
}

#[test]
fn a_flush_gives_way_to_what_explains_it() {
    let table: [(&[_], _, _, _); 7] = [
        (
            &[FLUSH],
            false,
            None,
            completion("receive", "flushed", false),
        ),
        (
            &[FLUSH, PROTECTION, FLUSH],
            false,
            None,
            completion("send", "protection", true),
        ),
        (&[FLUSH], false, Some(EVENT), EVENT),
        (
            &[PROTECTION],
            false,
            Some(EVENT),
            completion("send", "protection", true),
        ),
        (&[], false, Some(EVENT), EVENT),
        (&[FLUSH, PROTECTION], true, None, Cause::Disconnected),
        (
            &[PROTECTION],
            true,
            None,
            completion("send", "protection", false),
        ),
    ];
    for (requests, iwarp, event, expected) in table {
        let mut fault = Fault::default();
        for &failed in requests {
            fault.request_failed(failed, iwarp);
        }
        assert_eq!(fault.take(event), Some(expected), "{requests:?}");
        assert_eq!(fault.take(event), None, "told twice");
    }
}
