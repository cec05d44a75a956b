// SPDX-License-Identifier: GPL-2.0

//! The driver's lines in the kernel log.

use super::{conn::Conn, net::Net, obstacle::Obstacle, peers::Peer};
use crate::{
    lnet::{Build, Loaded},
    proto::{
        cause::Cause,
        handshake::{Objection, Refusal},
        mtu,
        nid::Nid,
        outage::Outage,
        phase::{Event, Phase},
        plan,
        tunables::{Clamp, Impossible},
    },
    support::{
        atomic::{Atomic, Relaxed},
        errno::EOPNOTSUPP,
        line::Line,
        log::{log, record, warn_limited, RateLimit},
        prelude::*,
    },
};
use core::fmt::{self, Display};
use kernel::page::PAGE_SHIFT;

/// An error as a number, since not every kernel has their names.
struct Errno(Error);

impl Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error {}", self.0.to_errno())
    }
}

pub(super) fn loaded(build: &Build) {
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

pub(super) fn other_lustre(build: &Build, loaded: &Loaded) {
    let (commit, lustre) = (build.commit, build.lustre.unwrap_or_default());
    log!(
        pr_err,
        "cannot load: commit {commit} was built for Lustre {lustre} (lnet srcversion {}), but \
         {loaded} is loaded; build the driver again for that one",
        build.srcversion
    );
}

pub(super) fn clamped(clamp: Clamp) {
    log!(pr_warn, "{clamp}");
}

pub(super) fn impossible(action: &str, impossible: Impossible) {
    log!(pr_err, "cannot {action}: {impossible}");
}

pub(super) fn unknown_policy(policy: &dyn Display) {
    log!(
        pr_err,
        "mr_policy is \"{policy}\", but must be fastreg or fmr"
    );
}

pub(super) fn started(net: &Net, interface: &dyn Display) {
    let Some((domain, regions)) = net.device() else {
        return;
    };
    let (device, limits, shape) = (domain.device(), domain.capabilities(), regions.shape);
    log!(
        pr_info,
        "{}: up on {interface}, {device} ({}); {} regions{} of {} pages of {} KiB; \
         limits {} WRs, {} SGEs, {} CQEs; queue depth {}; LNET_MAX_IOV {}",
        net.nid(),
        limits.transport,
        regions.policy.name(),
        if shape.gaps { " with gaps" } else { "" },
        shape.entries,
        1u64.wrapping_shl(shape.page_shift) / 1024,
        limits.requests,
        limits.sges,
        limits.completions,
        net.depth(),
        plan::max_iov(PAGE_SHIFT as u32),
    );
}

/// The RDMA stack drops a request that reaches the wrong device, so there is no later chance to tell.
pub(super) fn shared_subnet(net: &Net) {
    if let Some(rival) = net.address.arp_rival(net.ni.namespace()) {
        log!(
            pr_warn,
            "{}: {rival} is on its subnet and may answer ARP for it, and requests that arrive \
             there are lost; check arp_ignore and source routing",
            net.nid()
        );
    }
}

pub(super) fn stopped(net: &Net) {
    log!(pr_info, "{}: down", net.nid());
}

pub(super) fn not_started(interface: &dyn Display, obstacle: &Obstacle) {
    log!(pr_err, "cannot start on \"{interface}\": {obstacle}");
}

pub(super) fn not_resumed(net: &Net, obstacle: &Obstacle) {
    warn_limited!("{}: cannot resume: {obstacle}", net.nid());
}

pub(super) fn out_of_service(net: &Net, outage: Outage) {
    warn_limited!("{}: out of service: {outage}", net.nid());
}

pub(super) fn in_service(net: &Net) {
    if let Some((domain, _)) = net.device() {
        warn_limited!("{}: back in service on {}", net.nid(), domain.device());
    }
}

pub(super) fn moved(net: &Net, from: &dyn Display, to: &dyn Display) {
    warn_limited!("{}: moved from {from} to {to}", net.nid());
}

/// Says, once for either answer, whether `use_fastreg_gaps` is `granted`.
pub(super) fn gap_regions(device: &dyn Display, granted: bool) {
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

/// `peer` is its NID, or its address if the request does not tell that.
pub(super) fn refused(local: Nid, peer: &dyn Display, objection: &Objection) {
    static PORT: RateLimit = RateLimit::new();
    static ADDRESS: RateLimit = RateLimit::new();
    static CROWDING: RateLimit = RateLimit::new();
    static RESOURCES: RateLimit = RateLimit::new();
    static VIOLATION: RateLimit = RateLimit::new();

    let limit = match objection {
        Objection::Unprivileged(_) => &PORT,
        Objection::WrongReceiver(_) | Objection::WrongSender(_) | Objection::Mtu { .. } => &ADDRESS,
        Objection::NoResources(_) => &RESOURCES,
        Objection::Connections(_) | Objection::Handshakes(_) => &CROWDING,
        _ => &VIOLATION,
    };
    limit.warn(format_args!(
        "{local}: refused a connection from {peer}: {objection}"
    ));
}

/// Says why a connection ended, or why an attempt in `phase` did. Unless that is `news`, only LNet's
/// debug log hears of it.
pub(super) fn ended(net: &Net, peer: Nid, phase: Phase, cause: &Cause, news: bool) {
    // A flood of one kind must not hide another.
    static UNRESOLVED: RateLimit = RateLimit::new();
    static UNANSWERED: RateLimit = RateLimit::new();
    static UNHEARD: RateLimit = RateLimit::new();
    static REFUSED: RateLimit = RateLimit::new();
    static VIOLATION: RateLimit = RateLimit::new();
    static STALLED: RateLimit = RateLimit::new();
    static FAILED: RateLimit = RateLimit::new();
    static LOCAL: RateLimit = RateLimit::new();
    static GONE: RateLimit = RateLimit::new();

    let limit = match cause {
        // The NI's own line speaks for all of its connections.
        Cause::Requested | Cause::Outage(_) => None,
        Cause::NoAddress(_) | Cause::NoRoute(_) => Some(&UNRESOLVED),
        Cause::Unreachable(_) | Cause::NoAnswer(_) => Some(&UNANSWERED),
        Cause::Refused(Refusal::NoListener) => Some(&UNHEARD),
        Cause::Refused(_) => Some(&REFUSED),
        Cause::Violation(_) | Cause::Objected(_) => Some(&VIOLATION),
        Cause::Stalled(..) => Some(&STALLED),
        Cause::Completion { .. } | Cause::Event { .. } => Some(&FAILED),
        Cause::Local { .. }
        | Cause::NoQueuePair(_)
        | Cause::PortBusy
        | Cause::Mtu { .. }
        | Cause::Broken => Some(&LOCAL),
        Cause::Disconnected | Cause::Restarted => Some(&GONE),
    };
    let say = |line: fmt::Arguments<'_>| match limit.filter(|_| news) {
        Some(limit) => limit.warn(line),
        None => record(true, line),
    };
    let (local, port) = (net.nid(), net.settings.service);
    match phase {
        Phase::Pausing | Phase::Addressing | Phase::Routing | Phase::Connecting => say(
            format_args!("{local}: cannot connect to {peer} on port {port}: {cause}"),
        ),
        Phase::Requested | Phase::Accepting => {
            say(format_args!("{local}: cannot accept {peer}: {cause}"))
        }
        Phase::Open | Phase::Draining | Phase::Closed => say(format_args!(
            "{local}: closed a connection to {peer}: {cause}"
        )),
    }
}

/// `refusal` is the device's answer to a larger queue pair, if its limits allowed asking.
pub(super) fn depth_lowered(conn: &Conn, from: u16, to: u16, refusal: Option<Error>) {
    let (local, peer, device) = (conn.net.nid(), conn.peer, conn.device);
    let say = |why: &dyn Display| {
        warn_limited!(
            "{local}: queue depth for {peer} lowered from {from} to {to}: {why}; \
             check peer_credits"
        )
    };
    match refusal {
        Some(error) => say(&format_args!(
            "{device} refused a larger queue pair ({})",
            Errno(error)
        )),
        None => say(&format_args!("the limits of {device} allow no more")),
    }
}

pub(super) fn black_hole(conn: &Conn) {
    warn_limited!(
        "{}: large packets to or from {} seem to be lost, so the next connections have a path MTU \
         of {}, not {}; check the MTU of both nodes and the switches",
        conn.net.nid(),
        conn.peer,
        mtu::SAFE,
        conn.mtu()
    );
}

pub(super) fn out_of_place(net: &Net, peer: Nid, phase: Phase, event: &Event) {
    warn_limited!(
        "{}: ignored {event:?} on a connection to {peer} that is {phase:?}; \
         check the fabric if this repeats",
        net.nid()
    );
}

pub(super) fn stray_completion(conn: &Conn) {
    let (local, peer, device) = (conn.net.nid(), conn.peer, conn.device);
    warn_limited!(
        "{local}: ignored a completion of {device} for {peer} that matches no request; \
         check the device's driver and firmware"
    );
}

pub(super) fn undrained(conn: &Conn) {
    let (local, peer, device) = (conn.net.nid(), conn.peer, conn.device);
    log!(
        pr_err,
        "{local}: {device} did not give back the buffers of a connection to {peer}; \
         they are leaked, and the node needs a restart"
    );
}

pub(super) fn beyond_buffer(local: Nid, peer: Nid) {
    warn_limited!(
        "{local}: failed a transfer with {peer}: it named an offset beyond the buffer; \
         check the peer's LNet"
    );
}

pub(super) fn unusable_buffer(conn: &Conn, error: Error) {
    let (local, peer) = (conn.net.nid(), conn.peer);
    if error == EOPNOTSUPP {
        warn_limited!(
            "{local}: failed a transfer with {peer}: its GPU memory cannot be mapped; \
             check that the GPU's provider is loaded"
        );
    } else {
        warn_limited!(
            "{local}: failed a transfer with {peer}: its buffer cannot be mapped ({}); \
             check the log of the device and the IOMMU",
            Errno(error)
        );
    }
}

/// A connection's figures on one line.
struct Figures<'a>(&'a Conn);

