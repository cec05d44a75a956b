// SPDX-License-Identifier: GPL-2.0

//! The scripted peer's cases. The peer judges the wire, and this judges what the driver reports.

use super::steps::{failed_since, up_to_wait};
use super::{Scenario, Scope, BESIDE_C, ONCE};
use crate::bystander::Bystander;
use crate::guest::{Dma, Provider, Watched};
use crate::host::{Minilnet, Nid};
use crate::node::Node;
use crate::pairing::Pairing;
use crate::peer::Peer;
use crate::status::Status;
use anyhow::{bail, ensure, Context, Result};

const SIW: Pairing = Pairing::MINILNET.on(Provider::Siw);
const ON_SIW: Scope = Scope::Only(&[SIW]);
/// On each provider, and under Lustre's LNet with the C driver as the good peer.
const WIDELY: Scope = Scope::Only(&[Pairing::MINILNET, SIW, Pairing::RUST_C]);

#[rustfmt::skip]
pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("scripted-handshakes", BESIDE_C, handshakes),
    Scenario::new("scripted-handshakes", ON_SIW, handshakes).lengthy(),
    Scenario::new("scripted-races", WIDELY, |a, b| run(a, b, "races")),
    Scenario::new("scripted-refusals", BESIDE_C, refusals),
    Scenario::new("scripted-refusals", ON_SIW, refusals).lengthy(),
    Scenario::new("scripted-messages", BESIDE_C, messages),
    Scenario::new("scripted-messages", ON_SIW, messages).lengthy(),
    Scenario::new("scripted-transfers", WIDELY, transfers),
    Scenario::new("scripted-extensions", WIDELY, |a, b| run(a, b, "extensions")),
    Scenario::new("scripted-silence", WIDELY, silence).lengthy(),
    Scenario::new("scripted-full-queues", Scope::Minilnet, full_queues),
    Scenario::new("scripted-fragment-limits", ONCE, |a, b| fragment_limits(a, b, &[32])),
    Scenario::new("scripted-map-on-demand", Scope::Minilnet, map_on_demand).lengthy(),
    Scenario::new("scripted-every-envelope", WIDELY, every_envelope).lengthy(),
    Scenario::new("scripted-every-refusal-logged", ONCE, every_refusal).lengthy(),
];

/// The lines of one kind that the driver prints before its rate limit hides any.
const BURST: usize = 5;

/// A line of the peer's plan.
struct Case {
    nid: Nid,
    name: String,
    /// What a must send, if anything.
    cue: String,
    succeeds: bool,
}

impl Case {
    fn parse(line: &str) -> Result<Self> {
        let [address, name, cue, succeeds] = line.split('\t').collect::<Vec<_>>()[..] else {
            bail!("the plan has {line:?}");
        };
        Ok(Self {
            nid: Nid {
                address: address.parse()?,
                net: 0,
            },
            name: name.to_owned(),
            cue: cue.to_owned(),
            succeeds: succeeds.parse()?,
        })
    }

    /// The shell commands for its cue, which print a line if that does not end as it should.
    fn commands(&self, a: &Node<'_>) -> String {
        let (Self { nid, succeeds, .. }, seconds) = (self, a.guest.seconds(30));
        let commands = self.cue.split('&').map(|command| match command {
            "ping" => a.ping_command(*nid),
            _ => Minilnet::command(&format!("{command} to={nid} timeout={seconds}")),
        });
        let not = if *succeeds { "" } else { "!" };
        let check = |command| format!("{not} ({command}) >/dev/null 2>&1 || echo {nid} &\n");
        commands.map(check).collect()
    }
}

/// What the driver has said of its peers.
struct Reports {
    closes: String,
    log: Vec<String>,
    peers: Vec<Status>,
}

