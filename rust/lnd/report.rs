// SPDX-License-Identifier: GPL-2.0

//! The driver's lines in the kernel log.

use super::net::Net;
use crate::{
    proto::{
        cause::Cause,
        handshake::Objection,
        nid::Nid,
        phase::{Event, Phase},
        plan,
        regions::Unfit,
    },
    support::{
        errno::{EADDRINUSE, EADDRNOTAVAIL, EAFNOSUPPORT, EOPNOTSUPP},
        log::{log, warn_limited, RateLimit},
    },
};
use core::{
    fmt::{self, Display},
    net::SocketAddrV4,
};
use kernel::{
    page::PAGE_SHIFT,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// An error as a number, since not every kernel has their names.
struct Errno(Error);

impl Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error {}", self.0.to_errno())
    }
}

pub(super) fn started(net: &Net, interface: &dyn Display) {
    let (device, limits) = (net.domain.device(), net.domain.capabilities());
    let shape = net.regions.shape;
    log!(
        pr_info,
        "{}: up on {interface}, {device} ({}); {} regions{} of {} pages of {} KiB; \
         limits {} WRs, {} SGEs, {} CQEs; queue depth {}; LNET_MAX_IOV {}",
        net.nid(),
        limits.transport,
        net.regions.policy.name(),
        if shape.gaps { " with gaps" } else { "" },
        shape.entries,
        (1u64 << shape.page_shift) / 1024,
        limits.requests,
        limits.sges,
        limits.completions,
        net.host.depth,
        plan::max_iov(PAGE_SHIFT as u32),
    );
}

pub(super) fn stopped(net: &Net) {
    log!(pr_info, "{}: down", net.nid());
}

pub(super) fn no_interface(interface: &dyn Display, error: Error) {
    if error == EAFNOSUPPORT {
        log!(
            pr_err,
            "cannot start on \"{interface}\": its address is IPv6, and o2ib NIDs are IPv4"
        );
    } else if error == ENODEV {
        log!(
            pr_err,
            "cannot start on \"{interface}\": no such interface is up with an IPv4 address"
        );
    } else {
        log!(pr_err, "cannot start on \"{interface}\" ({})", Errno(error));
    }
}

pub(super) fn not_started(interface: &dyn Display, service: u16, error: Error) {
    if error == ENODEV || error == EADDRNOTAVAIL {
        log!(
            pr_err,
            "cannot start on \"{interface}\": it has no RDMA device; check `rdma link`"
        );
    } else if error == EADDRINUSE {
        log!(
            pr_err,
            "cannot start on \"{interface}\": port {service} is taken; check `service`"
        );
    } else if error != EOPNOTSUPP {
        log!(pr_err, "cannot start on \"{interface}\" ({})", Errno(error));
    }
}

pub(super) fn unfit_device(device: &dyn Display, unfit: Unfit) {
    log!(pr_err, "cannot use {device}: {unfit}");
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

pub(super) fn device_removal(net: &Net) {
    let device = net.domain.device();
    log!(
        pr_warn,
        "{}: the removal of {device} waits until this net is deleted",
        net.nid()
    );
}

pub(super) fn refused(source: SocketAddrV4, objection: &Objection) {
    if !objection.is_negotiation() {
        warn_limited!("refused a connection from {}: {objection}", source.ip());
    }
}

/// Says why a connection ended, or why an attempt in `phase` did, unless that is routine.
pub(super) fn ended(net: &Net, peer: Nid, phase: Phase, cause: &Cause) {
    // A flood of one kind must not hide another.
    static REFUSED: RateLimit = RateLimit::new();
    static VIOLATION: RateLimit = RateLimit::new();
    static STALLED: RateLimit = RateLimit::new();
    static FAILED: RateLimit = RateLimit::new();
    static LOCAL: RateLimit = RateLimit::new();
    static OTHER: RateLimit = RateLimit::new();

    let limit = match cause {
        Cause::Refused(_) => &REFUSED,
        Cause::Violation(_) | Cause::Objected(_) => &VIOLATION,
        Cause::Stalled(..) => &STALLED,
        Cause::Completion { .. } => &FAILED,
        Cause::Local { .. } | Cause::NoQueuePair(_) | Cause::DeviceRemoved => &LOCAL,
        _ => &OTHER,
    };
    let (local, port) = (net.nid(), net.settings.service);
    match phase {
        _ if *cause == Cause::Requested => {}
        Phase::Pausing | Phase::Addressing | Phase::Routing | Phase::Connecting => limit.warn(
            format_args!("{local}: cannot connect to {peer} on port {port}: {cause}"),
        ),
        _ if cause.is_routine() => {}
        Phase::Requested | Phase::Accepting => {
            limit.warn(format_args!("{local}: cannot accept {peer}: {cause}"))
        }
        Phase::Open | Phase::Draining | Phase::Closed => limit.warn(format_args!(
            "{local}: closed a connection to {peer}: {cause}"
        )),
    }
}

/// `refusal` is the device's answer to a larger queue pair, if its limits allowed asking.
pub(super) fn depth_lowered(net: &Net, peer: Nid, from: u16, to: u16, refusal: Option<Error>) {
    let (local, device) = (net.nid(), net.domain.device());
    let say = |why: &dyn Display| {
        warn_limited!("{local}: queue depth for {peer} lowered from {from} to {to}: {why}")
    };
    match refusal {
        Some(error) => say(&format_args!(
            "{device} refused a larger queue pair ({})",
            Errno(error)
        )),
        None => say(&format_args!("the limits of {device} allow no more")),
    }
}

pub(super) fn out_of_place(net: &Net, peer: Nid, phase: Phase, event: &Event) {
    warn_limited!(
        "{}: ignored {event:?} on a connection to {peer} that is {phase:?}",
        net.nid()
    );
}

pub(super) fn stray_completion(net: &Net, peer: Nid) {
    let device = net.domain.device();
    warn_limited!(
        "{}: ignored a completion of {device} for {peer} that matches no request",
        net.nid()
    );
}

pub(super) fn undrained(net: &Net, peer: Nid) {
    let device = net.domain.device();
    log!(
        pr_err,
        "{}: {device} did not give back the buffers of a connection to {peer}; \
         they are leaked, and the device needs a reset",
        net.nid()
    );
}

pub(super) fn unusable_buffer(net: &Net, peer: Nid, error: Error) {
    if error == EOPNOTSUPP {
        warn_limited!(
            "{}: failed a transfer with {peer}: GPU memory is not supported",
            net.nid()
        );
    } else {
        warn_limited!(
            "{}: failed a transfer with {peer}: its buffer cannot be mapped ({})",
            Errno(error),
            net.nid()
        );
    }
}

pub(super) fn pool_stunted(what: &str, error: Error) {
    warn_limited!(
        "cannot allocate more {what}, so transfers may wait ({})",
        Errno(error)
    );
}
