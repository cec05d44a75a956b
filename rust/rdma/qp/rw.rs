// SPDX-License-Identifier: GPL-2.0

//! The requests that move the pages of a mapping, and how long they hold it.

use super::{
    super::{Direction, Mapping, Mr},
    batch::Request,
    MrCache, QueuePair,
};
use crate::support::{bindings, fault::Point, invariant::broken, prelude::*};
use kernel::sync::Arc;

/// Memory that the other end of a connection may write.
///
/// # Examples
///
/// ```
/// fn rest(range: RemoteRange, written: u32) -> Option<RemoteRange> {
///     let address = range.address.checked_add(written.into())?;
///     Some(RemoteRange { address, len: range.len.checked_sub(written)?, ..range })
/// }
/// ```
#[derive(Clone, Copy)]
pub(crate) struct RemoteRange {
    pub(crate) key: u32,
    pub(crate) address: u64,
    pub(crate) len: u32,
}

struct Registration {
    mr: Mr,
    key: Key,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Key {
    /// The region points at the mapping, and no request knows of that.
    Unregistered,
    Valid,
    /// Its invalidation has been asked for, and is the request before this one.
    Invalidating(u64),
    /// A message has invalidated it.
    Dead,
}

struct Inner<P> {
    /// That of its queue pair, from its first request on.
    serial: Option<u64>,
    mapping: Mapping<P>,
    registration: Option<Registration>,
    /// The bytes that WRITEs have taken.
    written: u32,
    /// The request after the last one that uses the mapping or the region.
    busy_until: u64,
}

/// What became of the region of an [`RwCtx`].
///
/// # Examples
///
/// ```
/// fn reusable(state: MrState) -> Option<Mr> {
///     match state {
///         MrState::Free(mr) => Some(mr),
///         _ => None,
///     }
/// }
/// ```
pub(crate) enum MrState {
    /// It had none.
    Unregistered,
    /// It may be used again. A source's key is invalidated with the next registration, which saves
    /// waiting for that: it grants a peer nothing.
    Free(Mr),
    /// The [`MrCache`] keeps it, with its key valid.
    Dirty,
    /// It is destroyed, because it had not been invalidated.
    Destroyed,
}

/// An [`RwCtx`] that has ended, and whose key may be valid still. Dropping it then leaks its pages.
///
/// # Invariants
///
/// No request uses the mapping or the region. With a `state`, no peer can reach the mapping.
///
/// # Examples
///
/// ```
/// fn pages<P>(retired: Retired<P>) -> Option<P> {
///     let (mapping, _) = retired.into_mapping().ok()?;
///     Some(mapping.unmap().0)
/// }
/// ```
pub(crate) struct Retired<P> {
    mapping: Option<Mapping<P>>,
    state: Option<MrState>,
    valid: Option<Mr>,
}

impl<P> Retired<P> {
    pub(crate) fn is_dirty(&self) -> bool {
        matches!(self.state, Some(MrState::Dirty))
    }