impl Reports {
    /// Fails unless they show `outcome`, and returns whether the rate limit has hidden its line.
    fn confirm(&self, nid: Nid, outcome: &str, words: &str) -> Result<bool> {
        let names = [format!(" {nid}"), format!(" from {}", nid.address)];
        let is_about = |line: &&String| names.iter().any(|name| line.contains(name));
        let lines: Vec<_> = self.log.iter().filter(is_about).collect();
        let first_close = (self.closes.lines()).find(|it| it.contains(&format!("peer={nid}")));
        let is_cause = |words: &&str| first_close.is_some_and(|close| close.contains(words));
        let words = words.split('|').find(is_cause).unwrap_or(words);
        match outcome {
            "unremarkable" => {
                // LNet may have had more to send when the case ended. A lower depth is no failure.
                let usual = ["cannot connect", "a send failed", "limits the queue depth"];
                let is_usual = |line: &&String| usual.iter().any(|words| line.contains(words));
                ensure!(lines.iter().all(is_usual), "the log has {lines:?}");
                return Ok(false);
            }
            "warned" => {}
            "refused" => ensure!(first_close.is_none(), "it got as far as {first_close:?}"),
            _ => {
                ensure!(
                    is_cause(&words),
                    "it closed with {first_close:?}, not for {words:?}"
                );
                // A disconnect is routine.
                if words == "the peer disconnected" {
                    return Ok(false);
                }
                let is_noted = |peer: &Status| {
                    peer.values("nid") == [nid.to_string()] && peer.values("last_error").len() == 1
                };
                ensure!(self.peers.iter().any(is_noted), "it has no last error");
            }
        }
        let told = lines.iter().filter(|line| line.contains(words)).count();
        ensure!(
            told == 1 || (told == 0 && self.log.len() >= BURST),
            "the log has {lines:?}, not one line with {words:?}"
        );
        Ok(told == 0)
    }
}

/// Lustre's LNet may push to the peer, which never acknowledges that, and a net's deletion then waits
/// for the push to expire. This shortens that time for what is sent during `action`.
fn impatiently<T>(a: &Node<'_>, action: impl FnOnce() -> Result<T>) -> Result<T> {
    const TIMEOUT: &str = "/sys/module/lnet/parameters/lnet_transaction_timeout";

    if a.has_minilnet() {
        return action();
    }
    let set = |seconds| a.guest.run(&format!("echo {seconds} >{TIMEOUT}"));
    let usual = a.guest.read_number(TIMEOUT)?;
    set(a.guest.seconds(20).into())?;
    let value = action()?;
    set(usual)?;
    Ok(value)
}

/// One run of the peer.
struct Play<'a> {
    /// Groups of cases, and options.
    script: &'a str,
    /// The cues wait for timeouts, and so are given all at once.
    together: bool,
}

impl Play<'_> {
    /// Returns the outcome of each case whose line the rate limit has hidden.
    fn run(&self, a: &Node<'_>, b: &Node<'_>) -> Result<Vec<String>> {
        let peer = Peer::new(a, b);
        let device = match (a.guest.spec.provider, a.guest.spec.adapter) {
            (Provider::Siw, _) => "siw",
            (Provider::Rxe, None) => "rxe",
            (Provider::Rxe, Some(adapter)) if adapter.dma == Dma::Swiotlb => "swiotlb",
            (Provider::Rxe, Some(_)) => "adapter",
        };
        let script = format!("{} --device {device}", self.script);
        let plan = peer.ask(&format!("plan {script}"))?;
        let cases = plan.lines().map(Case::parse).collect::<Result<Vec<_>>>()?;
        ensure!(!cases.is_empty(), "{script} has no cases");

        let logged = a.rust_log()?.len();
        a.guest.start_trace(&["ko2iblnd/ko2iblnd_close"])?;
        let results = peer.with_addresses(cases.len(), || {
            impatiently(a, || self.perform(a, b, &script, &cases))
        })?;
        let reports = Reports {
            peers: Status::peers(a)?.entries("peers"),
            closes: a.guest.finish_trace()?,
            log: a.rust_log()?.split_off(logged),
        };

        let (mut hidden, mut failures) = (Vec::new(), Vec::new());
        for Case { nid, name, .. } in &cases {
            let start = format!("{}\t", nid.address);
            let result = results.lines().find_map(|line| line.strip_prefix(&start));
            let result = result.and_then(|result| result.split_once('\t'));
            let (outcome, words) = result.with_context(|| format!("{name} did not run"))?;
            match reports.confirm(*nid, outcome, words) {
                Ok(true) => hidden.push(outcome.to_owned()),
                Ok(false) => {}
                Err(error) => failures.push(format!("{name}: {error}")),
            }
        }
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        Ok(hidden)
    }

    /// Runs the peer in b, the cues in a and a good peer's traffic. Returns what the peer printed.
    fn perform(&self, a: &Node<'_>, b: &Node<'_>, script: &str, cases: &[Case]) -> Result<String> {
        let (peer, bystander) = (Peer::new(a, b), Bystander::connect(a, b)?);
        let running = peer.start(&format!("run {script}"))?;
        running.first_line()?;
        let cued = cases.iter().filter(|case| !case.cue.is_empty());
        let cues = Vec::from_iter(cued.map(|case| case.commands(a)));
        let cues = cues.join(if self.together { "" } else { "wait\n" }) + "wait";
        let cues = Watched::start(a.guest, &cues)?;
        bystander.transfer_until(|| {
            let given = cues.has_ended()?;
            if given {
                peer.release()?;
            }
            Ok(given && running.has_ended()?)
        })?;
        let (results, wrong) = (running.finish()?, cues.finish()?);
        let is_wrong = |case: &&Case| wrong.contains(&case.nid.to_string());
        let wrong = Vec::from_iter(cases.iter().filter(is_wrong).map(|case| &case.name));
        ensure!(wrong.is_empty(), "a's sends ended wrongly in {wrong:?}");
        Ok(results)
    }
}

