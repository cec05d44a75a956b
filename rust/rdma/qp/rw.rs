// SPDX-License-Identifier: GPL-2.0

//! Mapping pages for DMA, making the requests that transfer them, and holding the pages while those
//! requests are outstanding.

use super::{
    super::{scatter_list::ScatterList, Direction, Mr, Pd},
    batch::Request,
    MrCache, QueuePair,
};
use crate::support::{
    bindings, fault::Point, invariant::broken, memory::gfp, pages::Pages, prelude::*,
};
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

/// The state of the region of an [`RwCtx`].
#[derive(Clone, Copy, PartialEq, Eq)]
enum Key {
    /// There is no region, or the region has nothing to do with the mapping. If the region was a
    /// source, its key may still be valid, but grants a peer nothing, and is invalidated with the
    /// next registration.
    Spare,
    /// The region points at the mapping, and its registration has not been queued.
    Unregistered,
    Valid,
    /// The region's invalidation has been queued. The value is one more than that request's number.
    Invalidating(u64),
    /// A received message has invalidated the key.
    Dead,
    /// No request uses the region any more, but a peer may still reach the mapping through its key.
    Exposed,
}

/// # Invariants
///
/// `list` is empty, or was filled from `pages`. Without a `serial`, no request uses `list` or the
/// region.
struct Inner<P> {
    // Dropped in this order.
    list: ScatterList,
    pages: Option<P>,
    mr: Option<KBox<Mr>>,
    key: Key,
    /// The serial number of the queue pair, from the transfer's first request until the transfer is
    /// retired.
    serial: Option<u64>,
    /// How many bytes the WRITEs queued so far cover.
    written: u32,
    /// One more than the number of the last request that uses the mapping or the region.
    busy_until: u64,
}

impl<P> Inner<P> {
    /// The region, if it is in the state `key`.
    fn mr(&mut self, key: Key) -> Option<&mut Mr> {
        self.mr.as_deref_mut().filter(|_| self.key == key)
    }
}

impl<P> Drop for Inner<P> {
    fn drop(&mut self) {
        if self.serial.is_some() || self.key == Key::Exposed {
            self.list.leak();
            core::mem::forget(self.pages.take());
            self.mr.iter_mut().for_each(|mr| mr.leak());
        }
    }
}

/// A scatter list and perhaps a region, for one transfer after another: the kernel's `rdma_rw_ctx`.
///
/// `P` owns the pages. The first method that is given a queue pair ties the context to that queue
/// pair until [`RwCtx::retire`]. Meanwhile every method fails for any other queue pair, and
/// dropping the context leaks the pages. All work whose cost grows with the number of pages is done
/// by the methods that take no queue pair.
///
/// # Examples
///
/// ```
/// fn expose<P: Pages>(qp: &mut QueuePair<()>, sink: &mut RwCtx<P>, pages: P) -> Result<RemoteRange> {
///     let len = pages.vector().len();
///     sink.load(pages);
///     sink.fill(len, |_, _| {})?;
///     sink.map_sg(Direction::FromDevice)?;
///     sink.map_mr()?;
///     let range = sink.reg_mr(qp)?;
///     qp.post().map(|()| range)
/// }
/// ```
pub(crate) struct RwCtx<P>(KBox<Inner<P>>);

impl<P: Pages> RwCtx<P> {
    /// Makes a context for up to `entries` fragments.
    pub(crate) fn new(pd: &Arc<Pd>, entries: u32) -> Result<Self> {
        let inner = Inner {
            list: ScatterList::new(pd, entries)?,
            pages: None,
            mr: None,
            key: Key::Spare,
            serial: None,
            written: 0,
            busy_until: 0,
        };
        Ok(Self(KBox::new(inner, gfp()?)?))
    }

    /// Holds `pages` until [`RwCtx::unmap`]. The context must hold no other pages.
    pub(crate) fn load(&mut self, pages: P) {
        match self.0.pages {
            None => (self.0.pages, self.0.written) = (Some(pages), 0),
            Some(_) => _ = broken!(),
        }
    }

    /// Fills the scatter list with the first `len` bytes of the pages, and returns the number of
    /// entries. Fails with `EFAULT` if there are fewer bytes. `note` is told where the bytes lie in
    /// their pages, as offsets and lengths.
    pub(crate) fn fill(&mut self, len: u32, note: impl FnMut(u32, u32)) -> Result<u32> {
        let inner = &mut *self.0;
        let unused = inner.serial.is_none() && inner.key == Key::Spare;
        let pages = inner
            .pages
            .as_ref()
            .filter(|_| unused)
            .ok_or_else(|| broken!())?;
        inner.list.fill(pages, len, note)
    }

    /// Maps the filled scatter list for DMA, and returns the number of DMA segments.
    pub(crate) fn map_sg(&mut self, direction: Direction) -> Result<u32> {
        // SAFETY: The pages are only borrowed until `unmap`, which waits until they are not in use.
        unsafe { self.0.list.map(direction) }
    }

