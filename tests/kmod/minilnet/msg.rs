// SPDX-License-Identifier: GPL-2.0

//! Messages, and the table of those that the driver owns.
//!
//! The driver's handle to a message is not its address but a number that is never reused, so a
//! stale handle finds nothing in the table.

use kernel::{
    rbtree::{RBTree, RBTreeNode},
    sync::Arc,
};

use crate::{
    bindings::{lnh_msg, lnh_pages, lnh_send},
    buffer::{Buffer, NO_PAGES},
    compat::{
        atomic::{Atomic, Relaxed},
        prelude::*,
    },
    driver::Scratch,
    header::{Header, Kind},
    ni::{Ni, NiUse},
    stats::{violation, STATS},
    sync::{Global, IrqSpinLock},
    transfer::Command,
};

/// Identifies a message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MsgId(usize);

impl MsgId {
    fn next() -> Self {
        // Handles look like aligned pointers and are not null.
        static NEXT: Atomic<usize> = Atomic::new(8);
        Self(NEXT.fetch_add(8, Relaxed))
    }

    pub(crate) fn from_handle(handle: *mut lnh_msg) -> Self {
        Self(handle as usize)
    }
}

/// What a message is for.
pub(crate) enum Role {
    /// Sends a PUT or a GET. The buffer is the payload, or the sink of a direct GET.
    Request(Arc<Command>),
    /// Sends an ACK or a REPLY.
    Answer,
    /// Receives a PUT.
    PutSink,
    /// Is the source for a GET that came by RDMA.
    GetSource,
    /// Receives an ACK.
    Ack(Arc<Command>),
    /// Receives the reply to a GET: a REPLY, or what the message `get` fetches by RDMA.
    ReplySink {
        command: Arc<Command>,
        get: Option<MsgId>,
    },
}

pub(crate) struct Msg {
    pub(crate) id: MsgId,
    pub(crate) role: Role,
    /// The header to send, or the one that led to this message.
    pub(crate) header: Header,
    pub(crate) buffer: Option<Arc<Buffer>>,
    /// The bytes of `buffer` that move.
    len: Atomic<u32>,
    /// How often the driver has asked whether to fail it.
    pub(crate) failure_queries: Atomic<u32>,
    pub(crate) scratch: Scratch,
    pub(crate) ni: NiUse,
}

impl Msg {
    pub(crate) fn new(ni: &NiUse, role: Role, header: Header, buffer: Option<Arc<Buffer>>) -> Self {
        Self {
            id: MsgId::next(),
            role,
            header,
            len: Atomic::new(buffer.as_ref().map_or(0, |buffer| buffer.len())),
            buffer,
            failure_queries: Atomic::new(0),
            scratch: Scratch::poisoned(),
            ni: ni.clone(),
        }
    }

    pub(crate) fn len(&self) -> u32 {
        self.len.load(Relaxed)
    }

    /// Moves only the first `len` bytes of the buffer. Returns `false` if it has fewer.
    pub(crate) fn set_len(&self, len: u32) -> bool {
        let room = self.buffer.as_ref().map_or(0, |buffer| buffer.len());
        self.len.store(len.min(room), Relaxed);
        len <= room
    }

    fn pages(&self) -> lnh_pages {
        let sink = self.source().is_none();
        self.buffer
            .as_ref()
            .map_or(NO_PAGES, |buffer| buffer.describe(self.len(), sink))
    }

    pub(crate) fn is_send(&self) -> bool {
        matches!(self.role, Role::Request(_) | Role::Answer)
    }

    fn is_direct_get(&self) -> bool {
        self.is_send() && self.header.envelope.kind == Kind::Get && self.buffer.is_some()
    }

    /// Its buffer, if the driver reads that.
    pub(crate) fn source(&self) -> Option<&Buffer> {
        let is_read = match self.role {
            Role::Request(_) => !self.is_direct_get(),
            Role::Answer | Role::GetSource => true,
            Role::PutSink | Role::Ack(_) | Role::ReplySink { .. } => false,
        };
        self.buffer.as_deref().filter(|_| is_read)
    }

    pub(crate) fn describe(&self) -> lnh_send {
        lnh_send {
            target: self.header.envelope.to.0,
            direct_get: self.is_direct_get(),
            held_back: 0,
            pages: self.pages(),
        }
    }

