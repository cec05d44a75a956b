// SPDX-License-Identifier: GPL-2.0

//! Having a device write memory that the CPU must not touch.
//!
//! Two queue pairs of this node are connected to each other. Each piece is a SEND into a receive that
//! names its DMA address, so no region is needed and the memory may have any gaps.

use super::{
    buffer::{Buffer, PIECE},
    cm::{Acceptor, Event, Handler, Handshake, Id, Listener, Request},
    qp::RawQp,
    scatter_list::ScatterList,
    Direction, Pd,
};
use crate::rdma::verbs;
use crate::support::{
    atomic::{Acquire, Atomic, Release},
    bindings, clock,
    errno::{ECONNREFUSED, ETIMEDOUT},
    memory::gfp,
    namespace::Namespace,
    pages::Pages,
    prelude::*,
    thread,
};
use core::net::{Ipv4Addr, SocketAddrV4};
use kernel::{
    error::to_result,
    sync::{new_mutex, Arc, Mutex},
};

/// The milliseconds for each step.
const TIME: u64 = 5000;

/// What has happened to the ids of both ends.
struct Progress {
    /// How many addresses and routes have been resolved and ends established, in all.
    steps: Atomic<u32>,
    failed: Atomic<bool>,
}

impl Handler for Progress {
    fn event(&self, event: Event<'_>) {
        match event {
            Event::AddressResolved | Event::RouteResolved(_) | Event::Established(_) => {
                self.steps.fetch_add(1, Release);
            }
            Event::Notice => {}
            _ => self.failed.store(true, Release),
        }
    }
}

impl Progress {
    fn wait<T>(&self, mut done: impl FnMut() -> Option<T>) -> Result<T> {
        let failure = || {
            self.failed
                .load(Acquire)
                .then_some(Err(ECONNREFUSED.into()))
        };
        let result = clock::poll_until(TIME, || done().map(Ok).or_else(failure));
        result.unwrap_or(Err(ETIMEDOUT.into()))
    }

    fn wait_for(&self, steps: u32) -> Result {
        self.wait(|| (self.steps.load(Acquire) >= steps).then_some(()))
    }
}

/// Accepts only the first request that carries `secret`, because other nodes can reach the
/// listener's port too.
#[pin_data]
struct LoopbackAcceptor {
    secret: [u8; 16],
    progress: Arc<Progress>,
    #[pin]
    id: Mutex<Option<Id>>,
}

impl Acceptor for LoopbackAcceptor {
    fn request(&self, request: Request<'_>) {
        let mut id = self.id.lock();
        if id.is_none() && request.data().starts_with(&self.secret) {
            // SAFETY: Only the thread that made the listener takes the id out of `self.id`. The
            // listener keeps `self` alive during this call.
            *id = Some(unsafe { request.into_id(self.progress.clone()) });
        }
    }

    fn device_removal(&self) {
        self.progress.failed.store(true, Release);
    }
}

/// A connection from a device to itself. Making, using and dropping the connection all sleep, and
/// the device's removal waits for the drop.
///
/// # Invariants
///
/// No request is outstanding, except during [`Loopback::send`] and after a send has failed.
///
/// # Examples
///
/// ```
/// fn zero<P: Pages>(loopback: Loopback, pages: P, len: u32) -> Option<P> {
///     let fill = |_, piece: &mut [u8]| {
///         piece.fill(0);
///         Ok(())
///     };
///     loopback.write(pages, len, fill).0
/// }
/// ```
pub(crate) struct Loopback {
    sender: RawQp,
    receiver: RawQp,
    buffer: Buffer,
    list: ScatterList,
    progress: Arc<Progress>,
    pd: Arc<Pd>,
}

impl Loopback {
    /// Connects through the local address `ip`, which belongs to the network interface with index
    /// `interface` on the domain's device. A write may have up to `entries` fragments.
    pub(crate) fn new(
        pd: &Arc<Pd>,
        namespace: &Namespace,
        (ip, interface): (Ipv4Addr, c_int),
        entries: u32,
    ) -> Result<Self> {
        let list = ScatterList::new(pd, entries)?;
        let progress = Progress {
            steps: Atomic::new(0),
            failed: Atomic::new(false),
        };
        let progress = Arc::new(progress, gfp()?)?;
        let mut secret = [0; 16];
        // SAFETY: This has no preconditions.
        secret.fill_with(|| unsafe { bindings::helper_get_random_u32() } as u8);
        let shared = progress.clone();
        let acceptor = pin_init!(LoopbackAcceptor {
            secret,
            progress: shared,
            id <- new_mutex!(None),
        });
        let acceptor = Arc::pin_init(acceptor, gfp()?)?;
        let any_port = SocketAddrV4::new(ip, 0);
        let (listener, _) = Listener::new(namespace, any_port, interface, acceptor.clone())?;

        let capacities = bindings::ib_qp_cap {
            max_send_wr: 1,
            max_recv_wr: 1,
            max_send_sge: 1,
            max_recv_sge: 1,
            ..Default::default()
        };
        let create = |id| match RawQp::new(id, pd, capacities, None) {
            Ok((raw, _)) => Ok(raw),
            Err(failure) => Err(failure.error),
        };
        let handshake = Handshake {
            data: &secret,
            retries: 6,
            rnr_retries: 6,
        };

        let mut id = Id::new(namespace, progress.clone())?;
        id.bind(any_port, interface)?;
        id.resolve_address(SocketAddrV4::new(ip, listener.port()), TIME)?;
        progress.wait_for(1)?;
        id.resolve_route(TIME)?;
        progress.wait_for(2)?;
        let mut sender = create(id)?;
        sender.id.connect(&handshake)?;
        let mut receiver = create(progress.wait(|| acceptor.id.lock().take())?)?;
        receiver.id.accept(&handshake)?;
        progress.wait_for(4)?;
        Ok(Self {
            sender,
            receiver,
            buffer: Buffer::new(pd, PIECE, Direction::ToDevice)?,
            list,
            progress,
            pd: pd.clone(),
        })
    }

