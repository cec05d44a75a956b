// SPDX-License-Identifier: GPL-2.0

//! The end of a message.

use kernel::{
    bindings::{pid_t, MAX_ERRNO},
    rbtree::{RBTree, RBTreeNode},
};

use crate::{
    compat::prelude::*,
    header::Verdict,
    msg::{self, Entry, Msg, MsgId, Outcome, Role},
    receive,
    stats::{violation, MAX_HEALTH, STATS},
};

/// The finalized messages of an NI, and the threads that work on them.
///
/// Completing a message calls the driver, which may finalize more. A thread that is already here
/// only queues those, so the stack stays shallow.
pub(crate) struct Finalizers {
    queue: RBTree<MsgId, Entry>,
    threads: [Option<pid_t>; 16],
}

impl Finalizers {
    pub(crate) fn new() -> Self {
        Self {
            queue: RBTree::new(),
            threads: Default::default(),
        }
    }

    /// Queues a message, and returns whether `thread` must now empty the queue.
    fn push(&mut self, node: RBTreeNode<MsgId, Entry>, thread: pid_t) -> bool {
        self.queue.insert(node);
        if self.threads.contains(&Some(thread)) {
            return false;
        }
        let free = self.threads.iter_mut().find(|slot| slot.is_none());
        free.map(|slot| *slot = Some(thread)).is_some()
    }

    /// Takes the next message, or relieves `thread` if there is none.
    fn pop(&mut self, thread: pid_t) -> Option<Entry> {
        let first = self.queue.keys().next().copied();
        if let Some(first) = first {
            return self.queue.remove(&first);
        }
        if let Some(slot) = self.threads.iter_mut().find(|slot| **slot == Some(thread)) {
            *slot = None;
        }
        None
    }
}

fn checked_outcome(status: c_int, health: u32) -> Outcome {
    let in_range = status <= 0 && status.unsigned_abs() <= MAX_ERRNO;
    if !in_range || health > MAX_HEALTH || (status == 0) != (health == 0) {
        violation!("finalized with status {} and health {}", status, health);
    }

    let status = match status {
        0 => Ok(()),
        _ if in_range => Err(Error::from_errno(status)),
        _ => Err(EIO),
    };
    Outcome { status, health }
}

pub(crate) fn finalize(id: MsgId, status: c_int, health: u32) {
    let outcome = checked_outcome(status, health);
    let Some((msg, node)) = msg::withdraw(id, outcome) else {
        violation!("a message was finalized twice, or never was the driver's");
        return;
    };
    if let Some(buffer) = &msg.buffer {
        buffer.check_decoys();
    }
    // Whatever still reads these pages now sends bytes that the other end finds wrong.
    if let Some(source) = msg.source() {
        source.overwrite();
    }
    let ni = msg.ni.clone();
    drop(msg);

    if let Err(error) = outcome.status {
        STATS.count_failure(error, health);
    }

    let thread = crate::sync::thread();
    if !ni.finalizers.lock().push(node, thread) {
        return;
    }
    loop {
        let Some(entry) = ni.finalizers.lock().pop(thread) else {
            break;
        };
        complete(&entry.msg, entry.outcome);
    }
}

fn complete(msg: &Msg, outcome: Outcome) {
    match &msg.role {
        Role::Request(command) => command.request_ended(msg, outcome),
        Role::Ack(command) => command.ack_ended(msg, outcome),
        Role::ReplySink { command, .. } => command.reply_ended(msg, outcome),
        Role::PutSink => put_ended(msg, outcome),
        Role::Answer | Role::GetSource => {}
    }
}

fn put_ended(msg: &Msg, outcome: Outcome) {
    let received = outcome.status.ok().map(|()| msg.len());
    let sink = msg.buffer.as_ref();
    let verdict = if sink.is_some_and(|sink| msg.ni.quarantine.admit(sink, received)) {
        Verdict::Received
    } else {
        Verdict::WrongBytes
    };

    // Like LNet, do not acknowledge a receive that failed.
    if let Some(received) = received {
        receive::send_ack(&msg.ni, msg.header.ack(verdict, received));
    }
    receive::resume_after(&msg.ni, msg.id);
}
