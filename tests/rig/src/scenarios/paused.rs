// SPDX-License-Identifier: GPL-2.0

//! A peer that is frozen: it keeps its link, and neither answers nor refuses.

use super::steps::{fails_as, resume};
use super::{Scenario, Scope, EACH_LNET, ONCE, ON_SIW};
use crate::guest::{Job, TcpState};
use crate::host::{Minilnet, Op, BY_RDMA, HEALTH};
use crate::node::Node;
use crate::status::Status;
use crate::wire::Kind;
use anyhow::{ensure, Context, Result};
use rustix::io::Errno;
use std::thread::sleep;
use std::time::{Duration, Instant};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("paused-net-del", EACH_LNET, net_del),
    Scenario::new("paused-net-del-long-timeout", ONCE, long_timeout).lengthy(),
    Scenario::new("paused-net-del-connected", ONCE, net_del_connected),
    Scenario::new("paused-net-del-tcp", ON_SIW, net_del_tcp),
    Scenario::new("paused-under-load", Scope::BothRust, under_load),
    Scenario::new("paused-statuses", ONCE, statuses),
    Scenario::new("paused-slow-connect", ONCE, slow_connect),
];

/// The number of seconds that follows `words` in a line of the log.
fn seconds_after(line: &str, words: &str) -> Result<u32> {
    let number = line
        .split_once(words)
        .and_then(|(_, rest)| rest.split_once(" s"));
    let number = number.and_then(|(number, _)| number.parse().ok());
    number.with_context(|| format!("no time after {words:?} in {line:?}"))
}

/// Runs `action` with b frozen and its address resolved, so that only the handshake can fail.
fn without_answer<T>(a: &Node<'_>, b: &Node<'_>, action: impl FnOnce() -> Result<T>) -> Result<T> {
    a.guest.pin_neighbour(b.guest, true)?;
    let value = b.guest.while_paused(action)?;
    a.guest.pin_neighbour(b.guest, false)?;
    Ok(value)
}

/// Starts a command, and waits until it has caused a connection request.
fn start_connecting<'a>(a: &Node<'a>, command: &str) -> Result<Job<'a>> {
    let mut job = None;
    let start = || a.guest.spawn(command).map(|started| job = Some(started));
    a.guest
        .record_until(start, |message| message.kind == Kind::ConnReq)?;
    job.context("it never started")
}

/// The driver gives up on a handshake after `limit` seconds. The connection manager would go on for
/// over a minute.
fn net_del(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let (timeout, limit) = (4, 5);
    let bare = a.guest.rdma_resources()?;
    a.up(&format!("timeout={timeout}"))?;
    b.up("")?;
    without_answer(a, b, || {
        fails_as(a, "local_dropped", || {
            let ping = a.host.ping_command(b.nid(), 1);
            let ping = start_connecting(a, &format!("! {ping}"))?;
            Status::peers(a)?.expect("state", &["connecting"])?;
            let start = Instant::now();
            a.net_del(0)?;
            let took = start.elapsed();
            ensure!(
                took.as_secs() < (limit + a.guest.seconds(5)).into(),
                "the deletion took {took:?}"
            );
            ping.finish().map(drop)
        })?;
        let left = a.guest.rdma_resources()?;
        ensure!(left == bare, "the deletion left {left}");
        a.down()
    })?;

    let line = a.wait_for_log(&format!("cannot connect to {}", b.nid()))?;
    let waited = seconds_after(&line, "the handshake got no answer in ")?;
    ensure!(
        (limit..=limit + a.guest.seconds(1)).contains(&waited),
        "the limit is {limit} s: {line}"
    );
    a.up("")?;
    resume(a, b)
}

/// Deletes a's net, whose message has longer to wait than a deletion may take.
fn cut_short(a: &Node<'_>) -> Result<()> {
    let kept = || Minilnet::stat(a.guest, "messages_outstanding");
    ensure!(kept()? > 0, "no message waits");
    let start = Instant::now();
    a.net_del(0)?;
    let took = start.elapsed();
    ensure!(
        took.as_secs() < a.guest.seconds(10).into(),
        "the deletion took {took:?}"
    );
    a.down()
}

/// A handshake gets a quarter of the timeout, unless its net is being deleted.
fn long_timeout(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("timeout=48")?;
    b.up("")?;
    without_answer(a, b, || {
        let ping = format!("! {}", a.host.ping_command(b.nid(), 1));
        start_connecting(a, &ping)?.finish()?;
        let line = a.wait_for_log(&format!("cannot connect to {}", b.nid()))?;
        let waited = seconds_after(&line, "the handshake got no answer in ")?;
        ensure!((12..=12 + a.guest.seconds(1)).contains(&waited), "{line}");

        a.set_parameter("timeout", 1000)?;
        start_connecting(a, &ping)?.finish()?;
        cut_short(a)
    })?;
    a.up("")?;
    resume(a, b)
}

