// SPDX-License-Identifier: GPL-2.0

//! An endpoint's queue pair and memory. One send or WRITE is posted at a time.

use super::{check, shim, Endpoint};
use anyhow::{ensure, Context, Result};
use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::sync::Once;
use std::time::Instant;

/// A message may be too long for the other end on purpose.
const SEND_SIZE: usize = 3 * 4096;

/// # Invariants
///
/// `bytes` points to the `len` initialised bytes of `mr`.
pub(super) struct Memory {
    pub(super) mr: shim::Mr,
    bytes: *mut u8,
    len: usize,
    key: u32,
}

/// Registered memory, which lasts as long as its endpoint.
#[derive(Clone, Copy)]
pub struct Region(usize);

/// Memory as the other end of a connection names it.
#[derive(Clone, Copy)]
pub struct Window {
    pub key: u32,
    pub address: u64,
    pub len: usize,
}

impl Endpoint {
    /// Registers zeroed memory that the other end may write.
    pub fn register(&mut self, len: usize) -> Result<Region> {
        let (mut bytes, mut key) = (std::ptr::null_mut(), 0);
        // SAFETY: The id is live.
        let mr = unsafe { shim::shim_region(self.id, len, &mut bytes, &mut key) };
        ensure!(!mr.is_null(), "register: {}", io::Error::last_os_error());
        self.regions.push(Memory {
            mr,
            bytes,
            len,
            key,
        });
        Ok(Region(self.regions.len() - 1))
    }

    pub fn window(&self, region: Region) -> Window {
        let memory = &self.regions[region.0];
        Window {
            key: memory.key,
            address: memory.bytes as u64,
            len: memory.len,
        }
    }

    /// Copies bytes that the other end has finished writing.
    pub fn read(&self, region: Region, range: Range<usize>) -> Vec<u8> {
        let memory = &self.regions[region.0];
        assert!(range.start <= range.end && range.end <= memory.len);
        let mut copy = vec![0; range.len()];
        // SAFETY: The range is inside the region, and `copy` is as long.
        unsafe { (memory.bytes.add(range.start)).copy_to(copy.as_mut_ptr(), copy.len()) };
        copy
    }

    fn fill(&mut self, region: Region, offset: usize, data: &[u8]) -> shim::Mr {
        let memory = &self.regions[region.0];
        assert!(offset + data.len() <= memory.len);
        // SAFETY: The range is inside the region, to which there is no reference.
        unsafe { (memory.bytes.add(offset)).copy_from(data.as_ptr(), data.len()) };
        memory.mr
    }

    /// Makes the queue pair, and keeps so many receives posted from now on.
    pub fn create_queues(&mut self, receives: usize) -> Result<()> {
        static COVER: Once = Once::new();

        if self.is_iwarp() {
            // SAFETY: The id is live, and has a device as it has a transport.
            COVER.call_once(|| unsafe { shim::shim_cover_bad_offset(self.id) });
        }
        // SAFETY: The id is live.
        let made = unsafe { shim::shim_create_qp(self.id, receives.try_into()?) };
        check(made, "create a queue pair")?;
        let buffers = self.register(receives * self.receive_size + SEND_SIZE)?;
        self.buffers = Some(buffers);
        (0..receives).try_for_each(|index| {
            check(
                self.post_receive(buffers, index * self.receive_size),
                "receive",
            )
            .map(drop)
        })
    }

    fn post_receive(&self, buffers: Region, offset: usize) -> c_int {
        // SAFETY: The id has a queue pair, as it has buffers. The device checks the range.
        unsafe {
            shim::shim_receive(
                self.id,
                self.regions[buffers.0].mr,
                offset,
                self.receive_size,
            )
        }
    }

    fn completion(&self, send: bool) -> Result<Option<shim::Completion>> {
        let mut completion = shim::Completion::default();
        // SAFETY: The id is live.
        let found = unsafe { shim::shim_completion(self.id, send, &mut completion) };
        Ok((check(found, "poll")? > 0).then_some(completion))
    }

    fn collect(&mut self) -> Result<()> {
        while let Some((done, buffers)) = self.completion(false)?.zip(self.buffers) {
            if done.ok {
                let offset = done.tag as usize;
                let message = self.read(buffers, offset..offset + done.len as usize);
                self.inbox.push_back(message);
                // It fails only on a connection that has ended.
                self.post_receive(buffers, offset);
            }
        }
        Ok(())
    }

    /// The next message, if one has come.
    pub fn receive(&mut self) -> Result<Option<Vec<u8>>> {
        self.collect()?;
        Ok(self.inbox.pop_front())
    }

    /// Waits for a request. Its failure is no error: the end of the connection shows that.
    fn complete(&mut self, posted: c_int) -> Result<()> {
        let deadline = Instant::now() + self.limit;
        while posted == 0 && self.completion(true)?.is_none() && !self.is_closed()? {
            ensure!(Instant::now() < deadline, "a send did not complete");
            self.collect()?;
            self.wait()?;
        }
        Ok(())
    }

    /// Sends a message, which may `invalidate` a key of the other end's.
    pub fn send(&mut self, message: &[u8], invalidate: Option<u32>) -> Result<()> {
        let buffers = self.buffers.context("no queue pair")?;
        let offset = self.window(buffers).len - SEND_SIZE;
        let mr = self.fill(buffers, offset, message);
        // SAFETY: The id has a queue pair, as it has buffers, and the region is live.
        let posted =
            unsafe { shim::shim_send(self.id, mr, offset, message.len(), invalidate.as_ref()) };
        self.complete(posted)
    }

    pub fn write(&mut self, data: &[u8], key: u32, address: u64) -> Result<()> {
        self.buffers.context("no queue pair")?;
        let source = self.register(data.len())?;
        let mr = self.fill(source, 0, data);
        // SAFETY: The id has a queue pair, as it has buffers, and the region is live.
        let posted = unsafe { shim::shim_write(self.id, mr, data.len(), address, key) };
        self.complete(posted)
    }
}