    /// Gives back the pages, once the transfer has been retired and no peer can reach them. If a
    /// peer could still reach them through the region, the region is destroyed first, which sleeps.
    ///
    /// If the device refuses to destroy the region, the domain [fails](Pd::has_failed). A later
    /// call then succeeds once all queue pairs of the domain are destroyed.
    pub(crate) fn unmap(&mut self) -> Option<P> {
        let inner = &mut *self.0;
        if inner.serial.is_some() {
            return None;
        }
        if inner.key == Key::Exposed {
            let destroyed = (inner.mr.take()).is_some_and(|mut mr| mr.deregister().is_ok());
            (destroyed || inner.list.pd().is_unreachable()).then_some(())?;
        }
        inner.key = Key::Spare;
        inner.list.unmap();
        inner.pages.take()
    }

    /// The direction for which the pages are mapped.
    pub(crate) fn direction(&self) -> Option<Direction> {
        self.0.list.direction()
    }

    /// Exchanges the context's region for `mr`. If that region is in use for the mapping, `mr` is
    /// returned instead.
    pub(crate) fn swap_mr(&mut self, mr: Option<KBox<Mr>>) -> Option<KBox<Mr>> {
        match self.0.key {
            Key::Spare => core::mem::replace(&mut self.0.mr, mr),
            _ => mr,
        }
    }

    /// Points the region at the mapping for [`RwCtx::reg_mr`]. Fails with `ENOENT` if the context
    /// has no region, and with `ERANGE` if the DMA segments have gaps.
    pub(crate) fn map_mr(&mut self) -> Result {
        let Inner { list, mr, key, .. } = &mut *self.0;
        let mr = mr.as_mut().ok_or(ENOENT)?;
        if *key != Key::Spare || list.direction().is_none() || !Arc::ptr_eq(mr.pd(), list.pd()) {
            return Err(broken!());
        }
        mr.map_sg(list).map(|()| *key = Key::Unregistered)
    }

    /// Whether the context has a region that has been mapped and not yet registered.
    pub(crate) fn can_register(&self) -> bool {
        self.0.key == Key::Unregistered
    }

    /// Whether the region's key is still valid from an earlier use as a source, so that
    /// [`RwCtx::reg_mr`] will invalidate the key first.
    pub(crate) fn has_valid_mr(&self) -> bool {
        self.0.mr.as_ref().is_some_and(|mr| mr.valid)
    }

    fn on<T>(&mut self, qp: &QueuePair<T>) -> Result<&mut Inner<P>> {
        let inner = &mut *self.0;
        let own = Arc::ptr_eq(inner.list.pd(), &qp.pd)
            && *inner.serial.get_or_insert(qp.serial) == qp.serial;
        own.then_some(inner).ok_or_else(|| broken!())
    }

    /// Queues the registration of the region that [`RwCtx::map_mr`] prepared, which counts as one
    /// slot of the send queue. Fails with `ENOENT` if there is no such region.
    ///
    /// The peer may write the result if the mapping is [`Direction::FromDevice`], and has no access
    /// otherwise.
    pub(crate) fn reg_mr<T>(&mut self, qp: &mut QueuePair<T>) -> Result<RemoteRange> {
        let inner = self.on(qp)?;
        let mr = inner
            .mr
            .as_mut()
            .filter(|_| inner.key == Key::Unregistered)
            .ok_or(ENOENT)?;
        // rxe runs a registration again when it retransmits an earlier request, which fails the
        // queue pair. On rxe an invalidation waits for all earlier requests, and has no other
        // effect if the key is already invalid, so it serves as a fence.
        let invalidate = mr.valid || qp.sq.needs_fence();
        qp.make_room(if invalidate { 2 } else { 1 })?;
        Point::AbortRegistration.check()?;
        let access = match inner.list.direction() {
            Some(Direction::FromDevice) => {
                bindings::IB_ACCESS_LOCAL_WRITE | bindings::IB_ACCESS_REMOTE_WRITE
            }
            // No user in the kernel registers a region without any access right, so some firmware
            // may not support that.
            _ => bindings::IB_ACCESS_LOCAL_WRITE,
        };
        if invalidate {
            let (_, _, key) = mr.address_and_keys();
            inner.busy_until = qp.sq.push(Request::Invalidate { key }, None, false)?;
        }
        inner.key = Key::Valid;
        let request = Request::Register {
            mr: mr.as_raw(),
            key: mr.rekey(),
            access,
        };
        inner.busy_until = qp.sq.push(request, None, false)?;
        let ((address, _, key), len) = (mr.address_and_keys(), inner.list.len());
        Ok(RemoteRange { key, address, len })
    }

    /// If `cache` has a dirty region that is already registered for this mapping, uses that region,
    /// and returns the region that the context had mapped.
    pub(crate) fn reuse_mr<T>(
        &mut self,
        qp: &QueuePair<T>,
        cache: &mut MrCache,
    ) -> Option<KBox<Mr>> {
        let inner = self.on(qp).ok().filter(|it| it.key == Key::Unregistered)?;
        let mr = cache.take_match(qp.serial, &inner.list)?;
        inner.key = Key::Valid;
        inner.mr.replace(mr)
    }

