// SPDX-License-Identifier: GPL-2.0

//! Dropping a value on a workqueue.

use super::task::{Actor, Flow, Spawner, Starter};
use super::{memory::gfp, prelude::*};

struct Bin<T>(Option<T>);

impl<T: Send> Actor for Bin<T> {
    fn run(&mut self) -> Flow {
        Flow::Done
    }
}

/// All that it takes to drop one `T` elsewhere, allocated ahead.
pub(crate) struct Disposal<T> {
    bin: KBox<Bin<T>>,
    starter: Starter,
}

impl<T: Send + 'static> Disposal<T> {
    pub(crate) fn new(spawner: &Spawner) -> Result<Self> {
        let (_, starter) = spawner.task(None)?;
        let bin = KBox::new(Bin(None), gfp()?)?;
        Ok(Self { bin, starter })
    }

    pub(crate) fn dispose(mut self, value: T) {
        self.bin.0 = Some(value);
        self.starter.start(self.bin);
    }
}
