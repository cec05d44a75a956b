// SPDX-License-Identifier: GPL-2.0

//! Probes that a guest sends whatever becomes of them, and its record of each.
//!
//! A probe is a ping or a short `lst` batch. Times are in seconds of that guest's clock.

use crate::guest::{host_file, quote, Guest};
use crate::host::Nid;
use crate::node::Node;
use anyhow::{bail, Result};
use std::env;
use std::fs::File;
use std::io::Write;

/// The seconds after which a ping of the steady load, or an RPC of `lst`, has failed.
pub const PATIENCE: u32 = 3;
/// The seconds from one ping to the next.
const INTERVAL: f64 = 0.25;

/// How long `lst` may take to give up on a lost RPC. It looks for those only every 8 seconds.
const LST_DELAY: f64 = PATIENCE as f64 + 9.0;

/// A batch is answered if it ran and no error count of the session moved. `lst` prints those counts
/// to the standard error.
const BATCHES: &str = "counts() { lst show_error --session a b 2>&1; }
errors=$(counts)
while [ -e /run/bulk.on ]; do
    read start _ </proc/uptime; echo sent $start
    fate=answered; lst run bulk >&2 || fate=failed
    until lst query bulk | grep -q 'is stopped'; do pause 0.2; done
    read end _ </proc/uptime
    old=$errors; errors=$(counts)
    [ \"$errors\" = \"$old\" ] || fate=failed
    echo $fate $start $end
done";

/// Waits without starting a process.
pub const PAUSE: &str = "[ -p /run/never ] || mkfifo /run/never
pause() { read -t $1 _ <>/run/never || true; }";

/// Beyond a router, b is on net 1.
fn nid(node: &Node<'_>) -> Nid {
    let net = u32::from(node.router.is_some() && node.guest.name == 'b');
    Nid { net, ..node.nid() }
}

#[derive(Clone, Copy)]
struct Probe {
    start: f64,
    end: Option<f64>,
    answered: bool,
}

/// One guest's probes of one kind.
pub struct Stream<'a> {
    pub guest: &'a Guest,
    file: &'static str,
    /// So many answers in a row show that traffic flows.
    streak: usize,
}

impl<'a> Stream<'a> {
    /// A stream whose probes [`Stream::script`] sends.
    pub fn new(guest: &'a Guest, file: &'static str, streak: usize) -> Result<Self> {
        guest.run(&format!(": >{file}; : >{file}.on"))?;
        Ok(Self {
            guest,
            file,
            streak,
        })
    }

    /// Pings at a fixed pace, without waiting for answers. Each fails after `timeout` seconds.
    pub fn pings(from: &Node<'a>, to: &Node<'_>, timeout: u32) -> Result<Self> {
        let stream = Self::new(from.guest, "/run/pings", 6)?;
        let pings = stream.ping_command(to, u32::MAX, INTERVAL, timeout)?;
        stream.script(&pings)?;
        Ok(stream)
    }

    /// One batch of verified reads and writes after another, with each node as the client.
    pub fn bulk(a: &Node<'a>, b: &Node<'_>) -> Result<Self> {
        for guest in [a.guest, b.guest] {
            let file = "/sys/module/lnet_selftest/parameters/rpc_timeout";
            guest.run(&format!("echo {} >{file}", guest.seconds(PATIENCE)))?;
        }
        a.guest.run(&format!(
            "lst new_session --force --timeout 3600 compare
            lst add_group a {}; lst add_group b {}; lst add_batch bulk
            for ends in 'a --to b' 'b --to a'; do for verb in read write; do
                lst add_test --batch bulk --loop 8 --from $ends brw $verb check=full size=16k
            done; done",
            a.nid(),
            nid(b)
        ))?;
        let stream = Self::new(a.guest, "/run/bulk", 1)?;
        stream.script(BATCHES)?;
        Ok(stream)
    }

    /// The command for `count` pings, with an interval and a timeout in seconds.
    pub fn ping_command(
        &self,
        to: &Node<'_>,
        count: u32,
        interval: f64,
        timeout: u32,
    ) -> Result<String> {
        Ok(format!(
            "{} ping --ping-to {} --ping-net {} --ping-count {count} --ping-interval-ms {:.0} \
            --ping-timeout-ms {}000 --ping-while {}.on",
            host_file(&env::current_exe()?),
            nid(to).address,
            nid(to).net,
            interval * 1000.0,
            self.guest.seconds(timeout),
            self.file
        ))
    }

    /// Starts shell commands that print the lines of a [`Record`].
    pub fn script(&self, commands: &str) -> Result<()> {
        let script = quote(&format!("{PAUSE}\n{commands}\necho done"));
        let command = format!("sh -c {script} >>{} 2>/dev/null &", self.file);
        self.guest.run(&command).map(drop)
    }

    /// Notes the time from which [`Record::resumed_after`] counts.
    pub fn mark(&self) -> Result<()> {
        let command = format!("read now _ </proc/uptime; echo mark $now >>{}", self.file);
        self.guest.run(&command).map(drop)
    }

    /// Sends no further probe.
    pub fn stop(&self) -> Result<()> {
        self.guest.run(&format!("rm {}.on", self.file)).map(drop)
    }