fn play(a: &Node<'_>, b: &Node<'_>, script: &str) -> Result<Vec<String>> {
    let together = false;
    Play { script, together }.run(a, b)
}

fn run(a: &Node<'_>, b: &Node<'_>, script: &str) -> Result<()> {
    a.up("")?;
    up_to_wait(b)?;
    play(a, b, script).map(drop)
}

/// The health statuses with which messages of `node` fail during `action`.
fn statuses(node: &Node<'_>, action: impl FnOnce() -> Result<()>) -> Result<Vec<&'static str>> {
    let before = node.host.failures(node.guest)?;
    action()?;
    let failed = failed_since(node, before)?;
    Ok(failed.into_iter().map(|(status, _)| status).collect())
}

fn without_failures(node: &Node<'_>, action: impl FnOnce() -> Result<()>) -> Result<()> {
    let statuses = statuses(node, action)?;
    ensure!(statuses.is_empty(), "messages failed: {statuses:?}");
    Ok(())
}

fn handshakes(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    run(a, b, "handshakes")
}

fn messages(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    run(a, b, "envelopes headers")
}

fn transfers(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    run(a, b, "transfers sequences")
}

fn refusals(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let statuses = statuses(a, || run(a, b, "refusals"))?;
    ensure!(statuses == ["remote_dropped"], "pings failed: {statuses:?}");
    Ok(())
}

fn silence(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    // The handshake's limit is a quarter of this, and never less than 5 seconds.
    a.up(&format!("timeout={}", a.guest.seconds(3).max(5)))?;
    up_to_wait(b)?;
    let (script, together) = ("silence", true);
    let hidden = Play { script, together }.run(a, b)?;
    ensure!(hidden.is_empty(), "{} lines are missing", hidden.len());
    Ok(())
}

fn full_queues(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    without_failures(a, || run(a, b, "full-queues"))
}

fn fragment_limits(a: &Node<'_>, b: &Node<'_>, map_on_demand: &[u32]) -> Result<()> {
    up_to_wait(b)?;
    for value in map_on_demand {
        a.up(&format!("map_on_demand={value}"))?;
        without_failures(a, || play(a, b, "fragment-limits").map(drop))?;
        a.down()?;
        b.wait_for_connections(a, 0)?;
    }
    Ok(())
}

fn map_on_demand(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    fragment_limits(a, b, &[0, 256])
}

/// There are more cases than addresses, so they take two runs.
fn every_envelope(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    run(a, b, "request-envelopes")?;
    a.down_with(b)?;
    run(a, b, "answer-envelopes")
}

/// Only the log tells why a request was refused, so this keeps below the rate limit.
fn every_refusal(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("")?;
    up_to_wait(b)?;
    let hidden = play(a, b, "handshakes --pause 1100")?;
    ensure!(!hidden.contains(&"refused".to_owned()), "lines are missing");
    Ok(())
}
