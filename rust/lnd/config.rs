// SPDX-License-Identifier: GPL-2.0

//! What the module parameters and an NI's tunables mean for the driver.

use super::log;
use crate::{
    lnet::{self, Startup},
    proto::{
        handshake::{self, Limits},
        tunables::{self, Clamp, Given, Impossible, Tunables},
        wire::Extensions,
        Millis,
    },
    rdma::{cm::Handshake, Capabilities},
    support::{
        atomic::{Atomic, Relaxed},
        params,
        prelude::*,
    },
};

/// Scatter/gather entries to ask for, unless `wrq_sge` asks for more.
const SGES: u32 = 8;

/// What is fixed when an NI starts.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) tunables: Tunables,
    pub(crate) service: u16,
    pub(crate) mtu: Option<u32>,
}

fn module_values() -> Given {
    Given {
        peer_timeout: Some(params::peer_timeout().into()),
        peer_credits: Some(params::peer_credits().into()),
        peer_buffer_credits: Some(params::peer_buffer_credits().into()),
        credits: Some(params::credits().into()),
        tos: signed(params::tos()),
        peer_credits_hiw: Some(params::peer_credits_hiw().into()),
        concurrent_sends: Some(params::concurrent_sends().into()),
        fmr_pool_size: Some(params::fmr_pool_size().into()),
        fmr_flush_trigger: Some(params::fmr_flush_trigger().into()),
        fmr_cache: Some(params::fmr_cache().into()),
        ntx: Some(params::ntx().into()),
        conns_per_peer: Some(params::conns_per_peer().into()),
    }
}

fn signed(value: i32) -> Option<i64> {
    (value != -1).then_some(value.into())
}

fn ni_values(given: &lnet::Tunables) -> Given {
    let unsigned = |value: u32| (value != 0).then_some(value.into());
    Given {
        peer_timeout: signed(given.peer_timeout),
        peer_credits: signed(given.peer_credits),
        peer_buffer_credits: signed(given.peer_buffer_credits),
        credits: signed(given.credits),
        tos: signed(given.tos),
        peer_credits_hiw: unsigned(given.peer_credits_hiw),
        concurrent_sends: unsigned(given.concurrent_sends),
        fmr_pool_size: unsigned(given.fmr_pool_size),
        fmr_flush_trigger: unsigned(given.fmr_flush_trigger),
        fmr_cache: unsigned(given.fmr_cache),
        ntx: unsigned(given.ntx),
        conns_per_peer: unsigned(given.conns_per_peer),
    }
}

fn for_lnet(tunables: &Tunables) -> lnet::Tunables {
    lnet::Tunables {
        peer_timeout: tunables.peer_timeout,
        peer_credits: tunables.peer_credits.into(),
        peer_buffer_credits: tunables.peer_buffer_credits,
        credits: tunables.credits,
        tos: tunables.tos.map_or(-1, i32::from),
        peer_credits_hiw: tunables.peer_credits_hiw.into(),
        concurrent_sends: tunables.concurrent_sends.into(),
        fmr_pool_size: tunables.fmr_pool_size,
        fmr_flush_trigger: tunables.fmr_flush_trigger,
        fmr_cache: tunables.fmr_cache,
        ntx: tunables.ntx.into(),
        conns_per_peer: tunables.conns_per_peer.into(),
        timeout: timeout_seconds(),
    }
}

impl Settings {
    /// Completes and checks what the administrator gave, and tells LNet the result.
    pub(crate) fn resolve<I>(ni: &mut Startup<'_, I>) -> Result<Self> {
        let settings = Self::from_given(&ni_values(&ni.tunables())).map_err(|impossible| {
            log::impossible("start an NI", impossible);
            EINVAL
        })?;
        ni.set_tunables(&for_lnet(&settings.tunables));
        Ok(settings)
    }

    fn from_given(given: &Given) -> Result<Self, Impossible> {
        Ok(Self {
            service: tunables::service_port(params::service())?,
            mtu: tunables::path_mtu(params::ib_mtu())?,
            tunables: tunables::resolve(given, &module_values(), log::clamped)?,
        })
    }
}

