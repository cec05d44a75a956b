// SPDX-License-Identifier: GPL-2.0

//! What each fault does to a node. No step depends on the node's driver.

use super::faults::{Fault, Kind};
use super::load::{Stream, PATIENCE, PAUSE};
use crate::guest::{quote, Guest};
use crate::node::Node;
use anyhow::{bail, Result};
use std::thread::sleep;

/// A command that takes longer than so many seconds hangs.
const HANG: u32 = 20;

/// Runs a command in which a driver may hang.
pub fn bounded(guest: &Guest, command: &str) -> Result<()> {
    let seconds = guest.seconds(HANG);
    let output = guest.run(&format!(
        "{PAUSE}
        : >/run/status
        (set +e; sh -ec {}; echo $? >/run/status) >/run/output 2>&1 &
        tries={seconds}0
        until [ -s /run/status ] || [ $tries = 0 ]; do pause 0.1; tries=$((tries - 1)); done
        read status </run/status || status=hangs; echo $status; cat /run/output",
        quote(command)
    ))?;
    match output.split_once('\n').unwrap_or_default() {
        ("0", _) => Ok(()),
        ("hangs", _) => bail!("{}: `{command}` hangs", guest.name),
        (_, text) => bail!("{}: `{command}` failed: {}", guest.name, text.trim()),
    }
}

fn delete_net(node: &Node<'_>) -> Result<()> {
    bounded(node.guest, &node.host.net_del_command(0))
}

fn add_net(node: &Node<'_>) -> Result<()> {
    bounded(node.guest, &node.host.net_add_command(0, "eth0"))
}

pub fn unload(node: &Node<'_>) -> Result<()> {
    delete_net(node)?;
    bounded(node.guest, "rmmod ko2iblnd")
}

/// The C driver holds on to a device while it has a net, so the net goes too.
pub fn add_rxe_again(node: &Node<'_>) -> Result<()> {
    delete_net(node)?;
    replace_rxe(node.guest)?;
    add_net(node)
}

fn replace_rxe(guest: &Guest) -> Result<()> {
    bounded(guest, "rdma link del rxe0")?;
    guest.add_device(0, "eth0")
}

/// What comes before the load.
pub fn prepare(kind: Kind, node: &Node<'_>) -> Result<()> {
    match kind {
        // IP refuses packets while a queueing discipline is being replaced.
        Kind::Netem(_) => node.guest.impair(""),
        Kind::Spinner(_) => (node.guest)
            .run(
                "echo -1 >/proc/sys/kernel/sched_rt_runtime_us
                for file in /sys/kernel/debug/sched/fair_server/cpu*/runtime; do
                    [ ! -e $file ] || [ $(cat $file) = 0 ] || echo 0 >$file
                done",
            )
            .map(drop),
        _ => Ok(()),
    }
}

pub fn strike(fault: &Fault, node: &Node<'_>, peer: &Node<'_>) -> Result<()> {
    let (guest, address) = (node.guest, node.guest.address);
    let run = |command: &str| guest.run(command).map(drop);
    match fault.kind {
        Kind::Netem(options) => guest.change_impairment(options),
        Kind::Cable => guest.set_link(0, false),
        Kind::Rail | Kind::PreferredRail => guest.set_link(1, false),
        Kind::Interface => guest.set_interface(false),
        Kind::Address => run(&format!("ip address del {address}/24 dev eth0")),
        Kind::Disconnect => node.disconnect(peer),
        Kind::Net => delete_net(node),
        Kind::NoListener => unload(node),
        Kind::Device => bounded(guest, "rdma link del rxe0"),
        // The peer's clock stands still, so the host's speed does not decide what it loses.
        Kind::Reset => {
            let (ip, mac) = (peer.guest.address, peer.guest.hardware_address(0)?);
            peer.guest.while_paused(|| {
                node.crash()?;
                // The C driver of guest b would now and then miss a prompt answer to ARP, and lose
                // five seconds whichever driver guest a has.
                if guest.name == 'b' {
                    run(&format!("/sbin/ip neigh replace {ip} lladdr {mac} dev eth0 nud reachable"))?;
                }
                node.up("")?;
                // Its first start takes seconds.
                run(&Stream::new(guest, "/run/pings", 1)?.ping_command(peer, 0, 0.0, PATIENCE)?)
            })
        }
        Kind::Silent => node.host.hold(guest),
        Kind::Frozen => guest.while_paused(|| {
            sleep(fault.lasts);
            Ok(())
        }),
        Kind::Dummy => run(&format!(
            "/sbin/ip link add d0 type dummy; ip address add {address}/32 dev d0"
        )),
        // It ends by itself, as no command may get through meanwhile.
        Kind::Spinner(cpu) => run(&format!(
            "taskset {:x} chrt -f 50 sh -c 'now() {{ read t _ </proc/uptime; t=${{t%.*}}${{t#*.}}; }}
            now; end=$((t + {})); while [ $t -lt $end ]; do now; done'",
            1 << cpu,
            fault.lasts.as_millis() / 10
        )),
        Kind::Mtu => run("ip link set eth0 mtu 1500"),
        Kind::SameNid => bounded(guest, &format!("! lnetctl net add --nid {}", node.nid())),
        Kind::Unconfigure | Kind::DeadRail | Kind::ArpFlush | Kind::FailedPings | Kind::DebugLog => {
            bail!("{} takes no steady load", fault.name)
        }
    }
}

