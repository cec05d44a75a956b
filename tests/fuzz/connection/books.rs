// SPDX-License-Identifier: GPL-2.0

//! What the wire has said of each message, and so what the peer may say next.

use crate::{
    common::{CHAIN_ROOM, DATA_ROOM, FIRST_ROOM, IMMEDIATE_FIRST, LOCAL, NEXT_ROOM, PEER},
    decoder::fragments,
    ops::{Place, SimulatedOps},
    script::{Record, Script},
};
use proto::{
    plan::Route,
    wire::{decode, Body, CompletionMsg, Cookie, Header, LnetHeader, RemoteBuffer},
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
    /// The key in that descriptor.
    pub key: Option<u32>,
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
    ShortGet,
    SinkReq,
}

/// A message of the peer's whose last part has not come.
#[derive(Clone, Copy)]
pub struct Partial {
    pub header: LnetHeader,
    /// The bytes that have.
    pub at: u32,
}

impl Partial {
    pub fn next_len(&self) -> u32 {
        (self.header.payload_len() - self.at).min(NEXT_ROOM)
    }
}

#[derive(Default)]
pub struct Books {
    pub all: Vec<Book>,
    pub questions: Vec<Question>,
    pub answered: Vec<Question>,
    pub partial: Option<Partial>,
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
            key: None,
            due: 0,
            written: 0,
            status: None,
        });
        self.all.last_mut().unwrap()
    }

    /// Enters a message that this end sends for the transfer at `place`.
    pub fn sent(&mut self, place: &Place, body: &Body<RemoteBuffer>) {
        let tag = place.script.tag;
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
                // The sink of a SHORT_GET is answered like that of a GET_REQ.
                let kind = if place.own {
                    Asked::GetReq
                } else {
                    Asked::PutAck
                };
                (kind, sink, target.len)
            }
            Body::ShortGet(_, cookie, len) => (Asked::ShortGet, cookie, len),
            Body::SinkReq { sink, source } => {
                answer(sink);
                assert!(!place.script.answer_copyable, "a needless SINK_REQ");
                (Asked::SinkReq, source, book.due)
            }
            Body::GetData(cookie, len) => {
                answer(cookie);
                assert!(
                    place.script.answer_copyable && len == book.due,
                    "a false GET_DATA"
                );
                (book.written, book.status) = (len, Some(len as i32));
                return;
            }
            Body::PutNak(completion) | Body::PutDone(completion) | Body::GetDone(completion) => {
                answer(completion.cookie);
                let is_get = book.record.script.route == Route::Get && !place.own;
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
        assert!(
            earlier.all(|q| q.cookie != cookie || q.tag == tag),
            "a cookie came again"
        );
        self.questions.push(Question {
            kind,
            cookie,
            len,
            tag,
        });
    }

    /// Takes the question with this cookie, if it is of one of the `kinds`.
    fn answer(&mut self, kinds: &[Asked], cookie: Cookie) -> Option<(Question, &mut Book)> {
        let mut questions = self.questions.iter();
        let at = questions.position(|q| kinds.contains(&q.kind) && q.cookie == cookie)?;
        let question = self.questions.remove(at);
        self.answered.push(question);
        Some((question, &mut self.all[question.tag]))
    }

    fn end(
        &mut self,
        kinds: &[Asked],
        CompletionMsg { cookie, status }: CompletionMsg,
    ) -> Option<()> {
        let (Question { kind, len, .. }, book) = self.answer(kinds, cookie)?;
        book.status = Some(match kind {
            _ if status < 0 => status,
            Asked::PutReq | Asked::SinkReq => 0,
            Asked::ShortGet if status == 0 => 0,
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
        ops: &mut SimulatedOps,
        depth: u16,
        now: Millis,
    ) -> Option<()> {
        let message = decode(bytes).ok()?;
        let (envelope, audit) = (message.envelope, &mut ops.audit);
        let plain = bytes[6] < IMMEDIATE_FIRST && bytes.len() <= 4096;
        (plain || ops.extensions.long_messages).then_some(())?;
        if (envelope.from, envelope.to) != (PEER, LOCAL) || audit.spent < envelope.credits.into() {
            return None;
        }
        let credit = (audit.taken < depth).then_some(());
        let offers = &[Asked::PutReq, Asked::SinkReq];
        match message.body {
            Body::ImmediateNext { at, len } => {
                let partial = self
                    .partial
                    .take()
                    .filter(|p| (p.at, p.next_len()) == (at, len))?;
                credit?;
                let rest = Partial {
                    at: at + len,
                    ..partial
                };
                self.partial = (rest.next_len() > 0).then_some(rest);
            }
            _ if self.partial.is_some() => return None,
            Body::ImmediateFirst(header) => {
                credit
                    .filter(|()| (FIRST_ROOM + 1..=CHAIN_ROOM).contains(&header.payload_len()))?;
                self.partial = Some(Partial {
                    header,
                    at: FIRST_ROOM,
                });
            }
            Body::ShortGet(_, _, len) => credit.filter(|()| len <= DATA_ROOM)?,
            Body::GetData(cookie, len) => {
                let (question, book) = self.answer(&[Asked::ShortGet], cookie)?;
                (len <= question.len).then_some(())?;
                book.status = Some(len as i32);
            }
            Body::SinkReq { sink, source } => {
                let (_, book) = self.answer(&[Asked::ShortGet], sink)?;
                (book.theirs, book.since) = (Some(source), Some(now));
            }
            Body::ConnReq(_) | Body::ConnAck(_) => return None,
            Body::Noop => {}
            Body::Immediate(_) | Body::PutReq(..) | Body::GetReq(..) => credit?,
            Body::PutAck {
                source,
                sink,
                target,
            } => {
                let (Question { kind, len, .. }, book) = self.answer(offers, source)?;
                book.key = Some(target.key());
                book.sink = fragments(target, bytes).into();
                let total: u64 = book.sink.iter().map(|remote| u64::from(remote.len)).sum();
                book.due = match kind {
                    Asked::SinkReq => (total >= len.into()).then_some(len)?,
                    _ => u32::try_from(total).ok().filter(|&total| total <= len)?,
                };
                (book.theirs, book.since) = (Some(sink), Some(now));
            }
            Body::PutNak(completion) => self.end(offers, completion)?,
            Body::GetDone(completion) => self.end(&[Asked::GetReq, Asked::ShortGet], completion)?,
            Body::PutDone(completion) => self.end(&[Asked::PutAck], completion)?,
        }
        audit.received(&message.body, envelope.credits);
        Some(())
    }
}
