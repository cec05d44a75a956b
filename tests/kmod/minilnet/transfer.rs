// SPDX-License-Identifier: GPL-2.0

//! The initiator's side of the `put`, `get` and `ping` commands.

use kernel::{
    rbtree::RBTree,
    sync::{new_mutex, Arc, Mutex},
};

use crate::{
    buffer::Buffer,
    compat::{
        atomic::{Atomic, Relaxed},
        prelude::*,
    },
    failure::{failure, Failure, EBADMSG, EMSGSIZE, ENODATA, EPROTO, ETIMEDOUT},
    header::{Body, Envelope, Header, Kind, Verdict},
    layout::Layout,
    msg::{Issued, Msg, MsgId, Outcome, Role},
    ni::{Ni, NiUse},
    nid::Nid,
    pattern::nth_seed,
    stats::STATS,
    sync::{killed, Event},
};

/// What a command was asked to do.
pub(crate) struct Spec {
    /// PUT or GET.
    pub(crate) kind: Kind,
    pub(crate) to: Nid,
    pub(crate) size: u32,
    /// The bytes that should move: at most `size`.
    pub(crate) len: u32,
    pub(crate) count: u32,
    pub(crate) concurrency: u32,
    pub(crate) local: Layout,
    pub(crate) remote: Layout,
    pub(crate) unmatched: bool,
    pub(crate) direct: bool,
    /// Every PUT has the pages and the contents of the first.
    pub(crate) same_source: bool,
    pub(crate) seed: u64,
    pub(crate) timeout: u32,
}

impl Spec {
    fn seed_of(&self, index: u32) -> u64 {
        nth_seed(self.seed, if self.same_source { 0 } else { index })
    }
}

/// A PUT or a GET. It ends once it is settled and the driver has none of its messages.
struct Transfer {
    /// Its request and reply messages that are not finalized yet.
    messages: u32,
    /// Whether it has had its answer, or has failed.
    settled: bool,
    failed: bool,
    /// The sink of a GET, until a reply message takes it.
    sink: Option<Arc<Buffer>>,
}

struct Progress {
    /// By index.
    transfers: RBTree<u32, Transfer>,
    ended: u32,
    /// The first failure, until the command's thread takes it.
    failure: Option<Failure>,
}

/// A running command. Its messages keep it alive after its thread has given up.
#[pin_data]
pub(crate) struct Command {
    id: u32,
    spec: Spec,
    #[pin]
    progress: Mutex<Progress>,
    /// A transfer has ended or failed.
    #[pin]
    changed: Event,
}

/// Runs a command to its end or its first failure.
pub(crate) fn run(ni: &NiUse, spec: Spec) -> Result<(), Failure> {
    static NEXT_ID: Atomic<u32> = Atomic::new(0);

    let command = Arc::pin_init(
        pin_init!(Command {
            id: NEXT_ID.fetch_add(1, Relaxed),
            spec,
            progress <- new_mutex!(Progress {
                transfers: RBTree::new(),
                ended: 0,
                failure: None,
            }),
            changed <- Event::new(),
        }),
        GFP_KERNEL,
    )?;

    ni.add_command(&command)?;
    let result = command.drive(ni);
    ni.remove_command(&command);
    result
}

impl Command {
    fn drive(self: &Arc<Self>, ni: &NiUse) -> Result<(), Failure> {
        let Spec { count, timeout, .. } = self.spec;
        let (mut started, mut kept) = (0, None);

        loop {
            let ended = {
                let mut progress = self.progress.lock();
                progress.failure.take().map_or(Ok(progress.ended), Err)?
            };
            if ended == count {
                return Ok(());
            }
            if killed() {
                return Err(failure!(EINTR, "killed after {} of {}", ended, count));
            }

            if started < count && started - ended < self.spec.concurrency {
                self.start(ni, started, &mut kept)?;
                started += 1;
            } else if self.changed.wait(timeout) == Err(ETIMEDOUT.into()) {
                return Err(failure!(
                    ETIMEDOUT,
                    "no progress for {} s after {} of {}",
                    timeout,
                    ended,
                    count
                ));
            }
        }
    }

    fn start(self: &Arc<Self>, ni: &NiUse, index: u32, kept: &mut Option<Arc<Buffer>>) -> Result {
        let spec = &self.spec;
        let seed = spec.seed_of(index);

        let (payload, buffer, sink) = if spec.kind == Kind::Put {
            let source = match kept.take().inspect(|source| source.fill()) {
                Some(source) => source,
                None => Buffer::source(spec.local, spec.size, seed)?,
            };
            *kept = spec.same_source.then(|| source.clone());
            (spec.size, Some(source), None)
        } else {
            let sink = Buffer::sink(spec.local, spec.size, seed)?;
            (0, spec.direct.then(|| sink.clone()), Some(sink))
        };
        let header = Header {
            envelope: Envelope {
                to: spec.to,
                from: ni.nid(),
                kind: spec.kind,
                payload,
            },
            body: Body {
                command: self.id,
                index,
                len: spec.len,
                seed,
                layout: spec.remote,
                unmatched: spec.unmatched,
                verdict: Verdict::Received,
            },
        };
        let transfer = Transfer {
            messages: 1,
            settled: false,
            failed: false,
            sink,
        };

        self.progress
            .lock()
            .transfers
            .try_create_and_insert(index, transfer, GFP_KERNEL)?;
        let request = Msg::new(ni, Role::Request(self.clone()), header, buffer);
        request.issue()?.send();
        Ok(())
    }

    /// Makes the command's thread give up.
    pub(crate) fn abort(&self, failure: Failure) {
        self.progress.lock().failure.get_or_insert(failure);
        self.changed.signal();
    }