/// siw waits for TCP's handshake, which the kernel would repeat for two minutes.
fn net_del_tcp(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("timeout=1000")?;
    b.up("")?;
    without_answer(a, b, || {
        ensure!(!a.reaches(b.nid())?, "b answered");
        ensure!(
            a.guest.has_socket(TcpState::SynSent)?,
            "a is not connecting"
        );
        cut_short(a)
    })?;
    a.up("")?;
    resume(a, b)
}

/// b has taken a's request and will never answer, so the device has nothing to retry.
fn net_del_connected(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "timeout=1000")?;
    b.host.hold(b.guest)?;
    let get = Minilnet::command(&format!("get to={} size=65536", b.nid()));
    let get = a.guest.spawn(&format!("! {get}"))?;
    b.guest
        .wait_until("it held the request", || Ok(b.host.held(b.guest)? > 0))?;
    b.guest.while_paused(|| cut_short(a))?;
    get.finish()?;
    b.host.release(b.guest)?;
    a.up("")?;
    resume(a, b)
}

/// Several connections time out, and share one line. On rxe, 7 retries are endless, so the device
/// does not give up first.
fn under_load(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const WAITS: [&str; 5] = [
        "a credit from the peer",
        "a send slot, buffer or memory region",
        "its send to complete",
        "the peer to accept its data",
        "the peer to deliver its data",
    ];

    let (ample, timeout) = (a.guest.seconds(12), a.guest.seconds(2));
    a.connect(
        b,
        &format!("conns_per_peer=4 retry_count=7 timeout={ample}"),
    )?;
    a.wait_for_connections(b, 4)?;
    let start = Instant::now();
    a.start_bulk_load(b)?;
    let timeouts = a.host.timeouts(a.guest)?;
    b.guest.while_paused(|| {
        a.set_parameter("timeout", timeout.into())?;
        a.guest.wait_until("two connections had timed out", || {
            Ok(a.connections_to(b)? <= 2 && a.host.timeouts(a.guest)? > timeouts)
        })?;
        let closed = format!("{}: closed a connection to {}: ", a.nid(), b.nid());
        let line = a.wait_for_log(&closed)?;
        a.expect_log(&closed, 1)?;
        let waited = seconds_after(&line, "a message waited ")?;
        let possible = u64::from(timeout)..=start.elapsed().as_secs();
        ensure!(
            possible.contains(&waited.into()),
            "not {possible:?} s: {line}"
        );
        let says = |wait| line.contains(&format!(" s for {wait}; check "));
        ensure!(WAITS.into_iter().any(says), "no wait is named: {line}");
        a.set_parameter("timeout", ample.into())
    })?;
    resume(a, b)
}

/// A shell command for `count` PUTs at once, which must fail.
fn doomed_puts(b: &Node<'_>, size: u32, count: u64) -> String {
    format!("! {}", Minilnet::burst(Op::Put, b.nid(), size, count))
}

/// Closing flushes the sends that timed out, and that must not change what LNet hears of them.
fn statuses(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const PUTS: u64 = 12;

    a.connect(
        b,
        &format!("keepalive=0 retry_count=7 timeout={}", a.guest.seconds(2)),
    )?;
    let credits = Status::peers(a)?.sum("send_credits")?;
    b.guest.while_paused(|| {
        a.guest.run(&doomed_puts(b, 8, PUTS))?;
        Minilnet::wait_until_all_finalized(a.guest)
    })?;
    a.expect_log("s for its send to complete", 1)?;

    let expected = HEALTH.map(|status| match status {
        "network_timeout" => credits,
        "local_timeout" => PUTS - credits,
        _ => 0,
    });
    let found = a.host.failures(a.guest)?;
    ensure!(
        found == expected,
        "{HEALTH:?} are {found:?}, not {expected:?}"
    );
    let timed_out = Minilnet::failed_with(a.guest, Errno::TIMEDOUT)?;
    ensure!(timed_out == PUTS, "{timed_out} messages had ETIMEDOUT");
    resume(a, b)
}

/// The time that messages wait for a connection is not taken from their time on it.
fn slow_connect(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const PUTS: u64 = 12;
    const DELAY: Duration = Duration::from_millis(1500);

    let timeout = a.guest.seconds(2);
    a.up(&format!("timeout={timeout}"))?;
    b.up("")?;
    b.host.hold(b.guest)?;
    let (puts, resumed) = without_answer(a, b, || {
        let puts = start_connecting(a, &doomed_puts(b, BY_RDMA, PUTS))?;
        a.guest.wait_until("every message waited", || {
            Ok(Status::peers(a)?.sum("waiting")? == PUTS)
        })?;
        sleep(DELAY);
        Ok((puts, Instant::now()))
    })?;
    puts.finish()?;
    let lasted = resumed.elapsed();

    ensure!(b.host.held(b.guest)? > 0, "the connection never opened");
    // The guest's clock may be a little fast.
    ensure!(
        lasted.as_secs_f32() > 0.98 * timeout as f32,
        "they had {lasted:?} of {timeout} s"
    );
    Minilnet::wait_until_all_finalized(a.guest)?;
    let timeouts = a.host.timeouts(a.guest)?;
    ensure!(timeouts == PUTS, "{timeouts} messages timed out");
    b.host.release(b.guest)?;
    resume(a, b)
}
