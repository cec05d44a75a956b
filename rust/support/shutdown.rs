// SPDX-License-Identifier: GPL-2.0

//! Waiting until nobody uses something any more.

use super::{compat::Completion, memory::gfp, prelude::*};
use kernel::sync::Arc;

struct Signal(Arc<Completion>);

impl Drop for Signal {
    fn drop(&mut self) {
        self.0.complete_all();
    }
}

/// Keeps its [`ShutdownWait`] waiting. A reference may be cloned and dropped in any context.
#[derive(Clone)]
pub(crate) struct ShutdownRef {
    _signal: Arc<Signal>,
}

/// Sleeps, when it is dropped, until every [`ShutdownRef`] to it is gone.
pub(crate) struct ShutdownWait(Arc<Completion>);

/// Makes a wait and its first reference.
pub(crate) fn pair() -> Result<(ShutdownWait, ShutdownRef)> {
    let released = Arc::pin_init(Completion::new(), gfp()?)?;
    let signal = Arc::new(Signal(released.clone()), gfp()?)?;
    Ok((ShutdownWait(released), ShutdownRef { _signal: signal }))
}

impl Drop for ShutdownWait {
    fn drop(&mut self) {
        self.0.wait_for_completion();
    }
}