pub fn mend(kind: Kind, node: &Node<'_>) -> Result<()> {
    let (guest, address) = (node.guest, node.guest.address);
    let run = |command: &str| guest.run(command).map(drop);
    match kind {
        Kind::Netem(_) => guest.change_impairment("delay 0ms loss 0%"),
        Kind::Cable => guest.set_link(0, true),
        Kind::Interface => guest.set_interface(true),
        Kind::Address => run(&format!("ip address add {address}/24 dev eth0")),
        Kind::Net => add_net(node),
        Kind::NoListener => node.up(""),
        Kind::Device => guest.add_device(0, "eth0"),
        Kind::Silent => node.host.release(guest),
        Kind::Dummy => run("ip link del d0"),
        _ => Ok(()),
    }
}

/// Makes a guest without a driver fit for another run.
pub fn restore(kind: Kind, guest: &Guest) -> Result<()> {
    match kind {
        Kind::Netem(_) => guest.repair(),
        Kind::Mtu => guest.run("ip link set eth0 mtu 9000").map(drop),
        _ => Ok(()),
    }
}

/// Starts a fault that sends its own pings from a, and says whether rxe was added again.
pub fn start_pings(kind: Kind, a: &Node<'_>, b: &Node<'_>, stream: &Stream<'_>) -> Result<bool> {
    let pings = |count, interval, timeout| stream.ping_command(b, count, interval, timeout);
    let mut added_rxe_again = false;
    stream.script(&match kind {
        Kind::DeadRail => {
            a.guest
                .run(&format!("ping -c 1 {}", b.guest.address_of(1)))?;
            b.guest
                .run("/sbin/tc qdisc add dev eth1 root netem loss 100%")?;
            pings(6, 0.0, 60)?
        }
        Kind::ArpFlush => format!(
            "for _ in $(seq 40); do
                lctl --net o2ib disconnect {} >&2; pause 0.5; ip neigh flush dev eth0 >&2; {}
            done",
            b.nid(),
            pings(1, 0.0, 10)?
        ),
        Kind::FailedPings => format!("ip link set eth0 down; {}", pings(50, 0.1, PATIENCE)?),
        Kind::DebugLog => {
            delete_net(b)?;
            a.wait_for_connections(b, 0)?;
            a.guest.run("lctl clear")?;
            pings(1, 0.0, PATIENCE)?
        }
        Kind::Unconfigure => {
            a.guest.run("rmmod lnet_selftest; ip link set eth0 down")?;
            bounded(a.guest, "lnetctl lnet unconfigure")?;
            bounded(a.guest, "ip link set eth0 up; lnetctl lnet configure")?;
            added_rxe_again = a.guest.has_lost_gsi()?;
            if added_rxe_again {
                replace_rxe(a.guest)?;
            }
            add_net(a)?;
            pings(1, 0.0, 10)?
        }
        _ => bail!("that fault needs a steady load"),
    })?;
    Ok(added_rxe_again)
}

/// The count whose growth is the fault's [`Kind::other_figure`].
pub fn count(kind: Kind, a: &Node<'_>, after: bool) -> Result<u64> {
    match kind {
        Kind::FailedPings => a.guest.rdma_count("cm_id"),
        Kind::DebugLog if after => {
            a.guest.run("lctl dk /run/dump 1")?;
            let found = a.guest.try_run("strings /run/dump | grep -q o2iblnd")?;
            Ok((!found.success).into())
        }
        _ => Ok(0),
    }
}
