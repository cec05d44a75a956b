// SPDX-License-Identifier: GPL-2.0

//! The driver's lines in the kernel log.

use crate::{
    lnet::{Build, Loaded},
    proto::{
        cause::Cause,
        code::Code,
        handshake::HandshakeError,
        mtu,
        nid::Nid,
        outage::Outage,
        phase::{Event, Phase},
        plan,
        regions::{MrShape, Policy},
        tunables::{Clamp, Impossible, UnknownPolicy},
    },
    rdma::{Pd, PortName},
    support::{
        atomic::{Atomic, Relaxed},
        errno::EOPNOTSUPP,
        log::{log, record, warn_limited, RateLimit},
        prelude::*,
    },
};
use core::fmt::{self, Display};
use kernel::page::PAGE_SHIFT;

/// The names that identify a connection in a log line.
#[derive(Clone, Copy)]
pub(crate) struct ConnName {
    pub(crate) local: Nid,
    pub(crate) peer: Nid,
    pub(crate) device: PortName,
}

pub(crate) fn loaded(build: &Build) {
    let (version, commit) = (build.version, build.commit);
    match build.lustre {
        Some(lustre) => log!(
            pr_info,
            "version {version}, commit {commit}, built for Lustre {lustre}"
        ),
        None => log!(
            pr_info,
            "version {version}, commit {commit}, built for minilnet"
        ),
    }
}

pub(crate) fn other_lustre(build: &Build, loaded: &Loaded) {
    let (commit, lustre) = (build.commit, build.lustre.unwrap_or_default());
    log!(
        pr_err,
        "cannot load: commit {commit} was built for Lustre {lustre} (lnet srcversion {}), but \
         {loaded} is loaded; build the driver again for that one",
        build.srcversion
    );
}

pub(crate) fn clamped(clamp: Clamp) {
    log!(pr_warn, "{clamp}");
}

pub(crate) fn impossible(action: &str, impossible: Impossible) {
    log!(pr_err, "cannot {action}: {impossible}");
}

pub(crate) fn unknown_policy(unknown: UnknownPolicy<'_>) {
    log!(pr_err, "cannot load: {unknown}");
}

pub(crate) fn started(
    local: Nid,
    interface: &dyn Display,
    pd: &Pd,
    (shape, policy): (MrShape, Policy),
    depth: u16,
) {
    let (device, limits) = (pd.port(), pd.capabilities());
    log!(
        pr_info,
        "{}: up on {interface}, {device} ({}); {} regions{} of {} pages of {} KiB; \
         limits {} WRs, {} SGEs, {} CQEs; queue depth {}; LNET_MAX_IOV {}",
        local,
        limits.transport,
        policy.name(),
        if shape.gaps { " with gaps" } else { "" },
        shape.entries,
        1u64.wrapping_shl(shape.page_shift) / 1024,
        limits.requests,
        limits.sges,
        limits.completions,
        depth,
        plan::max_iov(PAGE_SHIFT as u32),
    );
}

/// Warns when an NI starts. The RDMA stack silently drops a request that reaches the wrong device,
/// so there is no later chance to warn.
pub(crate) fn shared_subnet(local: Nid, rival: &dyn Display) {
    log!(
        pr_warn,
        "{local}: {rival} is on its subnet and may answer ARP for it, and requests that arrive \
         there are lost; check arp_ignore and source routing"
    );
}

pub(crate) fn stopped(local: Nid) {
    log!(pr_info, "{local}: down");
}

pub(crate) fn not_started(interface: &dyn Display, error: &dyn Display) {
    log!(pr_err, "cannot start on \"{interface}\": {error}");
}

pub(crate) fn not_resumed(local: Nid, error: &dyn Display) {
    warn_limited!("{local}: cannot resume: {error}");
}

pub(crate) fn out_of_service(local: Nid, outage: Outage) {
    warn_limited!("{local}: out of service: {outage} [{}]", Code::from(outage));
}

pub(crate) fn in_service(local: Nid, device: &dyn Display) {
    warn_limited!("{local}: back in service on {device}");
}

pub(crate) fn moved(local: Nid, from: &dyn Display, to: &dyn Display) {
    warn_limited!("{local}: moved from {from} to {to}");
}

/// Logs whether `use_fastreg_gaps` is `granted`. Each of the two answers is logged only once.
pub(crate) fn gap_regions(device: &dyn Display, granted: bool) {
    static COST: Atomic<bool> = Atomic::new(false);
    static ABSENT: Atomic<bool> = Atomic::new(false);

    if granted && !COST.xchg(true, Relaxed) {
        log!(
            pr_warn,
            "use_fastreg_gaps: {device} uses SG_GAPS regions, which slow every transfer"
        );
    } else if !granted && !ABSENT.xchg(true, Relaxed) {
        log!(
            pr_warn,
            "use_fastreg_gaps: {device} has no SG_GAPS regions, so gaps use bounce pages"
        );
    }
}

/// A rate limit for each code, so that a flood of one kind hides no other.
struct Limits([RateLimit; Code::ALL.len()]);

impl Limits {
    const fn new() -> Self {
        Self([const { RateLimit::new() }; Code::ALL.len()])
    }

