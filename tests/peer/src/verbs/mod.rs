// SPDX-License-Identifier: GPL-2.0

//! Connections over librdmacm and libibverbs. It knows nothing of o2iblnd.
//!
//! Every endpoint has its own channels and needs no thread, so a process can hold thousands.

mod queue;
mod shim;

pub use queue::{Region, Window};

use anyhow::{bail, ensure, Context, Result};
use std::collections::VecDeque;
use std::ffi::c_int;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How often a wait looks at what no channel announces.
pub const TICK: Duration = Duration::from_millis(100);

fn check(result: c_int, call: &'static str) -> Result<c_int> {
    ensure!(result >= 0, "{call}: {}", io::Error::last_os_error());
    Ok(result)
}

/// The private data with which the other end answered a request.
pub enum Answer {
    Accepted(Vec<u8>),
    Rejected(Vec<u8>),
}

/// A CM id, with its queue pair and memory once it has those. Dropping it disconnects.
///
/// # Invariants
///
/// `id` came from `shim_open`. It and all of `regions` live until the drop.
pub struct Endpoint {
    id: shim::Id,
    regions: Vec<queue::Memory>,
    /// The receive buffers, and then one for sending.
    buffers: Option<Region>,
    inbox: VecDeque<Vec<u8>>,
    closed: bool,
    /// The size of the receive buffers that are still to be made.
    pub receive_size: usize,
    /// How long any wait may take.
    pub limit: Duration,
}

impl Endpoint {
    /// # Safety
    ///
    /// `id` must be null, or that of a request which nothing else owns.
    unsafe fn open(id: shim::Id, limit: Duration) -> Result<Self> {
        // SAFETY: The caller vouches for the id.
        let id = unsafe { shim::shim_open(id) };
        ensure!(!id.is_null(), "CM id: {}", io::Error::last_os_error());
        Ok(Self {
            id,
            regions: Vec::new(),
            buffers: None,
            inbox: VecDeque::new(),
            closed: false,
            receive_size: 4096,
            limit,
        })
    }

    /// Waits for the device to have the address, which it learns of a little after the interface.
    fn bind(local: SocketAddrV4, limit: Duration) -> Result<Self> {
        let deadline = Instant::now() + limit;
        loop {
            // SAFETY: The id is null.
            let this = unsafe { Self::open(null_mut(), limit) }?;
            // SAFETY: The id is live.
            let bound = unsafe { shim::shim_bind(this.id, local.ip().to_bits(), local.port()) };
            match check(bound, "bind") {
                Err(_) if Instant::now() < deadline => sleep(TICK),
                bound => return bound.map(|_| this),
            }
        }
    }

    pub fn listen(local: SocketAddrV4, limit: Duration) -> Result<Self> {
        let this = Self::bind(local, limit)?;
        // SAFETY: The id is live.
        check(unsafe { shim::rdma_listen(this.id, 16) }, "listen")?;
        Ok(this)
    }

    /// An endpoint that has found its way to `remote`, and has sent nothing.
    pub fn towards(local: Ipv4Addr, remote: SocketAddrV4, limit: Duration) -> Result<Self> {
        let this = Self::bind(SocketAddrV4::new(local, 0), limit)?;
        let (address, ms) = (remote.ip().to_bits(), limit.as_millis().try_into()?);
        // SAFETY: The id is live.
        let started = unsafe { shim::shim_resolve(this.id, address, remote.port(), ms) };
        check(started, "resolve the address")?;
        this.expect_event(&[shim::ADDR_RESOLVED])?;
        // SAFETY: The id is live.
        check(unsafe { shim::rdma_resolve_route(this.id, ms) }, "route")?;
        this.expect_event(&[shim::ROUTE_RESOLVED])?;
        Ok(this)
    }

    pub fn is_iwarp(&self) -> bool {
        // SAFETY: The id is live.
        unsafe { shim::shim_is_iwarp(self.id) }
    }

    /// Sleeps until something may have happened, or for a [`TICK`].
    pub fn wait(&self) -> Result<()> {
        // SAFETY: The id is live.
        let woken = unsafe { shim::shim_wait(self.id, TICK.as_millis() as c_int) };
        check(woken, "wait").map(drop)
    }