    /// Enters the message in the table. The caller must then hand it to the driver.
    pub(crate) fn issue(self) -> Result<Issued> {
        let msg = Arc::new(self, GFP_KERNEL)?;
        let entry = Entry {
            msg: msg.clone(),
            outcome: Outcome::OK,
        };
        let node = RBTreeNode::new(msg.id, entry, GFP_KERNEL)?;

        STATS.messages_outstanding.inc();
        ISSUED.lock().get_or_insert_with(RBTree::new).insert(node);
        Ok(Issued(msg))
    }
}

/// A message on its way to the driver. The table keeps it, and its pages, until it is finalized.
#[must_use]
pub(crate) struct Issued(Arc<Msg>);

impl Issued {
    pub(crate) fn id(&self) -> MsgId {
        self.0.id
    }

    pub(crate) fn handle(&self) -> *mut lnh_msg {
        self.0.id.0 as *mut lnh_msg
    }

    pub(crate) fn pages(&self) -> lnh_pages {
        self.0.pages()
    }

    pub(crate) fn send(self) {
        self.0.ni.driver().send(&self);
    }
}

/// How the driver ended a message.
#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    pub(crate) status: Result,
    pub(crate) health: u32,
}

impl Outcome {
    const OK: Self = Self {
        status: Ok(()),
        health: 0,
    };
}

pub(crate) struct Entry {
    pub(crate) msg: Arc<Msg>,
    /// Means nothing until the entry has left the table.
    pub(crate) outcome: Outcome,
}

/// The messages that the driver owns. It may look them up in any context.
pub(crate) static ISSUED: Global<IrqSpinLock<Option<RBTree<MsgId, Entry>>>> = Global::new();

/// Runs `f`, which must not sleep, on a message that the driver has passed to `caller`.
pub(crate) fn with<R>(id: MsgId, caller: &str, f: impl FnOnce(&Arc<Msg>) -> R) -> Option<R> {
    let result = {
        let issued = ISSUED.lock();
        let entry = issued.as_ref().and_then(|issued| issued.get(&id));
        entry.map(|entry| f(&entry.msg))
    };
    if result.is_none() {
        violation!("{} of a message that the driver does not own", caller);
    }
    result
}

/// Takes a message back from the driver, with a node that can queue it without allocating.
pub(crate) fn withdraw(
    id: MsgId,
    outcome: Outcome,
) -> Option<(Arc<Msg>, RBTreeNode<MsgId, Entry>)> {
    let mut guard = ISSUED.lock();
    let issued = guard.as_mut()?;

    let entry = issued.get_mut(&id)?;
    entry.outcome = outcome;
    let msg = entry.msg.clone();
    let node = issued.remove_node(&id)?;
    let early = matches!(
        &msg.role,
        Role::ReplySink { get: Some(get), .. } if issued.get(get).is_some()
    );
    drop(guard);

    STATS.messages_outstanding.dec();
    if early {
        violation!("a reply was finalized before its GET");
    }
    Some((msg, node))
}

/// Makes the message for the data that a direct GET fetches by RDMA.
pub(crate) fn create_reply(ni: &Ni, get: MsgId) -> Option<Issued> {
    let get = with(get, "lnh_msg_create_reply", Arc::clone)?;
    let command = match &get.role {
        Role::Request(command) if get.is_direct_get() && core::ptr::eq(ni, &*get.ni) => command,
        _ => {
            violation!("a reply was made for something other than a direct GET of that NI");
            return None;
        }
    };
    if !command.expects_reply(&get.header) {
        violation!("a GET was given a second reply");
        return None;
    }

    let reply = command.issue_reply(&get.ni, &get.header, Some(get.id))?;
    STATS.rdma_replies.inc();
    Some(reply)
}

/// Records how many bytes a message from [`create_reply`] received.
pub(crate) fn set_reply_len(reply: MsgId, len: u32) {
    let fits = with(reply, "lnh_msg_set_reply_len", |msg| {
        matches!(msg.role, Role::ReplySink { get: Some(_), .. }).then(|| msg.set_len(len))
    });
    match fits {
        Some(None) => violation!("a reply length was set on another kind of message"),
        Some(Some(false)) => violation!("a reply of {} bytes is longer than its sink", len),
        Some(Some(true)) | None => {}
    }
}
