// SPDX-License-Identifier: GPL-2.0

//! The connection from a trial to its process on each node: one line of JSON each way.

use super::node::Request;
use crate::system;
use anyhow::{anyhow, bail, ensure, Context, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{channel, Receiver, RecvTimeoutError};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

/// Begins the lines that are meant for the trial. A login may print others.
pub const MARK: &str = "@ko2iblndctl ";
const PATIENCE: Duration = Duration::from_secs(600);

/// The number of a request, and its result.
pub type Reply = (u64, Result<Value, String>);

pub struct Link {
    pub name: &'static str,
    child: Child,
    input: Option<ChildStdin>,
    lines: Receiver<String>,
    calls: u64,
    /// Setting it ends any wait.
    pub interrupted: Arc<AtomicBool>,
}

/// Has a shell take a program of `size` bytes and run it. If it does not run there, as on another
/// architecture, the installed one serves. Any of the directories may forbid running programs.
fn bootstrap(size: usize) -> String {
    format!(
        r#"{{ f=$(mktemp -p /run || mktemp) && exec 3<"$f" && rm "$f" || exit; echo "{MARK}send"; head -c {size} >/proc/self/fd/3
        for d in /run /var/tmp /tmp; do
            f=$(mktemp -p $d) && cat /proc/self/fd/3 >"$f" && chmod 700 "$f" && exec 4<"$f"; rm -f "$f"
            ! /proc/self/fd/4 --version >/dev/null || exec /proc/self/fd/4 trial-node 2>&5
        done; PATH=$PATH:/usr/sbin:/usr/local/sbin; exec ko2iblndctl trial-node 2>&5; }} 5>&2 2>/dev/null
"#
    )
}

impl Link {
    fn start(name: &'static str, command: &mut Command) -> Result<Self> {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let (output, (sender, lines)) = (child.stdout.take().context("no pipe")?, channel());
        thread::spawn(move || {
            let lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
            let mut own = lines.filter_map(|line| {
                Some(
                    String::from_utf8_lossy(&line)
                        .split_once(MARK)?
                        .1
                        .to_owned(),
                )
            });
            own.try_for_each(|line| sender.send(line))
        });
        Ok(Self {
            name,
            input: child.stdin.take(),
            child,
            lines,
            calls: 0,
            interrupted: Arc::default(),
        })
    }

    /// Starts this program on `host`, which need not have it.
    pub fn to_peer(rsh: &[String], host: &str) -> Result<Self> {
        // The remote shell keeps the terminal, to ask for a password, but outlives an interrupt.
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"trap '' HUP INT QUIT TERM; exec "$@""#, "sh"])
            .args(rsh)
            .args([host, "sh"]);
        let (mut link, program) = (
            Self::start("peer", &mut command)?,
            fs::read("/proc/self/exe")?,
        );
        let shell = link
            .send(bootstrap(program.len()).as_bytes())
            .and_then(|()| link.receive());
        shell.map_err(|_| {
            anyhow!(
                "'{} {host}' gave no shell: check that it works, or name another way with --rsh.",
                rsh.join(" ")
            )
        })?;
        let version = link.send(&program).and_then(|()| link.receive());
        let own = crate::cli::version();
        ensure!(
            version.is_ok_and(|it| it == own),
            "this program does not run on {host}: install ko2iblndctl {own} there."
        );
        Ok(link)
    }

    /// If this process is killed, the `peer` learns of it only once this node has ended its `lst` session.
    pub fn to_here(peer: &Self) -> Result<Self> {
        let _inherited = peer.input.as_ref().map(rustix::io::dup).transpose()?;
        let link = Self::start(
            "here",
            &mut system::command(&["/proc/self/exe", "trial-node"]),
        )?;
        link.receive().map(|_| link)
    }

    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        let input = self.input.as_mut().context("it is closed")?;
        input
            .write_all(bytes)
            .context("the connection to this node is lost")
    }

    fn receive(&self) -> Result<String> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            ensure!(!self.interrupted.load(Relaxed), "interrupted");
            match self.lines.recv_timeout(Duration::from_millis(100)) {
                Ok(line) => return Ok(line),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => bail!("the connection to this node is lost"),
            }
        }
        bail!(
            "this node has not answered for {} seconds",
            PATIENCE.as_secs()
        )
    }

    pub fn call<T: DeserializeOwned>(&mut self, request: Request) -> Result<T> {
        self.calls += 1;
        let name = self.name;
        let mut exchange = || {
            self.send((serde_json::to_string(&(self.calls, &request))? + "\n").as_bytes())?;
            // The reply to an interrupted call comes late.
            loop {
                let (number, result): Reply = serde_json::from_str(&self.receive()?)?;
                if number == self.calls {
                    return anyhow::Ok(serde_json::from_value(
                        result.map_err(anyhow::Error::msg)?,
                    )?);
                }
            }
        };
        exchange().context(name)
    }
}

impl Drop for Link {
    /// The end of its input has the node restore itself. A node that has crashed is not waited for.
    fn drop(&mut self) {
        self.input = None;
        let _ = self.lines.recv_timeout(Duration::from_secs(5));
        let _ = self.child.try_wait();
    }
}