    fn warn(&self, code: Code, line: fmt::Arguments<'_>) {
        if let Some(limit) = self.0.get(code as usize) {
            limit.warn(line);
        }
    }
}

static FAILURES: Limits = Limits::new();
/// Only the log says why a request was refused, so failed connections must not hide these lines.
static REFUSALS: Limits = Limits::new();

/// `peer` is the requester's NID, or its address if the request gives no usable NID.
pub(crate) fn refused(local: Nid, peer: &dyn Display, error: &HandshakeError) {
    let code = Code::from(*error);
    REFUSALS.warn(
        code,
        format_args!("{local}: refused a connection from {peer}: {error} [{code}]"),
    );
}

/// Logs why a connection, or an attempt in `phase`, ended. Unless the end is `news`, the line goes
/// only to LNet's debug log.
pub(crate) fn ended(
    ConnName { local, peer, .. }: ConnName,
    port: u16,
    phase: Phase,
    cause: &Cause,
    news: bool,
) {
    // For these causes, one line about the NI or the path MTU covers all of the connections.
    let told = matches!(
        cause,
        Cause::Requested | Cause::Outage(_) | Cause::BlackHole
    );
    let code = Code::from(*cause);
    let say = |line: fmt::Arguments<'_>| match news && !told {
        true => FAILURES.warn(code, line),
        false => record(true, line),
    };
    match phase {
        Phase::Pausing | Phase::Addressing | Phase::Routing | Phase::Connecting => say(
            format_args!("{local}: cannot connect to {peer} on port {port}: {cause} [{code}]"),
        ),
        Phase::Requested | Phase::Accepting => say(format_args!(
            "{local}: cannot accept {peer}: {cause} [{code}]"
        )),
        Phase::Open | Phase::Draining | Phase::Closed => say(format_args!(
            "{local}: closed a connection to {peer}: {cause} [{code}]"
        )),
    }
}

/// `refusal` is the error with which the device refused a larger queue pair. It is `None` if the
/// device's stated limits ruled that queue pair out.
pub(crate) fn depth_lowered(conn: ConnName, from: u16, to: u16, refusal: Option<Error>) {
    let ConnName {
        local,
        peer,
        device,
    } = conn;
    let say = |why: &dyn Display| {
        warn_limited!(
            "{local}: queue depth for {peer} lowered from {from} to {to}: {why}; \
             check peer_credits"
        )
    };
    match refusal {
        Some(error) => say(&format_args!(
            "{device} refused a larger queue pair (error {})",
            error.to_errno()
        )),
        None => say(&format_args!("the limits of {device} allow no more")),
    }
}

pub(crate) fn depth_lowered_by_peer(ConnName { local, peer, .. }: ConnName, from: u16, to: u16) {
    warn_limited!(
        "{local}: {peer} limits the queue depth to {to}, from {from}; \
         check peer_credits on both nodes"
    );
}

pub(crate) fn black_hole(conn: ConnName, path_mtu: u32) {
    warn_limited!(
        "{}: large packets to or from {} are lost while small ones pass, so the path MTU is \
         now {}, not {}; check the MTU of both nodes and the switches",
        conn.local,
        conn.peer,
        mtu::SAFE,
        path_mtu
    );
}

pub(crate) fn path_restored(ConnName { local, peer, .. }: ConnName, path_mtu: u32) {
    warn_limited!("{local}: back at a path MTU of {path_mtu} with {peer}");
}

pub(crate) fn out_of_place(ConnName { local, peer, .. }: ConnName, phase: Phase, event: &Event) {
    warn_limited!(
        "{local}: ignored {event:?} on a connection to {peer} that is {phase:?}; \
         check the fabric if this repeats"
    );
}

pub(crate) fn stray_completion(conn: ConnName) {
    let ConnName {
        local,
        peer,
        device,
    } = conn;
    warn_limited!(
        "{local}: ignored a completion of {device} for {peer} that matches no request; \
         check the device's driver and firmware"
    );
}

pub(crate) fn undrained(conn: ConnName) {
    let ConnName {
        local,
        peer,
        device,
    } = conn;
    log!(
        pr_err,
        "{local}: {device} did not give back the buffers of a connection to {peer}; \
         they are leaked, and the node needs a restart"
    );
}

pub(crate) fn beyond_buffer(local: Nid, peer: Nid) {
    warn_limited!(
        "{local}: failed a transfer with {peer}: it named an offset beyond the buffer; \
         check the peer's LNet"
    );
}

pub(crate) fn unusable_buffer(conn: ConnName, error: Error) {
    let ConnName { local, peer, .. } = conn;
    if error == EOPNOTSUPP {
        warn_limited!(
            "{local}: failed a transfer with {peer}: its GPU memory cannot be mapped; \
             check that the GPU's provider is loaded"
        );
    } else {
        warn_limited!(
            "{local}: failed a transfer with {peer}: its buffer cannot be mapped (error {}); \
             check the log of the device and the IOMMU",
            error.to_errno()
        );
    }
}

pub(crate) fn pool_cannot_grow(local: Nid, what: &str, error: Error) {
    warn_limited!(
        "{local}: cannot allocate more {what}, so transfers may wait (error {}); \
         check free memory and the device's limits",
        error.to_errno()
    );
}