    /// Sends the first `len` bytes of the buffer to a DMA address, and waits until they are there.
    ///
    /// # Safety
    ///
    /// The range must be mapped for the device to write, and after a failure must stay so until the
    /// queue pairs are destroyed. No call may follow a failure.
    unsafe fn send(&mut self, addr: u64, length: u32) -> Result {
        let lkey = self.pd.dma_key();
        let mut sink = bindings::ib_sge { addr, length, lkey };
        let mut source = bindings::ib_sge::default();
        // SAFETY: By the invariant no request uses the buffer.
        unsafe { self.buffer.sync(0..length as usize, true) };
        self.buffer.each_sge(0..length as usize, |sge| source = sge);
        let receive = bindings::ib_recv_wr {
            sg_list: &mut sink,
            num_sge: 1,
            ..Default::default()
        };
        let mut send = bindings::ib_send_wr {
            sg_list: &mut source,
            num_sge: 1,
            opcode: bindings::IB_WR_SEND,
            send_flags: bindings::IB_SEND_SIGNALED as c_int,
            ..Default::default()
        };
        let (from, to) = (self.sender.qp()?.as_ptr(), self.receiver.qp()?.as_ptr());
        // SAFETY: The queue pairs are valid and the requests complete. The caller guarantees the
        // range, and the buffer is dropped after the queue pairs.
        unsafe {
            to_result(verbs::ib_post_recv(to, &receive, &mut core::ptr::null()))?;
            to_result(verbs::ib_post_send(
                from,
                &raw mut send,
                &mut core::ptr::null(),
            ))?;
        }
        for cq in [self.sender.cqs.sends_mut(), &mut self.receiver.cqs.receives] {
            let entry = (self.progress).wait(|| cq.poll().then(|| cq.take()).flatten())?;
            if entry.status != bindings::IB_WC_SUCCESS {
                return Err(EIO);
            }
        }
        Ok(())
    }

    /// Writes the first `len` bytes of `pages`, piece by piece. `read` is given each piece's
    /// offset, and supplies its bytes.
    ///
    /// The connection is returned only on success. After a failure, the pages are leaked if the
    /// device may still use them.
    pub(crate) fn write<P: Pages>(
        mut self,
        pages: P,
        len: u32,
        mut read: impl FnMut(u32, &mut [u8]) -> Result,
    ) -> (Option<P>, Result<Self>) {
        let mut copy = || {
            self.list.fill(&pages, len, |_, _| {})?;
            // SAFETY: The pages stay until the list is unmapped below, or are leaked.
            unsafe { self.list.map(Direction::FromDevice) }?;
            let mut at = 0;
            while let Some((address, piece)) = self.list.gather(PIECE as u32) {
                // SAFETY: By the invariant no request uses the buffer.
                let bytes = unsafe { self.buffer.get_mut(0..piece as usize) };
                read(at, bytes.ok_or(EINVAL)?)?;
                // SAFETY: The range is part of the mapping. A failure ends the loop, and is followed
                // by destroying the queue pairs.
                unsafe { self.send(address, piece) }?;
                at = at.wrapping_add(piece);
            }
            (at == len).then_some(()).ok_or(EFAULT)
        };
        let Err(error) = copy() else {
            self.list.unmap();
            return (Some(pages), Ok(self));
        };
        // Destroying may flush the provider's workqueue, which the caller's workqueue may not be
        // allowed to do, so another thread destroys the queue pairs.
        if thread::run(|| self.destroy()) == Ok(true) {
            return (Some(pages), Err(error));
        }
        core::mem::forget(pages);
        (None, Err(EIO))
    }

    /// Destroys the queue pairs, and says whether the device has let go of the mapping.
    fn destroy(mut self) -> bool {
        let destroyed = self.sender.destroy_qp() & self.receiver.destroy_qp();
        if !destroyed {
            self.list.leak();
            self.buffer.leak();
        }
        destroyed
    }
}
