// SPDX-License-Identifier: GPL-2.0

//! Mappings that are lent to a queue pair, and the requests that use them.

use super::{
    super::{Direction, Mapping, Region},
    batch::Request,
    QueuePair,
};
use crate::support::{bindings, fault::Point, invariant::broken, memory::filled, prelude::*};
use kernel::sync::Arc;

/// Memory that the other end of a connection may write.
#[derive(Clone, Copy)]
pub(crate) struct RemoteRange {
    pub(crate) key: u32,
    pub(crate) address: u64,
    pub(crate) len: u32,
}

struct Registration {
    region: Region,
    /// The request after its invalidation, once that has been asked for.
    invalidated: Option<u64>,
}

struct Loan<P> {
    mapping: Mapping<P>,
    registration: Option<Registration>,
    /// The bytes that WRITEs have taken.
    written: u32,
    /// The request after the last one that uses the mapping or the region.
    busy_until: u64,
}

/// What became of a loan's region.
pub(crate) enum Fate {
    /// It had none.
    Unregistered,
    /// Its key is dead, and it may be used again.
    Invalidated(Region),
    /// The queue pair keeps it, with its key valid.
    Dirty,
    /// It is destroyed, because it had not been invalidated.
    Destroyed,
}

/// A loan that has ended, and whose key may be valid still. Dropping it then leaks its pages.
///
/// # Invariants
///
/// No request uses the mapping or the region. With a `fate`, no peer can reach the mapping.
pub(crate) struct Returned<P> {
    mapping: Option<Mapping<P>>,
    fate: Option<Fate>,
    valid: Option<Region>,
}

impl<P> Returned<P> {
    pub(crate) fn is_dirty(&self) -> bool {
        matches!(self.fate, Some(Fate::Dirty))
    }

    /// Gives the mapping once no peer can reach it. Destroying a region for that sleeps.
    ///
    /// If the device refuses, the domain [fails](super::Domain::has_failed). This then works when
    /// all queue pairs of the domain are destroyed.
    #[allow(clippy::result_large_err, reason = "the data path does not allocate")]
    pub(crate) fn revoke(mut self) -> Result<(Mapping<P>, Fate), Self> {
        if self.fate.is_none() {
            let destroyed = (self.valid.take()).is_some_and(|region| region.deregister().is_ok());
            let cut_off = |mapping: &Mapping<P>| mapping.domain().is_unreachable();
            if !destroyed && !self.mapping.as_ref().is_some_and(cut_off) {
                return Err(self);
            }
        }
        match self.mapping.take() {
            Some(mapping) => Ok((mapping, self.fate.take().unwrap_or(Fate::Destroyed))),
            None => Err(self),
        }
    }
}

impl<P> Drop for Returned<P> {
    fn drop(&mut self) {
        if let Some(mapping) = self.mapping.take() {
            if self.fate.is_none() {
                mapping.leak();
            }
        }
    }
}

impl<P> Loan<P> {
    fn attach(&mut self, region: Region) -> RemoteRange {
        let (address, _, key) = region.address_and_keys();
        self.registration = Some(Registration {
            region,
            invalidated: None,
        });
        let len = self.mapping.len();
        RemoteRange { key, address, len }
    }
}

/// The places for loans. Those still in them at the end are leaked.
pub(super) struct Loans<P>(KVec<Option<Loan<P>>>);

impl<P> Loans<P> {
    pub(super) fn new(places: u16) -> Result<Self> {
        filled(places.into(), || Ok(None)).map(Self)
    }

    fn get(&mut self, place: u16) -> Result<&mut Loan<P>> {
        let loan = self.0.get_mut(usize::from(place)).and_then(Option::as_mut);
        loan.ok_or_else(|| broken!())
    }
}

impl<P> Drop for Loans<P> {
    fn drop(&mut self) {
        for loan in self.0.iter_mut().filter_map(Option::take) {
            loan.mapping.leak();
            if let Some(registration) = loan.registration {
                registration.region.leak();
            }
        }
    }
}

impl<P, T> QueuePair<P, T> {
    /// The bytes that a loan has mapped, and for which direction.
    pub(crate) fn extent(&self, place: u16) -> Option<(u32, Direction)> {
        let mapping = &self.loans.0.get(usize::from(place))?.as_ref()?.mapping;
        Some((mapping.len(), mapping.direction()?))
    }

    /// Puts a mapping of this queue pair's domain in a free place, or gives it back.
    pub(crate) fn lend(&mut self, place: u16, mapping: Mapping<P>) -> Result<(), Mapping<P>> {
        match self.loans.0.get_mut(usize::from(place)) {
            Some(free @ None) if Arc::ptr_eq(mapping.domain(), &self.domain) => {
                *free = Some(Loan {
                    mapping,
                    registration: None,
                    written: 0,
                    busy_until: 0,
                });
                Ok(())
            }
            _ => Err(mapping),
        }
    }