    fn event(&self) -> Result<Option<shim::Event>> {
        let mut event = shim::Event {
            id: null_mut(),
            kind: 0,
            status: 0,
            len: 0,
            data: [0; u8::MAX as usize],
        };
        // SAFETY: The id is live.
        let found = unsafe { shim::shim_event(self.id, &mut event) };
        Ok((check(found, "get an event")? > 0).then_some(event))
    }

    fn expect_event(&self, kinds: &[c_int]) -> Result<shim::Event> {
        let deadline = Instant::now() + self.limit;
        loop {
            match self.event()? {
                Some(event) if kinds.contains(&event.kind) => return Ok(event),
                Some(shim::Event { kind, status, .. }) => {
                    bail!("CM event {kind} with status {status}, not one of {kinds:?}")
                }
                None => ensure!(Instant::now() < deadline, "no CM event of {kinds:?}"),
            }
            self.wait()?;
        }
    }

    /// A request to this listener and its private data, if one has come.
    pub fn next_request(&self) -> Result<Option<(Self, Vec<u8>)>> {
        let request = |event: &shim::Event| event.kind == shim::CONNECT_REQUEST;
        let Some(event) = self.event()?.filter(request) else {
            return Ok(None);
        };
        // SAFETY: Such an event brings a new id.
        let endpoint = unsafe { Self::open(event.id, self.limit) }?;
        Ok(Some((endpoint, event.data[..event.len.into()].to_vec())))
    }

    fn shake(&self, accept: bool, data: &[u8]) -> Result<()> {
        // Above those of any real queue pair, or the other end would take that one for stale.
        static QP_NUMBERS: AtomicU32 = AtomicU32::new(0x80_0000);

        let (len, number) = (data.len().try_into()?, QP_NUMBERS.fetch_add(1, Relaxed));
        // SAFETY: The id is live, and `data` has `len` bytes.
        let sent = unsafe { shim::shim_shake(self.id, accept, data.as_ptr(), len, number) };
        check(sent, "send a handshake").map(drop)
    }

    /// Asks for a connection. Without a queue pair, which only RoCE allows, the handshake's last
    /// packet is never sent.
    pub fn request(&self, data: &[u8]) -> Result<()> {
        self.shake(false, data)
    }

    pub fn answer(&self) -> Result<Answer> {
        let kinds = [shim::ESTABLISHED, shim::CONNECT_RESPONSE, shim::REJECTED];
        let event = self.expect_event(&kinds).context("a request's answer")?;
        let data = event.data[..event.len.into()].to_vec();
        Ok(match event.kind {
            shim::REJECTED => Answer::Rejected(data),
            _ => Answer::Accepted(data),
        })
    }

    /// Accepts a request, and waits for the end of the handshake.
    pub fn accept(&mut self, data: &[u8]) -> Result<()> {
        self.shake(true, data)?;
        let kinds = [shim::ESTABLISHED, shim::REJECTED, shim::DISCONNECTED];
        self.closed = self.expect_event(&kinds)?.kind != shim::ESTABLISHED;
        Ok(())
    }

    pub fn reject(self, data: &[u8]) -> Result<()> {
        // siw loses the data of a reject that arrives while the request is still being sent.
        if self.is_iwarp() {
            sleep(TICK);
        }
        // SAFETY: The id is live, and `data` has that many bytes.
        let sent = unsafe { shim::rdma_reject(self.id, data.as_ptr(), data.len().try_into()?) };
        check(sent, "reject").map(drop)
    }

    /// Whether the connection manager has reported the end of the connection.
    pub fn is_closed(&mut self) -> Result<bool> {
        while let Some(event) = self.event()? {
            self.closed |= matches!(event.kind, shim::DISCONNECTED | shim::REJECTED);
        }
        Ok(self.closed)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        let regions = Vec::from_iter(self.regions.iter().map(|memory| memory.mr));
        // SAFETY: The id and the regions are live, and never used again.
        unsafe { shim::shim_close(self.id, regions.as_ptr(), regions.len()) }
    }
}