/// Gives LNet the default tunables, on top of which it applies the administrator's values.
///
/// The driver's own tunables stay unset until the NI starts, because some depend on `peer_credits`,
/// which the administrator may still change.
pub(crate) fn fill_defaults(to: &mut lnet::Tunables) {
    let fill = |field: &mut i32, value| {
        if *field == -1 {
            *field = value;
        }
    };
    fill(&mut to.peer_timeout, params::peer_timeout());
    fill(&mut to.peer_credits, params::peer_credits());
    fill(&mut to.peer_buffer_credits, params::peer_buffer_credits());
    fill(&mut to.credits, params::credits());
}

/// Refuses what the C driver refuses when it is loaded, and reports what will be clamped.
pub(crate) fn check_at_load() -> Result {
    retry_counts();
    tunables::type_of_service(signed(params::tos())).map_err(|impossible| {
        log::impossible("load", impossible);
        ERANGE
    })?;
    Ok(())
}

/// Reads `mr_policy`.
pub(crate) fn wants_fmr() -> Result<bool> {
    tunables::is_fmr(params::mr_policy().to_bytes()).map_err(|unknown| {
        log::unknown_policy(unknown);
        EINVAL
    })
}

pub(crate) fn wants_gap_regions() -> bool {
    params::use_fastreg_gaps() == 1
}

pub(crate) fn default_interface() -> &'static CStr {
    params::ipif_name()
}

/// How many of a partition's `cpus` run connections at once.
pub(crate) fn schedulers(cpus: usize) -> usize {
    static TOLD: Atomic<i64> = Atomic::new(0);

    let (count, clamp) = tunables::schedulers(params::nscheds(), cpus);
    tell_once(&TOLD, clamp.filter(|_| cpus > 0));
    count
}

/// Logs a clamp, unless `told` shows that the last one logged was for the same value.
fn tell_once(told: &Atomic<i64>, clamp: Option<Clamp>) {
    if let Some(clamp) = clamp.filter(|clamp| told.xchg(clamp.from, Relaxed) != clamp.from) {
        log::clamped(clamp);
    }
}

pub(crate) fn fails_over() -> bool {
    params::dev_failover() != 0
}

fn positive(value: i32) -> Option<u32> {
    u32::try_from(value).ok().filter(|&value| value > 0)
}

fn millis(seconds: u32) -> Millis {
    Millis::from(seconds).saturating_mul(1000)
}

pub(crate) fn timeout_seconds() -> u32 {
    positive(params::timeout()).unwrap_or_else(|| lnet::default_timeout().max(1))
}

pub(crate) fn timeout() -> Millis {
    millis(timeout_seconds())
}

pub(crate) fn keepalive() -> Option<Millis> {
    positive(params::keepalive()).map(millis)
}

pub(crate) fn sges() -> u32 {
    params::wrq_sge().max(SGES)
}

/// The extensions to offer and to grant on a `device`.
pub(crate) fn extensions(device: &Capabilities) -> Extensions {
    if params::extensions() == 0 {
        return Extensions::NONE;
    }
    let mut own = Extensions::ALL;
    // The buffer of a long message has two pages, so it needs two scatter/gather entries.
    own.long_messages &= device.sges.min(device.receive_sges) >= 2;
    own.remote_invalidation &= device.provider.invalidates_remotely();
    own
}

pub(crate) fn limits() -> Limits {
    Limits {
        per_host: params::max_conns_per_host(),
        handshakes: params::max_handshakes(),
    }
}

pub(crate) fn requires_privileged_port() -> bool {
    handshake::requires_privileged_port(params::require_privileged_port(), uses_privileged_port())
}

pub(crate) fn requires_nid_address() -> bool {
    params::require_nid_address() != 0
}

pub(crate) fn uses_privileged_port() -> bool {
    params::use_privileged_port() != 0
}

/// Reads `retry_count` and `rnr_retry_count`, and logs it if either is clamped.
fn retry_counts() -> (u8, u8) {
    static TOLD: Atomic<i64> = Atomic::new(0);
    static TOLD_RNR: Atomic<i64> = Atomic::new(0);

    let (retries, clamp) = tunables::retries("retry_count", params::retry_count());
    tell_once(&TOLD, clamp);
    let (rnr_retries, clamp) = tunables::retries("rnr_retry_count", params::rnr_retry_count());
    tell_once(&TOLD_RNR, clamp);
    (retries, rnr_retries)
}

/// The connection manager's parameters for a handshake with the private `data`.
pub(crate) fn handshake(data: &[u8]) -> Handshake<'_> {
    let (retries, rnr_retries) = retry_counts();
    Handshake {
        data,
        retries,
        rnr_retries,
    }
}