impl Display for Figures<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.0).figures(&mut |name, value| write!(f, " {name}={value}"))
    }
}

/// Answers `lnetctl debug peer`.
pub(super) fn peer(net: &Net, nid: Nid, peer: &Peer) {
    let (local, waiting) = (net.nid(), peer.waiting.len());
    let count = peer.members.len();
    log!(
        pr_info,
        "{local}: peer {nid}: {count} connections, {waiting} messages wait for one"
    );
    if let Some(incident) = peer.history.last() {
        log!(
            pr_info,
            "{local}: peer {nid}: last error: {}",
            incident.cause
        );
    }
    for member in &peer.members {
        // The figures take a lock that sleeps, which printing must not.
        let figures = Line::<512>::of(format_args!("{}", Figures(&member.conn)));
        let state = member.standing.name();
        log!(pr_info, "{local}: peer {nid}: connection {state}:{figures}");
    }
}

pub(super) fn unknown_peer(net: &Net, nid: Nid) {
    log!(pr_info, "{}: peer {nid}: not known", net.nid());
}

pub(super) fn pool_stunted(local: Nid, what: &str, error: Error) {
    warn_limited!(
        "{local}: cannot allocate more {what}, so transfers may wait ({}); \
         check free memory and the device's limits",
        Errno(error)
    );
}