    /// Adds its record, and the health of the guest's NIs and peers, to a file beside the console's log.
    pub fn save(&self) -> Result<()> {
        let health = "{ lnetctl net show -v 2; lnetctl peer show -v 2; } | grep -E 'nid|status|state|health value'";
        let text = self
            .guest
            .try_run(&format!("cat {}; {health}", self.file))?
            .text;
        let path = self.guest.console_path.with_extension("probes");
        let mut file = File::options().create(true).append(true).open(path)?;
        Ok(write!(file, "{}:\n{text}", self.file)?)
    }

    pub fn read(&self) -> Result<Record> {
        Record::parse(&self.guest.run(&format!("cat {}", self.file))?, self.streak)
    }
}

#[derive(Default)]
pub struct Record {
    /// In the order of their starts.
    probes: Vec<Probe>,
    mark: f64,
    streak: usize,
    /// The last probe has ended.
    pub done: bool,
}

impl Record {
    fn parse(text: &str, streak: usize) -> Result<Self> {
        let mut record = Self {
            streak,
            ..Self::default()
        };
        for line in text.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["done"] => record.done = true,
                ["mark", time] => record.mark = time.parse()?,
                ["sent", start] => record.probes.push(Probe {
                    start: start.parse()?,
                    end: None,
                    answered: false,
                }),
                [fate, start, end] => {
                    let start: f64 = start.parse()?;
                    let mut probes = record.probes.iter_mut();
                    let Some(probe) = probes.find(|it| it.start == start && it.end.is_none())
                    else {
                        bail!("{line:?} ends no probe");
                    };
                    probe.end = Some(end.parse()?);
                    probe.answered = fate == "answered";
                }
                _ => bail!("{line:?} is no record of a probe"),
            }
        }
        Ok(record)
    }

    /// Those that have not ended count too.
    pub fn failed(&self) -> usize {
        self.probes.iter().filter(|probe| !probe.answered).count()
    }

    pub fn has_answer(&self) -> bool {
        self.failed() < self.probes.len()
    }

    /// How long the slowest probe took, if all have ended.
    pub fn slowest(&self) -> Option<f64> {
        let longer = |most: f64, probe: &Probe| Some(most.max(probe.end? - probe.start));
        self.probes.iter().try_fold(0.0, longer)
    }

    /// The time from the mark to the first answer of the first streak that was sent after it, or to
    /// a later answer of that streak that was overtaken, as one is that LNet sends again.
    ///
    /// A batch's own length depends on the host and on the timer of `lst`. For batches it is therefore
    /// the time to the start of the last that failed, or to [`LST_DELAY`] before its end if that is later.
    pub fn resumed_after(&self) -> Option<f64> {
        let first = self.probes.partition_point(|probe| probe.start < self.mark);
        if self.streak == 1 {
            let good = first + self.probes[first..].iter().position(|it| it.answered)?;
            let failed = self.probes[..good].iter().filter(|probe| !probe.answered);
            let times = failed.filter_map(|it| Some(it.start.max(it.end? - LST_DELAY)));
            return Some(times.fold(self.mark, f64::max) - self.mark);
        }
        let mut streaks = self.probes[first..].windows(self.streak);
        let streak = streaks.find(|streak| streak.iter().all(|probe| probe.answered))?;
        let ends: Vec<_> = streak.iter().filter_map(|probe| probe.end).collect();
        let overtaken = ends.windows(2).filter(|pair| pair[0] > pair[1] + INTERVAL);
        Some(overtaken.map(|pair| pair[0]).fold(ends[0], f64::max) - self.mark)
    }
}

#[cfg(test)]
mod tests {
    use super::Record;

    #[test]
    fn traffic_resumes_with_a_streak_after_the_mark() -> anyhow::Result<()> {
        let start = "sent 1\nanswered 1 1\nsent 2\nmark 3\nsent 4\nanswered 4 4\nsent 5\n\
            failed 5 6\nsent 7\nanswered 7 8\nsent 8\nsent 9\nanswered 9 9\n";
        let resumed = |rest| Record::parse(&format!("{start}{rest}"), 3);
        assert_eq!(resumed("")?.resumed_after(), None);
        assert_eq!(resumed("answered 8 9")?.resumed_after(), Some(5.0));
        assert_eq!(resumed("answered 8 20")?.resumed_after(), Some(17.0));
        assert_eq!(resumed("answered 8 9")?.failed(), 2);
        Ok(())
    }

    #[test]
    fn the_timer_of_lst_is_not_charged_to_the_driver() -> anyhow::Result<()> {
        let resumed = |failures| {
            let text = format!("mark 1\nsent 2\n{failures}\nsent 30\nanswered 30 31");
            Record::parse(&text, 1).map(|record| record.resumed_after())
        };
        assert_eq!(resumed("failed 2 5")?, Some(1.0));
        assert_eq!(resumed("failed 2 13")?, Some(1.0));
        assert_eq!(resumed("failed 2 23")?, Some(10.0));
        assert_eq!(resumed("failed 2 9\nsent 9\nfailed 9 17")?, Some(8.0));
        Ok(())
    }
}
