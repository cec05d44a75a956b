// SPDX-License-Identifier: GPL-2.0

//! The commands.

use crate::{
    args::Args,
    compat::prelude::*,
    cpt::CptSet,
    failure::{failure, Failure},
    gpu,
    header::Kind,
    layout::{by_name, Layout, Shape, MAX_PAYLOAD, MAX_SKIP},
    memory::Memory,
    netns::{IfName, IFNAMSIZ},
    nets,
    ni::{Config, NiUse},
    nid::Nid,
    simulate,
    stats::{MAX_HEALTH, STATS},
    sync::uptime,
    transfer::{self, Spec},
    tunables,
};

const MAX_COMMAND: usize = 512;
const MAX_CONCURRENCY: u32 = 1024;
const MAX_TIMEOUT: u32 = 24 * 60 * 60;
const PING_SIZE: u32 = 64;

pub(crate) fn run(line: &[u8]) -> Result {
    if line.len() > MAX_COMMAND {
        return Err(failure!(EINVAL, "longer than {} bytes", MAX_COMMAND).report("control"));
    }

    let is_text = |c: u8| c.is_ascii_graphic() || c.is_ascii_whitespace();
    let mut words = core::str::from_utf8(line)
        .ok()
        .filter(|line| line.bytes().all(is_text))
        .ok_or_else(|| failure!(EINVAL, "not ASCII text").report("control"))?
        .split_ascii_whitespace();
    let verb = words
        .next()
        .ok_or_else(|| failure!(EINVAL, "no command").report("control"))?;

    Args::new(words)
        .and_then(|args| execute(verb, args))
        .map_err(|failure| failure.report(verb))
}

fn execute(verb: &str, args: Args<'_>) -> Result<(), Failure> {
    match verb {
        "net_add" => net_add(args),
        "net_set" => net_set(args),
        "net_del" => net_del(args),
        "ping" => ping(args),
        "put" => put_or_get(Kind::Put, args),
        "get" => put_or_get(Kind::Get, args),
        "disconnect" => disconnect(args, false),
        "del_peer" => disconnect(args, true),
        "hold" => hold(args),
        "release" => release(args),
        "log_peer" => log_peer(args),
        "simulate" => simulate(args),
        "gpu_provider" => gpu_provider(args),
        "gpu_priority" => gpu_priority(args),
        "reset_stats" => args.finish().map(|()| STATS.reset()),
        _ => Err(failure!(EINVAL, "unknown command")),
    }
}

fn required<T>(key: &str, value: Option<T>) -> Result<T, Failure> {
    value.ok_or_else(|| failure!(EINVAL, "{}= is required", key))
}

fn take_net(args: &mut Args<'_>) -> Result<u16, Failure> {
    Ok(args.number("net", 0..=u16::MAX)?.unwrap_or(0))
}

fn take_peer(args: &mut Args<'_>) -> Result<Option<Nid>, Failure> {
    args.take("to", "a NID such as 10.0.0.2@o2ib", Nid::parse)
}

fn take_timeout(args: &mut Args<'_>) -> Result<u32, Failure> {
    let timeout = args.number("timeout", 1..=MAX_TIMEOUT)?;
    Ok(timeout.unwrap_or(nets::DEFAULT_TIMEOUT))
}

fn take_layout(args: &mut Args<'_>, keys: [&str; 5]) -> Result<Layout, Failure> {
    let [shape, offset, skip, gpu, memory] = keys;
    let shapes = "pages, gaps, starts, ends or tiny";
    Ok(Layout {
        shape: args
            .take(shape, shapes, |name| by_name(&Shape::ALL, name))?
            .unwrap_or_default(),
        offset: args.number(offset, 0..=u32::MAX)?.unwrap_or(0),
        skip: args.number(skip, 0..=MAX_SKIP)?.unwrap_or(0),
        gpu: args.flag(gpu)?.unwrap_or(false),
        memory: args
            .take(memory, "apart, adjacent or runs", |name| {
                by_name(&Memory::ALL, name)
            })?
            .unwrap_or_default(),
    })
}

/// Takes the keys that all transfers have, and gives the others their defaults.
fn take_spec(args: &mut Args<'_>, kind: Kind, size: u32) -> Result<Spec, Failure> {
    Ok(Spec {
        kind,
        to: required("to", take_peer(args)?)?,
        size,
        len: size,
        count: args.number("count", 1..=u32::MAX)?.unwrap_or(1),
        concurrency: 1,
        local: Layout::default(),
        remote: Layout::default(),
        unmatched: false,
        direct: true,
        same_source: false,
        seed: uptime().as_nanos() as u64,
        timeout: take_timeout(args)?,
    })
}

fn acquire(net: u16) -> Result<NiUse, Failure> {
    nets::find(net)?
        .acquire()
        .map_err(|error| failure!(error, "net {} is being deleted", net))
}

