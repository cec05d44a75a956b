// SPDX-License-Identifier: GPL-2.0

//! An NI's tunables: what the administrator gave, completed and brought into range.
//!
//! `ko2iblndctl` compiles this file too, so it imports nothing of the driver.

use core::fmt;

/// The least queue depth. With less, the C driver sends NOOPs without end.
pub const MIN_DEPTH: u16 = 3;
/// The greatest queue depth: a message has one byte for credits.
pub const MAX_DEPTH: u16 = 255;
const MIN_PEER_CREDITS: i64 = 8;
/// The most that `conns_per_peer` can be.
pub const MAX_CONNS_PER_PEER: i64 = 127;

/// The tunables, under their module parameters' names. LNet's "unset" is [`None`] here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Given {
    pub peer_timeout: Option<i64>,
    pub peer_credits: Option<i64>,
    pub peer_buffer_credits: Option<i64>,
    pub credits: Option<i64>,
    pub tos: Option<i64>,
    pub peer_credits_hiw: Option<i64>,
    pub concurrent_sends: Option<i64>,
    pub fmr_pool_size: Option<i64>,
    pub fmr_flush_trigger: Option<i64>,
    pub fmr_cache: Option<i64>,
    pub ntx: Option<i64>,
    pub conns_per_peer: Option<i64>,
}

/// The tunables in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Tunables {
    pub peer_timeout: i32,
    pub peer_credits: u16,
    pub peer_buffer_credits: i32,
    pub credits: i32,
    pub tos: Option<u8>,
    pub peer_credits_hiw: u16,
    pub concurrent_sends: u16,
    pub fmr_pool_size: u32,
    pub fmr_flush_trigger: u32,
    pub fmr_cache: u32,
    pub ntx: u16,
    pub conns_per_peer: u16,
}

/// A value that was changed to one that works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clamp {
    /// The parameter.
    pub name: &'static str,
    /// The value given.
    pub from: i64,
    /// The value in force.
    pub to: i64,
    rule: &'static str,
}

impl Clamp {
    fn of(name: &'static str, from: i64, to: i64, rule: &'static str) -> Option<Self> {
        (from != to).then_some(Self {
            name,
            from,
            to,
            rule,
        })
    }
}

impl fmt::Display for Clamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            from,
            to,
            rule,
        } = self;
        write!(f, "{name} changed from {from} to {to}: it must be {rule}")
    }
}

/// A value of `mr_policy` that names no policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnknownPolicy<'a>(&'a [u8]);

impl fmt::Display for UnknownPolicy<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.0.escape_ascii();
        write!(f, "mr_policy is \"{value}\", but must be fastreg or fmr")
    }
}

/// Whether this value of `mr_policy` asks for regions to be reused.
pub fn is_fmr(mr_policy: &[u8]) -> Result<bool, UnknownPolicy<'_>> {
    match mr_policy {
        b"fastreg" => Ok(false),
        b"fmr" => Ok(true),
        other => Err(UnknownPolicy(other)),
    }
}

/// A value with which no NI can start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Impossible {
    /// The parameter.
    pub name: &'static str,
    value: i64,
    range: &'static str,
}

impl fmt::Display for Impossible {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} is {}, but must be {}",
            self.name, self.value, self.range
        )
    }
}

fn convert<T: TryFrom<i64>>(
    name: &'static str,
    value: i64,
    least: i64,
    range: &'static str,
) -> Result<T, Impossible> {
    let converted = T::try_from(value).ok().filter(|_| value >= least);
    converted.ok_or(Impossible { name, value, range })
}

/// Checks the `service` parameter.
pub fn service_port(service: i32) -> Result<u16, Impossible> {
    convert("service", service.into(), 1, "1 to 65535")
}

/// Checks a `tos`, of which [`None`] leaves the type of service alone.
pub fn type_of_service(tos: Option<i64>) -> Result<Option<u8>, Impossible> {
    tos.map(|tos| convert("tos", tos, 0, "-1 to 255"))
        .transpose()
}

/// Brings `retry_count` or `rnr_retry_count` into the three bits that it has in a handshake.
pub fn retries(name: &'static str, count: i32) -> (u8, Option<Clamp>) {
    let to = count.clamp(0, 7);
    (to as u8, Clamp::of(name, count.into(), to.into(), "0 to 7"))
}

