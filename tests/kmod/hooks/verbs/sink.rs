// SPDX-License-Identifier: GPL-2.0

//! Preparing a decoded message to be encoded again. The host tests use this too.

use super::{Body, Descriptor, RemoteBuffer};

/// A decoded body, with what `convert` makes of its sink.
pub(crate) fn map_sink(
    body: Body<Descriptor>,
    convert: impl FnOnce(Descriptor) -> Option<RemoteBuffer>,
) -> Option<Body<RemoteBuffer>> {
    Some(match body {
        Body::ConnReq(params) => Body::ConnReq(params),
        Body::ConnAck(params) => Body::ConnAck(params),
        Body::Noop => Body::Noop,
        Body::Immediate(header) => Body::Immediate(header),
        Body::PutReq(header, cookie) => Body::PutReq(header, cookie),
        Body::PutNak(completion) => Body::PutNak(completion),
        Body::PutAck {
            source,
            sink,
            target,
        } => Body::PutAck {
            source,
            sink,
            target: convert(target)?,
        },
        Body::PutDone(completion) => Body::PutDone(completion),
        Body::GetReq(header, cookie, sink) => Body::GetReq(header, cookie, convert(sink)?),
        Body::GetDone(completion) => Body::GetDone(completion),
        Body::ImmediateFirst(header) => Body::ImmediateFirst(header),
        Body::ImmediateNext { at, len } => Body::ImmediateNext { at, len },
        Body::ShortGet(header, cookie, len) => Body::ShortGet(header, cookie, len),
        Body::GetData(cookie, len) => Body::GetData(cookie, len),
        Body::SinkReq { sink, source } => Body::SinkReq { sink, source },
    })
}
