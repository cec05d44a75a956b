// SPDX-License-Identifier: GPL-2.0

use proto::free_list::{Fifo, FreeList};
use std::collections::VecDeque;

struct Queue(VecDeque<u32>, usize);

impl Fifo for Queue {
    type Item = u32;

    fn fill(&self) -> (usize, usize) {
        (self.0.len(), self.1)
    }

    fn push(&mut self, item: u32) -> Result<(), u32> {
        (self.0.len() < self.1)
            .then(|| self.0.push_back(item))
            .ok_or(item)
    }

    fn pop(&mut self) -> Option<u32> {
        self.0.pop_front()
    }
}

const RESERVE: usize = 8;

fn list() -> FreeList<Queue> {
    let mut numbers = 0..;
    FreeList::new(Queue(VecDeque::new(), RESERVE), || numbers.next().ok_or(())).unwrap()
}

/// Does what the resizer would.
fn grow(list: &mut FreeList<Queue>) {
    while list.is_short() {
        if let Some(room) = list.room_needed() {
            list.move_to(Queue(VecDeque::new(), room));
        }
        list.add(0);
    }
}

/// Takes `count` items and gives them back. Says how often it had to wait.
fn burst(list: &mut FreeList<Queue>, count: usize) -> usize {
    let (mut taken, mut waits) = (Vec::new(), 0);
    while taken.len() < count {
        if !list.offers(0) {
            waits += 1;
            grow(list);
        }
        taken.push(list.take());
    }
    taken.into_iter().for_each(|item| list.put(item));
    waits
}

#[test]
fn the_item_that_has_been_idle_longest_is_taken_first() {
    let mut list = list();
    let first = list.take();
    list.put(first);
    let order = Vec::from_iter(std::iter::from_fn(|| list.take()));
    assert_eq!(order, [1, 2, 3, 4, 5, 6, 7, 0]);
}

#[test]
fn a_burst_waits_once_for_each_batch_and_its_repetition_never() {
    let mut list = list();
    assert_eq!(burst(&mut list, 255), 6);
    assert_eq!(list.counts(), (256, 256));
    assert_eq!(burst(&mut list, 255), 0);
}

#[test]
fn only_what_no_burst_has_needed_since_the_last_look_is_surplus() {
    let mut list = list();
    burst(&mut list, 255);
    assert_eq!(list.surplus(), 0);
    burst(&mut list, 100);
    assert_eq!(list.surplus(), 256 - 100 - RESERVE);
    assert_eq!(list.surplus(), 256 - RESERVE);

    while list.discard().is_some() {}
    assert_eq!(list.counts(), (RESERVE, RESERVE));
    assert!(!list.has_grown() && !list.is_short());
}

#[test]
fn lost_items_are_replaced() {
    let mut list = list();
    list.take();
    list.forget(1);
    assert!(list.is_low());
    grow(&mut list);
    assert_eq!(list.counts(), (RESERVE, RESERVE));
}
