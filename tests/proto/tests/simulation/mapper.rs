// SPDX-License-Identifier: GPL-2.0

//! The mapping of pages, which the driver does without its lock while the link waits.

use std::task::Poll;

#[derive(Clone, Copy)]
pub enum Job {
    Admit,
    Expose,
    Prepare,
}

#[derive(Default)]
pub struct Mapper {
    /// It keeps nobody waiting.
    pub immediate: bool,
    /// For each [`Job`], the tag of its message and whether it is done.
    jobs: [Option<(usize, bool)>; 3],
}

impl Mapper {
    /// Starts the job or asks after it. The link must not turn to another message meanwhile.
    pub fn poll(&mut self, job: Job, tag: usize) -> Poll<()> {
        let (begun, done) = *self.jobs[job as usize].get_or_insert((tag, self.immediate));
        assert_eq!(begun, tag, "asked for another transfer");
        if done {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    /// Hands over what [`Mapper::poll`] found ready.
    pub fn take(&mut self, job: Job) {
        self.jobs[job as usize] = None;
    }

    pub fn has(&self, job: Job) -> bool {
        self.jobs[job as usize].is_some()
    }

    pub fn is_due(&self) -> bool {
        self.jobs.iter().flatten().any(|(_, done)| !done)
    }

    pub fn run(&mut self) {
        self.jobs
            .iter_mut()
            .flatten()
            .for_each(|(_, done)| *done = true);
    }
}