    /// Gives the mapping once no peer can reach it. Destroying a region for that sleeps.
    ///
    /// If the device refuses, the domain [fails](super::Pd::has_failed). This then works when
    /// all queue pairs of the domain are destroyed.
    #[allow(clippy::result_large_err, reason = "the data path does not allocate")]
    pub(crate) fn into_mapping(mut self) -> Result<(Mapping<P>, MrState), Self> {
        if self.state.is_none() {
            let destroyed = (self.valid.take()).is_some_and(|mr| mr.deregister().is_ok());
            let unreachable = |mapping: &Mapping<P>| mapping.pd().is_unreachable();
            if !destroyed && !self.mapping.as_ref().is_some_and(unreachable) {
                return Err(self);
            }
        }
        match self.mapping.take() {
            Some(mapping) => Ok((mapping, self.state.take().unwrap_or(MrState::Destroyed))),
            None => Err(self),
        }
    }
}

impl<P> Drop for Retired<P> {
    fn drop(&mut self) {
        if let Some(mapping) = self.mapping.take() {
            if self.state.is_none() {
                mapping.leak();
            }
        }
    }
}

impl Registration {
    fn range(&self, len: u32) -> RemoteRange {
        let (address, _, key) = self.mr.address_and_keys();
        RemoteRange { key, address, len }
    }
}

/// A mapping that one queue pair's requests use, with its region: the kernel's `rdma_rw_ctx`.
///
/// `P` owns the pages. Only [`RwCtx::retire`] and [`RwCtx::into_unused`] give them back, and dropping it
/// leaks them. Every method fails for another queue pair than the first that it was given. Those
/// that take none do all that takes longer for more pages.
///
/// # Examples
///
/// ```
/// fn expose<P>(qp: &mut QueuePair<()>, sink: &mut RwCtx<P>, mr: Mr) -> Result<RemoteRange> {
///     sink.map_mr(mr).map_err(|(error, _)| error)?;
///     let range = sink.reg_mr(qp)?;
///     qp.post().map(|()| range)
/// }
/// ```
pub(crate) struct RwCtx<P>(Option<Inner<P>>);

impl<P> Drop for RwCtx<P> {
    fn drop(&mut self) {
        if let Some(inner) = self.0.take() {
            inner.mapping.leak();
            if let Some(registration) = inner.registration {
                registration.mr.leak();
            }
        }
    }
}

impl<P> RwCtx<P> {
    pub(crate) fn new(mapping: Mapping<P>) -> Self {
        Self(Some(Inner {
            serial: None,
            mapping,
            registration: None,
            written: 0,
            busy_until: 0,
        }))
    }

    fn on<T>(&mut self, qp: &QueuePair<T>) -> Result<&mut Inner<P>> {
        let inner = self.0.as_mut().ok_or_else(|| broken!())?;
        let own = Arc::ptr_eq(inner.mapping.pd(), &qp.pd)
            && *inner.serial.get_or_insert(qp.serial) == qp.serial;
        own.then_some(inner).ok_or_else(|| broken!())
    }

    /// Gives the mapping and the region, unless it has been given a queue pair.
    #[allow(clippy::result_large_err, reason = "the data path does not allocate")]
    pub(crate) fn into_unused(mut self) -> Result<(Mapping<P>, Option<Mr>), Self> {
        match self.0.take() {
            Some(inner @ Inner { serial: None, .. }) => {
                Ok((inner.mapping, inner.registration.map(|it| it.mr)))
            }
            used => Err(Self(used)),
        }
    }

    /// The bytes that are mapped, and for which direction.
    pub(crate) fn extent(&self) -> Option<(u32, Direction)> {
        let mapping = &self.0.as_ref()?.mapping;
        Some((mapping.len(), mapping.direction()?))
    }

    /// Points `mr` at the mapping for [`RwCtx::reg_mr`], or gives it back.
    pub(crate) fn map_mr(&mut self, mut mr: Mr) -> Result<(), (Error, Mr)> {
        let Some(inner) = self.0.as_mut().filter(|inner| {
            inner.registration.is_none() && Arc::ptr_eq(mr.pd(), inner.mapping.pd())
        }) else {
            return Err((broken!(), mr));
        };
        if let Err(error) = mr.map_sg(&inner.mapping) {
            return Err((error, mr));
        }
        let key = Key::Unregistered;
        inner.registration = Some(Registration { mr, key });
        Ok(())
    }

    /// Whether [`RwCtx::reg_mr`] will end the key of a source that the region has served.
    pub(crate) fn has_valid_mr(&self) -> bool {
        let registration = self
            .0
            .as_ref()
            .and_then(|inner| inner.registration.as_ref());
        registration.is_some_and(|it| it.mr.valid)
    }

