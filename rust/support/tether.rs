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

/// Holds up its [`Anchor`]. It may be cloned and dropped in any context.
#[derive(Clone)]
pub(crate) struct Tether {
    _signal: Arc<Signal>,
}

/// Sleeps, when it is dropped, until every [`Tether`] to it is gone.
pub(crate) struct Anchor(Arc<Completion>);

/// Makes an anchor and its first tether.
pub(crate) fn pair() -> Result<(Anchor, Tether)> {
    let released = Arc::pin_init(Completion::new(), gfp()?)?;
    let signal = Arc::new(Signal(released.clone()), gfp()?)?;
    Ok((Anchor(released), Tether { _signal: signal }))
}

impl Drop for Anchor {
    fn drop(&mut self) {
        self.0.wait_for_completion();
    }
}
