// SPDX-License-Identifier: GPL-2.0

//! Floods of connection requests from the scripted peer, and the limits that stop them.

use super::{Scenario, Scope, ONCE};
use crate::bystander::Bystander;
use crate::guest::{Checkers, Watched};
use crate::node::Node;
use crate::peer::{Peer, FIRST_ADDRESS};
use crate::status::Status;
use anyhow::{ensure, Context, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("scripted-flood-one-host", Scope::Minilnet, |a, b| {
        a.up("")?;
        a.set_parameter("max_conns_per_host", 8)?;
        one_host(a, b, 8, 48)
    }),
    Scenario::new("scripted-flood-handshakes", ONCE, handshakes),
    Scenario::new("scripted-flood-default-limit", Scope::Minilnet, |a, b| {
        a.up("")?;
        one_host(a, b, 256, 768)
    })
    .lengthy(),
];

/// More than a connection of the default depth takes, with its provider's queues.
const KIB_EACH: u64 = 400;
/// For what the kernel's allocators keep at hand, and the guest's commands.
const KIB_SLACK: u64 = 6144;

/// What a flood could use up.
#[derive(Clone, Copy)]
struct Use {
    queue_pairs: u64,
    kib: u64,
}

impl Use {
    fn of(node: &Node<'_>) -> Result<Self> {
        let text = node.guest.run("cat /proc/meminfo")? + &node.guest.rdma_resources()?;
        let figure = |key: &str| -> Result<u64> {
            let mut words = text.split_whitespace().skip_while(|word| *word != key);
            Ok(words.nth(1).with_context(|| text.clone())?.parse()?)
        };
        let spare = figure("MemFree:")? + figure("Cached:")? + figure("SReclaimable:")?;
        Ok(Self {
            queue_pairs: figure("qp")?,
            kib: figure("MemTotal:")? - spare,
        })
    }

    /// Fails unless `node` has grown by so many connections, and by no more.
    fn expect_growth(self, node: &Node<'_>, connections: u64) -> Result<()> {
        let now = Self::of(node)?;
        let (made, kib) = (
            now.queue_pairs - self.queue_pairs,
            now.kib.saturating_sub(self.kib),
        );
        ensure!(made == connections, "{made} queue pairs were made");
        // KASAN pads what is allocated, and holds on to what is freed.
        ensure!(
            node.guest.has(Checkers::Debug) || kib <= connections * KIB_EACH + KIB_SLACK,
            "{connections} connections took {kib} KiB"
        );
        Ok(())
    }

    fn wait_for_return(self, node: &Node<'_>) -> Result<()> {
        node.guest.wait_until("the queue pairs were freed", || {
            Ok(Self::of(node)?.queue_pairs == self.queue_pairs)
        })
    }
}

/// Starts a flood in which every request claims another NID, and fails unless `limit` are granted.
fn flood<'n>(peer: &Peer<'n>, count: u64, options: &str, limit: u64) -> Result<Watched<'n>> {
    peer.allow_any_nid()?;
    let flood = peer.start(&format!("flood --count {count} --nids {count} {options}"))?;
    let line = flood.first_line()?;
    if line != format!("granted {limit}") {
        peer.release()?;
        anyhow::bail!("the limit is {limit}, and the peer {}", flood.finish()?);
    }
    Ok(flood)
}

fn end(peer: &Peer<'_>, flood: Watched<'_>) -> Result<()> {
    peer.release()?;
    flood.finish().map(drop)
}

fn one_host(a: &Node<'_>, b: &Node<'_>, limit: u64, count: u64) -> Result<()> {
    b.up("")?;
    let (peer, mut idle) = (Peer::new(a, b), Use::of(a)?);
    peer.with_addresses(1, || {
        let running = flood(&peer, count, "--insist", limit)?;
        idle.expect_growth(a, limit)?;
        let known = Status::peers(a)?.values("nid").len() as u64;
        ensure!(known == limit, "a knows {known} peers");

        Bystander::connect(a, b)?.transfer_until(|| Ok(true))?;
        idle.queue_pairs += 1;
        let line = format!("from {FIRST_ADDRESS}: that address has {limit} connections already");
        a.wait_for_log(&line)?;
        end(&peer, running)?;

        idle.wait_for_return(a)?;
        end(&peer, flood(&peer, limit + 1, "", limit)?)
    })
}

/// On iWARP a handshake ends with the listener's answer, so a requester cannot leave it unfinished.
fn handshakes(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const LIMIT: u64 = 8;
    const HOSTS: usize = 4;

    // The driver must not give up on them while they are being counted.
    a.up(&format!("timeout={}", a.guest.seconds(240)))?;
    b.up("")?;
    ensure!(
        a.guest
            .read_number("/sys/module/ko2iblnd/parameters/max_handshakes")?
            == 8192
    );
    a.set_parameter("max_handshakes", LIMIT)?;
    let bystander = Bystander::connect(a, b)?;
    let (peer, idle) = (Peer::new(a, b), Use::of(a)?);
    peer.with_addresses(HOSTS, || {
        let options = format!("--hosts {HOSTS} --unfinished");
        let running = flood(&peer, 8 * LIMIT, &options, LIMIT)?;
        idle.expect_growth(a, LIMIT)?;
        a.wait_for_log(&format!("{LIMIT} handshakes are unfinished"))?;
        bystander.transfer_until(|| Ok(true))?;
        end(&peer, running)?;

        idle.wait_for_return(a)?;
        end(&peer, flood(&peer, LIMIT + 1, &options, LIMIT)?)
    })
}