    /// Queues a WRITE of the next bytes to the start of `target`, as many as one request can carry,
    /// and returns their number.
    pub(crate) fn write<T>(&mut self, qp: &mut QueuePair<T>, target: RemoteRange) -> Result<u32> {
        let inner = self.on(qp)?;
        qp.make_room(1)?;
        let wanted = target.len.min(inner.list.len().wrapping_sub(inner.written));
        if inner.list.direction() != Some(Direction::ToDevice) || wanted == 0 {
            return Err(broken!());
        }

        let batch = &mut qp.sq.batch;
        let mut left = wanted;
        if let Some(mr) = inner.mr(Key::Valid) {
            let (start, lkey, _) = mr.address_and_keys();
            let addr = start.wrapping_add(inner.written.into());
            batch.gather(bindings::ib_sge {
                addr,
                length: wanted,
                lkey,
            });
            left = 0;
        }
        let lkey = qp.pd.dma_key();
        while batch.can_gather() {
            let Some((addr, length)) = inner.list.gather(left) else {
                break;
            };
            batch.gather(bindings::ib_sge { addr, length, lkey });
            left = left.wrapping_sub(length);
        }

        let RemoteRange { key, address, .. } = target;
        let len = wanted.wrapping_sub(left);
        inner.written = inner.written.wrapping_add(len);
        // siw passes the pages of an unsignalled WRITE to TCP, which may read them long after the
        // next completion. siw copies the pages of a signalled WRITE.
        let signalled = qp.pd.is_iwarp();
        inner.busy_until = qp
            .sq
            .push(Request::Write { address, key }, None, signalled)?;
        Ok(len)
    }

    /// Queues the invalidation of the region, which takes one slot of the send queue. No WRITE from
    /// the region may be outstanding.
    pub(crate) fn invalidate<T>(&mut self, qp: &mut QueuePair<T>, tag: T) -> Result {
        let inner = self.on(qp)?;
        qp.make_room(1)?;
        let (_, _, key) = inner
            .mr(Key::Valid)
            .ok_or_else(|| broken!())?
            .address_and_keys();
        inner.busy_until = qp.sq.push(Request::Invalidate { key }, Some(tag), true)?;
        inner.key = Key::Invalidating(inner.busy_until);
        Ok(())
    }

    /// Says whether the message in a receive `buffer` has invalidated this context's region.
    ///
    /// A device can report the invalidation of a region that it has yet to register. So the message
    /// must show that the peer has received a message that this end sent after the registration.
    pub(crate) fn was_invalidated<T>(&mut self, qp: &mut QueuePair<T>, buffer: u16) -> bool {
        let invalidated = qp.rq.take_invalidated(buffer);
        self.on(qp).is_ok_and(|inner| {
            let key = inner.mr(Key::Valid).map(|mr| mr.address_and_keys().2);
            let named = key.is_some() && key == invalidated;
            if named {
                inner.key = Key::Dead;
            }
            named
        })
    }

    /// Ends the context's use by `qp`, or fails with `EBUSY` if a request may still use the mapping
    /// or the region.
    ///
    /// A source's region goes to `cache` if there is room, and the result says whether it did. A
    /// source's region whose state is not known goes to `cache` to be destroyed.
    pub(crate) fn retire<T>(&mut self, qp: &QueuePair<T>, cache: &mut MrCache) -> Result<bool> {
        let inner = self.on(qp)?;
        if !cache.belongs_to(qp) || !(qp.quiet || qp.sq.has_completed(inner.busy_until)) {
            return Err(EBUSY);
        }
        let busy_until = core::mem::take(&mut inner.busy_until);
        let (succeeded, mut dirty) = (qp.sq.has_succeeded(busy_until), false);
        inner.key = match (inner.key, inner.list.direction()) {
            (Key::Spare | Key::Unregistered, _) => Key::Spare,
            (Key::Dead, _) if succeeded => Key::Spare,
            (Key::Invalidating(end), _) if succeeded && end == busy_until => Key::Spare,
            // A source's key never granted a peer access.
            (Key::Valid, Some(Direction::ToDevice)) if succeeded => {
                if !qp.has_halted() {
                    inner.mr = inner.mr.take().and_then(|mr| cache.keep(mr));
                }
                inner.mr.iter_mut().for_each(|mr| mr.valid = true);
                dirty = inner.mr.is_none();
                Key::Spare
            }
            (_, Some(Direction::ToDevice)) => {
                inner.mr.take().into_iter().for_each(|mr| cache.discard(mr));
                Key::Spare
            }
            _ => Key::Exposed,
        };
        // INVARIANT: The transfer's requests have completed, or the queue pair is quiet.
        inner.serial = None;
        Ok(dirty)
    }
}
