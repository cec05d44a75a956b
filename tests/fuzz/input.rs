// SPDX-License-Identifier: GPL-2.0

//! The fuzzer's bytes as choices. When they run out, every choice is the first or zero.

use arbitrary::{unstructured::Int, Arbitrary, Unstructured};
use proto::wire::Order;
use std::ops::RangeInclusive;

pub const ORDERS: [Order; 2] = [Order::Native, Order::Swapped];

pub struct Input<'a>(Unstructured<'a>);

impl<'a> Input<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        Self(Unstructured::new(data))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn any<T: Arbitrary<'a> + Default>(&mut self) -> T {
        self.0.arbitrary().unwrap_or_default()
    }

    pub fn within<T: Int>(&mut self, range: RangeInclusive<T>) -> T {
        self.0.int_in_range(range).unwrap()
    }

    pub fn one_in(&mut self, times: u8) -> bool {
        self.within(1..=times) == times
    }

    /// An index into `len` things, if there are any.
    pub fn index(&mut self, len: usize) -> Option<usize> {
        self.0.choose_index(len).ok()
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *self.0.choose(choices).unwrap()
    }
}