    /// Registers a loan with `region`, in one slot, or gives the region back.
    ///
    /// The peer may write the result if the mapping is [`Direction::FromDevice`], and has no access
    /// otherwise.
    pub(crate) fn register(
        &mut self,
        place: u16,
        mut region: Region,
    ) -> Result<RemoteRange, (Error, Region)> {
        // rxe runs a registration again when it retransmits an earlier request, which fails the
        // queue pair. An invalidation waits for all earlier requests, and one of a dead key does
        // nothing else.
        let fenced = self.domain.capabilities().replays_registrations && !self.sends.is_empty();
        let (_, _, dead_key) = region.address_and_keys();
        let mut queue = || {
            self.make_room(if fenced { 2 } else { 1 })?;
            let loan = self.loans.get(place)?;
            if loan.registration.is_some() || !Arc::ptr_eq(region.domain(), &self.domain) {
                return Err(broken!());
            }
            region.cover(&loan.mapping)?;
            Point::AbortRegistration.check()?;
            let access = match loan.mapping.direction() {
                Some(Direction::FromDevice) => {
                    bindings::IB_ACCESS_LOCAL_WRITE | bindings::IB_ACCESS_REMOTE_WRITE
                }
                _ => 0,
            };
            if fenced {
                self.sends
                    .push(Request::Invalidate { key: dead_key }, None, false)?;
            }
            let key = region.rekey();
            let request = Request::Register {
                region: region.as_raw(),
                key,
                access,
            };
            loan.busy_until = self.sends.push(request, None, false)?;
            Ok(())
        };
        match queue().and_then(|()| self.loans.get(place)) {
            Ok(loan) => Ok(loan.attach(region)),
            Err(error) => Err((error, region)),
        }
    }

    /// Gives a loan a dirty region that is registered for it already, if there is one.
    pub(crate) fn reuse(&mut self, place: u16) -> Option<RemoteRange> {
        let loan = self
            .loans
            .get(place)
            .ok()
            .filter(|loan| loan.registration.is_none())?;
        let region = self.dirty.take_match(&loan.mapping)?;
        Some(loan.attach(region))
    }

    /// Writes a loan's next bytes to the start of `target`, as many as one request can carry, and
    /// says how many.
    pub(crate) fn write(&mut self, place: u16, target: RemoteRange) -> Result<u32> {
        self.make_room(1)?;
        let loan = self.loans.get(place)?;
        let wanted = target
            .len
            .min(loan.mapping.len().wrapping_sub(loan.written));
        if loan.mapping.direction() != Some(Direction::ToDevice) || wanted == 0 {
            return Err(broken!());
        }

        let batch = &mut self.sends.batch;
        let mut left = wanted;
        if let Some(Registration { region, .. }) = &loan.registration {
            let (start, lkey, _) = region.address_and_keys();
            let addr = start.wrapping_add(loan.written.into());
            batch.gather(bindings::ib_sge {
                addr,
                length: wanted,
                lkey,
            });
            left = 0;
        }
        while batch.can_gather() {
            let Some((addr, length)) = loan.mapping.gather(left) else {
                break;
            };
            let lkey = self.domain.dma_key();
            batch.gather(bindings::ib_sge { addr, length, lkey });
            left = left.wrapping_sub(length);
        }

        let RemoteRange { key, address, .. } = target;
        let len = wanted.wrapping_sub(left);
        loan.written = loan.written.wrapping_add(len);
        // siw lends the pages of an unsignalled WRITE to TCP, which may read them long after the
        // next completion. Those of a signalled one it copies.
        let signalled = self.domain.is_iwarp();
        loan.busy_until = self
            .sends
            .push(Request::Write { address, key }, None, signalled)?;
        Ok(len)
    }

    /// Invalidates a loan's region in one slot. No WRITE from it may be outstanding.
    pub(crate) fn invalidate(&mut self, place: u16, tag: T) -> Result {
        self.make_room(1)?;
        let loan = self.loans.get(place)?;
        let Some(
            registration @ Registration {
                invalidated: None, ..
            },
        ) = &mut loan.registration
        else {
            return Err(broken!());
        };
        let (_, _, key) = registration.region.address_and_keys();
        loan.busy_until = self
            .sends
            .push(Request::Invalidate { key }, Some(tag), true)?;
        registration.invalidated = Some(loan.busy_until);
        Ok(())
    }

    /// Takes back a loan, unless there is none or a request may still use it.
    ///
    /// A source's region that has not been invalidated stays as a dirty one if there is room and the
    /// connection goes on. After a close it is destroyed with the queue pair.
    pub(crate) fn reclaim(&mut self, place: u16) -> Option<Returned<P>> {
        let slot = self.loans.0.get_mut(usize::from(place))?;
        let busy_until = slot.as_ref()?.busy_until;
        if !self.quiet && !self.sends.has_completed(busy_until) {
            return None;
        }
        let Loan {
            mapping,
            registration,
            ..
        } = slot.take()?;
        let succeeded = self.sends.has_succeeded(busy_until);
        let (fate, valid) = match registration {
            None => (Some(Fate::Unregistered), None),
            Some(Registration {
                region,
                invalidated,
            }) => match (invalidated, mapping.direction()) {
                (Some(end), _) if succeeded && end == busy_until => {
                    (Some(Fate::Invalidated(region)), None)
                }
                (_, Some(Direction::ToDevice)) => {
                    let kept = if invalidated.is_none() && succeeded && !self.has_halted() {
                        self.dirty.keep(region).is_ok()
                    } else {
                        self.dirty.discard(region);
                        false
                    };
                    (Some(if kept { Fate::Dirty } else { Fate::Destroyed }), None)
                }
                _ => (None, Some(region)),
            },
        };
        // INVARIANT: Its requests are over. A source's key never granted a peer access.
        Some(Returned {
            mapping: Some(mapping),
            fate,
            valid,
        })
    }
}
