// SPDX-License-Identifier: GPL-2.0

//! What the wire has said of each message, and so what the peer may say next.

use crate::{
    audit::Audit,
    common::{LOCAL, PEER},
    decoder::fragments,
    script::{Record, Script},
};
use proto::{
    plan::Route,
    wire::{decode, Body, CompletionMsg, Cookie, RemoteBuffer},
    Millis,
};
use std::collections::VecDeque;

/// One LNet message, of either end. Its script's tag is its place among the books.
pub struct Book {
    pub record: Record,
    /// When its wait began. It has none while LNet holds it, or once it has ended.
    pub since: Option<Millis>,
    /// The peer's cookie, until it has been answered.
    pub theirs: Option<Cookie>,
    /// What is not yet written of the peer's descriptor.
    pub sink: VecDeque<RemoteBuffer>,
    /// The bytes that a source is to write, and that it has written.
    pub due: u32,
    pub written: u32,
    /// The status that ended the exchange, whichever end sent it.
    pub status: Option<i32>,
}

/// A message of this end's that the peer has yet to answer.
#[derive(Clone, Copy)]
pub struct Question {
    pub kind: Asked,
    pub cookie: Cookie,
    pub len: u32,
    pub tag: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Asked {
    PutReq,
    GetReq,
    PutAck,
}

#[derive(Default)]
pub struct Books {
    pub all: Vec<Book>,
    pub questions: Vec<Question>,
    pub answered: Vec<Question>,
}

impl Books {
    pub fn open(&mut self, script: Script) -> &mut Book {
        self.all.push(Book {
            record: Record::new(Script {
                tag: self.all.len(),
                ..script
            }),
            since: None,
            theirs: None,
            sink: VecDeque::new(),
            due: 0,
            written: 0,
            status: None,
        });
        self.all.last_mut().unwrap()
    }

    /// Enters a message that this end sends for the book `tag`.
    pub fn sent(&mut self, tag: usize, body: &Body<RemoteBuffer>) {
        let book = &mut self.all[tag];
        let mut answer = |cookie| assert_eq!(book.theirs.take(), Some(cookie), "a stray answer");
        let (kind, cookie, len) = match *body {
            Body::PutReq(header, cookie) => (Asked::PutReq, cookie, header.payload_len()),
            Body::GetReq(_, cookie, sink) => (Asked::GetReq, cookie, sink.len),
            Body::PutAck {
                source,
                sink,
                target,
            } => {
                answer(source);
                (Asked::PutAck, sink, target.len)
            }
            Body::PutNak(completion) | Body::PutDone(completion) | Body::GetDone(completion) => {
                answer(completion.cookie);
                let is_get = book.record.script.route == Route::Get;
                assert_eq!(matches!(body, Body::GetDone(_)), is_get);
                if let Ok(len) = u32::try_from(completion.status) {
                    assert_eq!((len, len), (book.written, book.due), "a false DONE");
                }
                book.status = Some(completion.status);
                return;
            }
            _ => {
                book.status = Some(0);
                return;
            }
        };
        let mut earlier = self.questions.iter().chain(&self.answered);
        assert!(earlier.all(|q| q.cookie != cookie), "a cookie came again");
        self.questions.push(Question {
            kind,
            cookie,
            len,
            tag,
        });
    }

    fn answer(&mut self, kind: Asked, cookie: Cookie) -> Option<(u32, &mut Book)> {
        let mut questions = self.questions.iter();
        let at = questions.position(|q| (q.kind, q.cookie) == (kind, cookie))?;
        let question = self.questions.remove(at);
        self.answered.push(question);
        Some((question.len, &mut self.all[question.tag]))
    }

    fn end(&mut self, kind: Asked, CompletionMsg { cookie, status }: CompletionMsg) -> Option<()> {
        let (len, book) = self.answer(kind, cookie)?;
        book.status = Some(match kind {
            _ if status < 0 => status,
            Asked::PutReq => 0,
            Asked::GetReq if status as u32 <= len => status,
            Asked::PutAck if status as u32 == len => status,
            _ => return None,
        });
        Some(())
    }

    /// Enters a message of the peer's, or gives [`None`] if the protocol forbids it.
    pub fn received(
        &mut self,
        bytes: &[u8],
        audit: &mut Audit,
        depth: u16,
        now: Millis,
    ) -> Option<()> {
        let message = decode(bytes).ok()?;
        let envelope = message.envelope;
        if (envelope.from, envelope.to) != (PEER, LOCAL) || audit.spent < envelope.credits.into() {
            return None;
        }
        match message.body {
            Body::ConnReq(_) | Body::ConnAck(_) => return None,
            Body::Noop => {}
            Body::Immediate(_) | Body::PutReq(..) | Body::GetReq(..) => {
                (audit.taken < depth).then_some(())?;
            }
            Body::PutAck {
                source,
                sink,
                target,
            } => {
                let (len, book) = self.answer(Asked::PutReq, source)?;
                book.sink = fragments(target, bytes).into();
                let total: u64 = book.sink.iter().map(|remote| u64::from(remote.len)).sum();
                book.due = u32::try_from(total).ok().filter(|&total| total <= len)?;
                (book.theirs, book.since) = (Some(sink), Some(now));
            }
            Body::PutNak(completion) => self.end(Asked::PutReq, completion)?,
            Body::GetDone(completion) => self.end(Asked::GetReq, completion)?,
            Body::PutDone(completion) => self.end(Asked::PutAck, completion)?,
        }
        audit.received(&message.body, envelope.credits);
        Some(())
    }
}
