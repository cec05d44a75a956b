// SPDX-License-Identifier: GPL-2.0

//! Verified traffic from one guest, which starts again after every failure.

use crate::guest::Job;
use crate::host::Minilnet;
use crate::node::Node;
use anyhow::{ensure, Result};

/// The load runs while this exists. It has a file for each stream, with a byte for each success.
const DIRECTORY: &str = "/run/soak";

pub const STREAMS: [&str; 7] = [
    "put size=1021 count=4 concurrency=4",
    "get size=5003 count=2 concurrency=2",
    "put size=17001 offset=5 count=2 concurrency=2",
    "put size=1048576",
    "get size=131072 offset=1 count=2 concurrency=2",
    "put size=20011 layout=gaps remote_layout=gaps count=2 concurrency=2",
    "get size=20011 layout=tiny remote_layout=starts count=2 concurrency=2",
];

pub struct Load<'a> {
    node: &'a Node<'a>,
    job: Job<'a>,
}

impl<'a> Load<'a> {
    pub fn start(node: &'a Node<'a>, peer: &Node<'_>) -> Result<Self> {
        let (guest, mut script) = (node.guest, String::new());
        guest.run(&format!("mkdir {DIRECTORY}"))?;
        for (index, stream) in STREAMS.iter().enumerate() {
            let file = format!("{DIRECTORY}/{index}");
            let (to, seconds) = (peer.nid(), guest.seconds(2));
            let command = Minilnet::command(&format!("{stream} to={to} timeout={seconds}"));
            guest.run(&format!(": >{file}"))?;
            script += &format!(
                "while [ -e {file} ]; do {command} && echo >&3 || usleep {}; done \
                 3>>{file} 2>/dev/null & ",
                guest.seconds(200_000)
            );
        }
        let job = guest.spawn(&format!("{script} wait"))?;
        Ok(Self { node, job })
    }

    /// How often each of [`STREAMS`] has run to its end.
    pub fn successes(&self) -> Result<Vec<u64>> {
        let sizes = self.node.guest.run(&format!("stat -c %s {DIRECTORY}/*"))?;
        let sizes = sizes.lines().map(str::parse);
        let sizes = sizes.collect::<Result<Vec<_>, _>>()?;
        ensure!(sizes.len() == STREAMS.len(), "streams: {sizes:?}");
        Ok(sizes)
    }

    pub fn stop(self) -> Result<()> {
        self.node.guest.run(&format!("rm -r {DIRECTORY}"))?;
        self.job.finish().map(drop)
    }
}