    /// Takes back the region of [`RwCtx::map_mr`], unless it has been registered.
    pub(crate) fn unmap_mr(&mut self) -> Option<Mr> {
        let registration = &mut self.0.as_mut()?.registration;
        (registration.as_ref()?.key == Key::Unregistered)
            .then(|| registration.take())?
            .map(|it| it.mr)
    }

    /// Registers that region, in one slot. It fails with `ENOENT` if there is none.
    ///
    /// The peer may write the result if the mapping is [`Direction::FromDevice`], and has no access
    /// otherwise.
    pub(crate) fn reg_mr<T>(&mut self, qp: &mut QueuePair<T>) -> Result<RemoteRange> {
        let inner = self.on(qp)?;
        let unregistered = (inner.registration.as_mut()).filter(|it| it.key == Key::Unregistered);
        let registration = unregistered.ok_or(ENOENT)?;
        let mr = &mut registration.mr;
        // rxe runs a registration again when it retransmits an earlier request, which fails the
        // queue pair. An invalidation waits for all earlier requests there, and one of a dead key
        // does nothing else.
        let invalidate = mr.valid || qp.sq.needs_fence();
        qp.make_room(if invalidate { 2 } else { 1 })?;
        Point::AbortRegistration.check()?;
        let access = match inner.mapping.direction() {
            Some(Direction::FromDevice) => {
                bindings::IB_ACCESS_LOCAL_WRITE | bindings::IB_ACCESS_REMOTE_WRITE
            }
            // No user in the kernel registers without any right, so not every firmware may.
            _ => bindings::IB_ACCESS_LOCAL_WRITE,
        };
        if invalidate {
            let (_, _, key) = mr.address_and_keys();
            inner.busy_until = qp.sq.push(Request::Invalidate { key }, None, false)?;
        }
        registration.key = Key::Valid;
        let request = Request::Register {
            mr: mr.as_raw(),
            key: mr.rekey(),
            access,
        };
        inner.busy_until = qp.sq.push(request, None, false)?;
        Ok(registration.range(inner.mapping.len()))
    }

    /// Takes a dirty region that is registered for the mapping already, and says whether there was
    /// one. The region of [`RwCtx::map_mr`] then goes to `spare`.
    pub(crate) fn reuse_mr<T>(
        &mut self,
        qp: &QueuePair<T>,
        cache: &mut MrCache,
        spare: &mut Option<Mr>,
    ) -> bool {
        let registered = |it: &Registration| it.key != Key::Unregistered;
        let Some(inner) =
            (self.on(qp).ok()).filter(|inner| !inner.registration.as_ref().is_some_and(registered))
        else {
            return false;
        };
        let Some(mr) = cache.take_match(qp.serial, &inner.mapping) else {
            return false;
        };
        let key = Key::Valid;
        *spare = (inner.registration.replace(Registration { mr, key })).map(|it| it.mr);
        true
    }

    /// Writes the next bytes to the start of `target`, as many as one request can carry, and says
    /// how many.
    pub(crate) fn write<T>(&mut self, qp: &mut QueuePair<T>, target: RemoteRange) -> Result<u32> {
        let inner = self.on(qp)?;
        qp.make_room(1)?;
        let wanted = target
            .len
            .min(inner.mapping.len().wrapping_sub(inner.written));
        if inner.mapping.direction() != Some(Direction::ToDevice) || wanted == 0 {
            return Err(broken!());
        }

        let batch = &mut qp.sq.batch;
        let mut left = wanted;
        if let Some(Registration {
            mr,
            key: Key::Valid,
        }) = &inner.registration
        {
            let (start, lkey, _) = mr.address_and_keys();
            let addr = start.wrapping_add(inner.written.into());
            batch.gather(bindings::ib_sge {
                addr,
                length: wanted,
                lkey,
            });
            left = 0;
        }
        while batch.can_gather() {
            let Some((addr, length)) = inner.mapping.gather(left) else {
                break;
            };
            let lkey = qp.pd.dma_key();
            batch.gather(bindings::ib_sge { addr, length, lkey });
            left = left.wrapping_sub(length);
        }

        let RemoteRange { key, address, .. } = target;
        let len = wanted.wrapping_sub(left);
        inner.written = inner.written.wrapping_add(len);
        // siw passes the pages of an unsignalled WRITE to TCP, which may read them long after the
        // next completion. Those of a signalled one it copies.
        let signalled = qp.pd.is_iwarp();
        inner.busy_until = qp
            .sq
            .push(Request::Write { address, key }, None, signalled)?;
        Ok(len)
    }

