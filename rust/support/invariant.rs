// SPDX-License-Identifier: GPL-2.0

//! Reporting states that should be impossible. A kernel warning is not used, since it would stop a
//! node that has `panic_on_warn`.

use super::{
    atomic::{Atomic, Relaxed},
    errno::ENOTRECOVERABLE,
    log::log,
    prelude::*,
};

static COUNT: Atomic<u64> = Atomic::new(0);

/// Counts a broken invariant, and logs the first. Gives the error with which to close the connection.
#[cold]
pub(crate) fn report(module: &str, line: u32) -> Error {
    if COUNT.fetch_add(1, Relaxed) == 0 {
        log!(
            pr_err,
            "an invariant is broken in {module}, line {line}; report this bug with the first log line"
        );
    }
    ENOTRECOVERABLE.into()
}

/// How many broken invariants have been reported since the module was loaded.
pub(crate) fn count() -> u64 {
    COUNT.load(Relaxed)
}

/// Reports a broken invariant at this place, and gives the error with which to close the
/// connection.
macro_rules! broken {
    () => {
        $crate::support::invariant::report(module_path!(), line!())
    };
}
pub(crate) use broken;