    /// Whether an ACK or a REPLY is meant for this command.
    pub(crate) fn matches(&self, Header { envelope, body }: &Header) -> bool {
        body.command == self.id
            && envelope.from == self.spec.to
            && body.seed == self.spec.seed_of(body.index)
    }

    /// Whether the transfer of `header` is a GET that has no reply message yet.
    pub(crate) fn expects_reply(&self, header: &Header) -> bool {
        let progress = self.progress.lock();
        let transfer = progress.transfers.get(&header.body.index);
        transfer.is_some_and(|transfer| transfer.sink.is_some())
    }

    /// Makes the message that fills a GET's sink: for the REPLY `header`, or by RDMA for `get`.
    pub(crate) fn issue_reply(
        self: &Arc<Self>,
        ni: &NiUse,
        header: &Header,
        get: Option<MsgId>,
    ) -> Option<Issued> {
        let mut progress = self.progress.lock();
        let transfer = progress.transfers.get_mut(&header.body.index)?;
        let sink = transfer.sink.clone()?;

        let command = self.clone();
        let msg = Msg::new(ni, Role::ReplySink { command, get }, *header, Some(sink));
        if get.is_none() {
            msg.set_len(header.envelope.payload);
        }
        let msg = msg.issue().ok()?;

        transfer.sink = None;
        transfer.messages += 1;
        Some(msg)
    }

    /// Applies an event to a transfer. `result` says whether the event is its answer.
    fn update(&self, ni: &Ni, index: u32, messages_ended: u32, result: Result<bool, Failure>) {
        let mut guard = self.progress.lock();
        let progress = &mut *guard;
        let Some(transfer) = progress.transfers.get_mut(&index) else {
            return;
        };

        let mut failure = None;
        match result {
            Ok(answered) => transfer.settled |= answered,
            Err(error) => failure = Some(error),
        }
        transfer.failed |= failure.is_some();
        transfer.settled |= transfer.failed;
        transfer.messages -= messages_ended;

        let ended = transfer.settled && transfer.messages == 0;
        if ended {
            let received = (!transfer.failed).then_some(0);
            let unused = transfer.sink.as_ref();
            if unused.is_some_and(|sink| !ni.quarantine.admit(sink, received)) {
                failure = failure.or(Some(failure!(EBADMSG, "wrong bytes in an unused sink")));
            } else if !transfer.failed {
                STATS.transfers_done.inc();
            }
            progress.transfers.remove(&index);
            progress.ended += 1;
        }

        if ended || failure.is_some() {
            progress.failure = progress.failure.take().or(failure);
            self.changed.signal();
        }
    }

    /// Whether `outcome` is how a driver reports the discarded GET that was asked for.
    fn is_expected_miss(&self, outcome: Outcome) -> bool {
        self.spec.unmatched && self.spec.kind == Kind::Get && outcome.status == Err(ENODATA.into())
    }

    fn check_outcome(&self, what: &str, outcome: Outcome) -> Result<(), Failure> {
        match outcome.status {
            Err(error) if !self.is_expected_miss(outcome) => Err(failure!(
                error,
                "the driver failed {} with health {}",
                what,
                outcome.health
            )),
            _ => Ok(()),
        }
    }

    /// Checks an answer that says that the target matched, and that `len` bytes moved.
    fn check_len(&self, len: u32) -> Result<(), Failure> {
        if self.spec.unmatched {
            Err(failure!(EPROTO, "an unmatched request was answered"))
        } else if len != self.spec.len {
            Err(failure!(EMSGSIZE, "{} bytes, not {}", len, self.spec.len))
        } else {
            Ok(())
        }
    }

    fn check_ack(&self, ack: &Body) -> Result<(), Failure> {
        match ack.verdict {
            Verdict::Received if self.spec.kind == Kind::Put => self.check_len(ack.len),
            Verdict::Received => Err(failure!(EPROTO, "a GET was answered with an ACK")),
            Verdict::WrongBytes => Err(failure!(EBADMSG, "the target found wrong bytes")),
            Verdict::Discarded if self.spec.unmatched => Ok(()),
            Verdict::Discarded => Err(failure!(ENODATA, "the target discarded a request")),
            Verdict::NoMemory => Err(failure!(ENOMEM, "the target had no memory")),
        }
    }

    /// Checks a finalized reply message, and returns whether it brought the answer.
    fn check_reply(&self, msg: &Msg, outcome: Outcome) -> Result<bool, Failure> {
        let received = match outcome.status {
            Ok(()) => Some(msg.len()),
            Err(_) => self.is_expected_miss(outcome).then_some(0),
        };
        let sink = msg.buffer.as_ref();
        if !sink.is_some_and(|sink| msg.ni.quarantine.admit(sink, received)) {
            return Err(failure!(EBADMSG, "wrong bytes in a reply"));
        }

        self.check_outcome("a reply", outcome)?;
        if outcome.status.is_ok() {
            // A REPLY may have offered more than its message could take.
            self.check_len(msg.len().max(msg.header.envelope.payload))?;
        }
        Ok(outcome.status.is_ok())
    }

    pub(crate) fn request_ended(&self, msg: &Msg, outcome: Outcome) {
        let result = self.check_outcome("a request", outcome).map(|()| false);
        self.update(&msg.ni, msg.header.body.index, 1, result);
    }

    pub(crate) fn ack_ended(&self, msg: &Msg, outcome: Outcome) {
        let result = self
            .check_outcome("an ACK", outcome)
            .and_then(|()| self.check_ack(&msg.header.body));
        self.update(&msg.ni, msg.header.body.index, 0, result.map(|()| true));
    }

    pub(crate) fn reply_ended(&self, msg: &Msg, outcome: Outcome) {
        let result = self.check_reply(msg, outcome);
        self.update(&msg.ni, msg.header.body.index, 1, result);
    }
}