fn net_add(mut args: Args<'_>) -> Result<(), Failure> {
    let all = CptSet::all();
    let mut config = Config {
        net: take_net(&mut args)?,
        interface: args.take("if", "an interface name", |name| {
            let fits = (1..IFNAMSIZ).contains(&name.len());
            fits.then(|| IfName::new(name.as_bytes()))
        })?,
        cpts: args.number("cpts", 1..=all.0)?.map_or(all, CptSet),
        tunables: nets::default_tunables(),
    };
    tunables::apply(&mut config.tunables, &mut args)?;
    args.finish()?;
    nets::add(config)
}

fn net_set(mut args: Args<'_>) -> Result<(), Failure> {
    let net = take_net(&mut args)?;
    let conns = args.number("conns_per_peer", 0..=tunables::MAX_CONNS_PER_PEER)?;
    args.finish()?;
    let conns = required("conns_per_peer", conns)?;
    acquire(net)?.set_conns_per_peer(conns);
    Ok(())
}

fn net_del(mut args: Args<'_>) -> Result<(), Failure> {
    let net = take_net(&mut args)?;
    let timeout = take_timeout(&mut args)?;
    args.finish()?;
    nets::delete(&nets::find(net)?, timeout)
}

fn ping(mut args: Args<'_>) -> Result<(), Failure> {
    let spec = take_spec(&mut args, Kind::Get, PING_SIZE)?;
    args.finish()?;
    transfer::run(&acquire(spec.to.net())?, spec)
}

fn put_or_get(kind: Kind, mut args: Args<'_>) -> Result<(), Failure> {
    let size = required("size", args.number("size", 0..=MAX_PAYLOAD)?)?;
    let mut spec = take_spec(&mut args, kind, size)?;

    spec.len = size.min(args.number("limit", 0..=MAX_PAYLOAD)?.unwrap_or(size));
    spec.concurrency = args
        .number("concurrency", 1..=MAX_CONCURRENCY)?
        .unwrap_or(1);
    spec.local = take_layout(&mut args, ["layout", "offset", "skip", "gpu", "memory"])?;
    spec.remote = take_layout(
        &mut args,
        [
            "remote_layout",
            "remote_offset",
            "remote_skip",
            "remote_gpu",
            "remote_memory",
        ],
    )?;
    spec.unmatched = args.flag("unmatched")?.unwrap_or(false);
    spec.seed = args.number("seed", 0..=u64::MAX)?.unwrap_or(spec.seed);
    if kind == Kind::Get {
        spec.direct = args.flag("direct")?.unwrap_or(true);
    } else if spec.concurrency == 1 {
        spec.same_source = args.flag("same_source")?.unwrap_or(false);
    }
    args.finish()?;
    transfer::run(&acquire(spec.to.net())?, spec)
}

fn disconnect(mut args: Args<'_>, forget: bool) -> Result<(), Failure> {
    let (net, peer) = match take_peer(&mut args)? {
        Some(peer) => (peer.net(), peer),
        None => (take_net(&mut args)?, Nid::ANY),
    };
    args.finish()?;
    acquire(net)?
        .driver()
        .disconnect(peer, forget)
        .map_err(|error| failure!(error, "nothing matched"))
}

fn hold(mut args: Args<'_>) -> Result<(), Failure> {
    let net = take_net(&mut args)?;
    args.finish()?;
    nets::find(net)?.lock_up()?.backlog.hold();
    Ok(())
}

fn release(mut args: Args<'_>) -> Result<(), Failure> {
    let net = take_net(&mut args)?;
    let discard = args.flag("discard")?.unwrap_or(false);
    args.finish()?;

    let held = nets::find(net)?.lock_up()?.backlog.release();
    if discard {
        held.discard();
    } else {
        held.serve();
    }
    Ok(())
}

fn log_peer(mut args: Args<'_>) -> Result<(), Failure> {
    let peer = required("to", take_peer(&mut args)?)?;
    args.finish()?;
    acquire(peer.net())?.driver().log_peer(peer);
    Ok(())
}

fn simulate(mut args: Args<'_>) -> Result<(), Failure> {
    let health = args.number("health", 0..=MAX_HEALTH)?.unwrap_or(0);
    let short_map = args.flag("short_map")?.unwrap_or(false);
    args.finish()?;
    simulate::SEND.arm(health);
    simulate::SHORT_MAP.arm(short_map.into());
    Ok(())
}

fn gpu_provider(mut args: Args<'_>) -> Result<(), Failure> {
    let present = args.flag("present")?;
    args.finish()?;
    gpu::set_present(required("present", present)?);
    Ok(())
}

fn gpu_priority(mut args: Args<'_>) -> Result<(), Failure> {
    let net = take_net(&mut args)?;
    let gpu = args.number("gpu", 0..=u32::MAX)?.unwrap_or(0);
    args.finish()?;
    let priority = acquire(net)?.driver().gpu_priority(gpu);
    STATS.last_gpu_priority.set(priority.into());
    Ok(())
}