    /// Invalidates its region in one slot. No WRITE from it may be outstanding.
    pub(crate) fn invalidate<T>(&mut self, qp: &mut QueuePair<T>, tag: T) -> Result {
        let inner = self.on(qp)?;
        qp.make_room(1)?;
        let valid = (inner.registration.as_mut()).filter(|it| it.key == Key::Valid);
        let registration = valid.ok_or_else(|| broken!())?;
        let (_, _, key) = registration.mr.address_and_keys();
        inner.busy_until = qp.sq.push(Request::Invalidate { key }, Some(tag), true)?;
        registration.key = Key::Invalidating(inner.busy_until);
        Ok(())
    }

    /// Says whether the message in a receive `buffer` has invalidated its region.
    ///
    /// A device can report that of a region which it has yet to register. So the message must show
    /// that its sender has had one that was sent after the registration.
    pub(crate) fn was_invalidated<T>(&mut self, qp: &mut QueuePair<T>, buffer: u16) -> bool {
        let valid = (self
            .on(qp)
            .ok()
            .and_then(|inner| inner.registration.as_mut()))
        .filter(|it| it.key == Key::Valid);
        let key = qp.rq.take_invalidated(buffer);
        let named = valid.filter(|it| Some(it.mr.address_and_keys().2) == key);
        named.map(|it| it.key = Key::Dead).is_some()
    }

    /// Ends it, or gives it back if a request may still use it.
    ///
    /// A source's region that has not been invalidated goes to `cache` if there is room. One whose
    /// state is not known goes there to be destroyed.
    #[allow(clippy::result_large_err, reason = "the data path does not allocate")]
    pub(crate) fn retire<T>(
        mut self,
        qp: &QueuePair<T>,
        cache: &mut MrCache,
    ) -> Result<Retired<P>, Self> {
        let unused = self.0.as_ref().is_some_and(|inner| {
            (inner.serial.unwrap_or(qp.serial) == qp.serial && cache.belongs_to(qp))
                && (qp.quiet || qp.sq.has_completed(inner.busy_until))
        });
        let Some(Inner {
            mapping,
            registration,
            busy_until,
            ..
        }) = unused.then(|| self.0.take()).flatten()
        else {
            return Err(self);
        };
        let succeeded = qp.sq.has_succeeded(busy_until);
        let (state, valid) = match registration {
            None => (Some(MrState::Unregistered), None),
            Some(Registration { mr, key }) => match (key, mapping.direction()) {
                (Key::Unregistered, _) => (Some(MrState::Free(mr)), None),
                (Key::Dead, _) if succeeded => (Some(MrState::Free(mr)), None),
                (Key::Invalidating(end), _) if succeeded && end == busy_until => {
                    (Some(MrState::Free(mr)), None)
                }
                (Key::Valid, Some(Direction::ToDevice)) if succeeded => {
                    (Some(cache.keep(mr, qp.has_halted())), None)
                }
                (_, Some(Direction::ToDevice)) => {
                    cache.discard(mr);
                    (Some(MrState::Destroyed), None)
                }
                _ => (None, Some(mr)),
            },
        };
        // INVARIANT: Its requests are over. A source's key never granted a peer access.
        Ok(Retired {
            mapping: Some(mapping),
            state,
            valid,
        })
    }
}