/// How many of a partition's `cpus` run connections.
pub fn schedulers(nscheds: i32, cpus: usize) -> (usize, Option<Clamp>) {
    let wanted = usize::try_from(nscheds).ok().filter(|&wanted| wanted > 0);
    let to = wanted.map_or(cpus, |wanted| wanted.min(cpus));
    let rule = "0, or no more than a partition's CPUs";
    let clamp = Clamp::of("nscheds", nscheds.into(), to as i64, rule);
    (to, clamp.filter(|_| nscheds != 0))
}

/// Checks the `ib_mtu` parameter; [`None`] leaves a path's MTU alone.
pub fn path_mtu(ib_mtu: i32) -> Result<Option<u32>, Impossible> {
    match ib_mtu {
        0 => Ok(None),
        256 | 512 | 1024 | 2048 | 4096 => Ok(Some(ib_mtu.unsigned_abs())),
        _ => Err(Impossible {
            name: "ib_mtu",
            value: ib_mtu.into(),
            range: "0, 256, 512, 1024, 2048 or 4096",
        }),
    }
}

/// Completes an NI's values from those of the `module`, and reports each value that had to be
/// changed.
pub fn resolve(
    ni: &Given,
    module: &Given,
    mut report: impl FnMut(Clamp),
) -> Result<Tunables, Impossible> {
    const COUNT: &str = "0 to 2147483647";

    let pick = |field: fn(&Given) -> Option<i64>| field(ni).or(field(module));
    let value = |field| pick(field).unwrap_or(0);
    // Zero asks for `default`, which is no change to report.
    let mut clamp = |name, from: i64, default: i64, least: i64, most: i64, rule| {
        let to = if from == 0 { default } else { from }.max(least).min(most);
        if let Some(clamp) = Clamp::of(name, from, to, rule).filter(|_| from != 0) {
            report(clamp);
        }
        u16::try_from(to).unwrap_or(u16::MAX)
    };

    let credits: i32 = convert(
        "credits",
        value(|g| g.credits),
        MIN_DEPTH.into(),
        "3 or more",
    )?;
    let peer_credits = clamp(
        "peer_credits",
        value(|g| g.peer_credits),
        MIN_PEER_CREDITS,
        MIN_PEER_CREDITS,
        i64::from(MAX_DEPTH).min(credits.into()),
        "8 to 255, and no more than credits",
    );
    let (whole, half) = (i64::from(peer_credits), i64::from(peer_credits / 2));

    Ok(Tunables {
        credits,
        peer_credits,
        peer_credits_hiw: clamp(
            "peer_credits_hiw",
            value(|g| g.peer_credits_hiw),
            half,
            half,
            whole.saturating_sub(1),
            "at least half of peer_credits, and less than all",
        ),
        concurrent_sends: clamp(
            "concurrent_sends",
            value(|g| g.concurrent_sends),
            whole,
            half,
            whole.saturating_mul(2),
            "between half and twice peer_credits",
        ),
        conns_per_peer: clamp(
            "conns_per_peer",
            value(|g| g.conns_per_peer),
            1,
            1,
            MAX_CONNS_PER_PEER,
            "1 to 127",
        ),
        ntx: clamp("ntx", value(|g| g.ntx), 0, 0, u16::MAX.into(), "0 to 65535"),
        tos: type_of_service(pick(|g| g.tos))?,
        peer_timeout: convert(
            "peer_timeout",
            value(|g| g.peer_timeout),
            i64::MIN,
            "a 32-bit number",
        )?,
        peer_buffer_credits: convert(
            "peer_buffer_credits",
            value(|g| g.peer_buffer_credits),
            0,
            COUNT,
        )?,
        fmr_pool_size: convert("fmr_pool_size", value(|g| g.fmr_pool_size), 0, COUNT)?,
        fmr_flush_trigger: convert(
            "fmr_flush_trigger",
            value(|g| g.fmr_flush_trigger),
            0,
            COUNT,
        )?,
        fmr_cache: convert("fmr_cache", value(|g| g.fmr_cache), 0, COUNT)?,
    })
}
