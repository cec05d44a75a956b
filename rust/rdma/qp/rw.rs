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
    /// The request after its invalidation, once that has been asked for.
    invalidated: Option<u64>,
}

struct Inner<P> {
    /// That of its queue pair.
    serial: u64,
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
///         MrState::Invalidated(mr) => Some(mr),
///         _ => None,
///     }
/// }
/// ```
pub(crate) enum MrState {
    /// It had none.
    Unregistered,
    /// Its key is dead, and it may be used again.
    Invalidated(Mr),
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

impl<P> Inner<P> {
    fn attach(&mut self, mr: Mr) -> RemoteRange {
        let (address, _, key) = mr.address_and_keys();
        self.registration = Some(Registration {
            mr,
            invalidated: None,
        });
        let len = self.mapping.len();
        RemoteRange { key, address, len }
    }
}

/// A mapping that one queue pair's requests use, with its region: the kernel's `rdma_rw_ctx`.
///
/// `P` owns the pages. Only [`RwCtx::retire`] gives them back, and dropping it leaks them. Every
/// method fails for another queue pair than that of [`RwCtx::new`].
///
/// # Examples
///
/// ```
/// fn expose<P>(qp: &mut QueuePair<()>, sink: &mut RwCtx<P>, mr: Mr) -> Result<RemoteRange> {
///     let range = sink.reg_mr(qp, mr).map_err(|(error, _)| error)?;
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
    /// Takes a mapping of the queue pair's protection domain, or gives it back.
    #[allow(clippy::result_large_err, reason = "the data path does not allocate")]
    pub(crate) fn new<T>(qp: &QueuePair<T>, mapping: Mapping<P>) -> Result<Self, Mapping<P>> {
        if !Arc::ptr_eq(mapping.pd(), &qp.pd) {
            return Err(mapping);
        }
        Ok(Self(Some(Inner {
            serial: qp.serial,
            mapping,
            registration: None,
            written: 0,
            busy_until: 0,
        })))
    }

    fn on<T>(&mut self, qp: &QueuePair<T>) -> Result<&mut Inner<P>> {
        let own = self.0.as_mut().filter(|inner| inner.serial == qp.serial);
        own.ok_or_else(|| broken!())
    }

    /// The bytes that are mapped, and for which direction.
    pub(crate) fn extent(&self) -> Option<(u32, Direction)> {
        let mapping = &self.0.as_ref()?.mapping;
        Some((mapping.len(), mapping.direction()?))
    }

    /// Registers the mapping with `mr`, in one slot, or gives the region back.
    ///
    /// The peer may write the result if the mapping is [`Direction::FromDevice`], and has no access
    /// otherwise.
    pub(crate) fn reg_mr<T>(
        &mut self,
        qp: &mut QueuePair<T>,
        mut mr: Mr,
    ) -> Result<RemoteRange, (Error, Mr)> {
        let inner = match self.on(qp) {
            Ok(inner) => inner,
            Err(error) => return Err((error, mr)),
        };
        // rxe runs a registration again when it retransmits an earlier request, which fails the
        // queue pair. An invalidation waits for all earlier requests, and one of a dead key does
        // nothing else.
        let fenced = qp.sq.needs_fence();
        let (_, _, dead_key) = mr.address_and_keys();
        let mut queue = || {
            qp.make_room(if fenced { 2 } else { 1 })?;
            if inner.registration.is_some() || !Arc::ptr_eq(mr.pd(), &qp.pd) {
                return Err(broken!());
            }
            mr.map_sg(&inner.mapping)?;
            Point::AbortRegistration.check()?;
            let access = match inner.mapping.direction() {
                Some(Direction::FromDevice) => {
                    bindings::IB_ACCESS_LOCAL_WRITE | bindings::IB_ACCESS_REMOTE_WRITE
                }
                // No user in the kernel registers without any right, so not every firmware may.
                _ => bindings::IB_ACCESS_LOCAL_WRITE,
            };
            if fenced {
                qp.sq
                    .push(Request::Invalidate { key: dead_key }, None, false)?;
            }
            let key = mr.rekey();
            let request = Request::Register {
                mr: mr.as_raw(),
                key,
                access,
            };
            inner.busy_until = qp.sq.push(request, None, false)?;
            Ok(())
        };
        match queue() {
            Ok(()) => Ok(inner.attach(mr)),
            Err(error) => Err((error, mr)),
        }
    }

    /// Takes a dirty region that is registered for the mapping already, if there is one.
    pub(crate) fn reuse_mr(&mut self, cache: &mut MrCache) -> Option<RemoteRange> {
        let inner = self
            .0
            .as_mut()
            .filter(|inner| inner.registration.is_none())?;
        let mr = cache.take_match(inner.serial, &inner.mapping)?;
        Some(inner.attach(mr))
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
        if let Some(Registration { mr, .. }) = &inner.registration {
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
        let valid = (inner.registration.as_mut()).filter(|it| it.invalidated.is_none());
        let registration = valid.ok_or_else(|| broken!())?;
        let (_, _, key) = registration.mr.address_and_keys();
        inner.busy_until = qp.sq.push(Request::Invalidate { key }, Some(tag), true)?;
        registration.invalidated = Some(inner.busy_until);
        Ok(())
    }

    /// Ends it, or gives it back if a request may still use it.
    ///
    /// A source's region that has not been invalidated goes to `cache`: as a dirty one if there is
    /// room and the connection goes on, and otherwise to be destroyed.
    #[allow(clippy::result_large_err, reason = "the data path does not allocate")]
    pub(crate) fn retire<T>(
        mut self,
        qp: &QueuePair<T>,
        cache: &mut MrCache,
    ) -> Result<Retired<P>, Self> {
        let unused = self.0.as_ref().is_some_and(|inner| {
            (inner.serial == qp.serial && cache.belongs_to(qp))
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
            Some(Registration { mr, invalidated }) => match (invalidated, mapping.direction()) {
                (Some(end), _) if succeeded && end == busy_until => {
                    (Some(MrState::Invalidated(mr)), None)
                }
                (_, Some(Direction::ToDevice)) => {
                    let kept = if invalidated.is_none() && succeeded && !qp.has_halted() {
                        cache.keep(mr).is_ok()
                    } else {
                        cache.discard(mr);
                        false
                    };
                    (
                        Some(if kept {
                            MrState::Dirty
                        } else {
                            MrState::Destroyed
                        }),
                        None,
                    )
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
