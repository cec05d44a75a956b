// SPDX-License-Identifier: GPL-2.0

//! The command `metrics`: debugfs in the format of node_exporter's textfile collector.

use crate::cli::{self, Exit};
use crate::debugfs::{self, Latency, Totals};
use crate::module::{Kind, Loaded, Record};
use crate::output::{print, warn};
use crate::{status, system};
use anyhow::{ensure, Result};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{text, DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;
use serde::Serialize;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

#[derive(Debug, Default, Serialize)]
pub struct Sample {
    pub driver: Option<Kind>,
    pub fell_back: bool,
    pub switch_unfinished: bool,
    pub broken_invariants: u64,
    pub nis: Vec<Totals>,
    pub peers: Vec<Totals>,
    /// The peers that have a message under way.
    pub waiting: Vec<debugfs::Peer>,
}

impl Sample {
    fn read(with_peers: bool) -> Result<Self> {
        let loaded = Loaded::find();
        let mut sample = Self {
            driver: loaded.as_ref().map(|it| it.build.kind),
            fell_back: Record::of(loaded.as_ref()).is_some_and(|it| it.fell_back.is_some()),
            switch_unfinished: status::has_unfinished_switch(),
            ..Self::default()
        };
        if sample.driver == Some(Kind::Rust) {
            sample.broken_invariants = debugfs::driver()?.broken_invariants;
            // With many peers, the kernel takes about as long for the one file as for the other.
            let waiting = thread::spawn(|| debugfs::nis_and_peers(debugfs::Selection::Waiting));
            if with_peers {
                sample.peers = debugfs::peer_totals()?;
            }
            (sample.nis, sample.waiting) = waiting
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        Ok(sample)
    }

    pub fn into_text(self) -> Result<String> {
        let (mut registry, mut text) = (Registry::with_prefix("ko2iblnd"), String::new());
        registry.register_collector(Box::new(self));
        text::encode_registry(&mut text, &registry)?;
        Ok(text)
    }
}

/// The series of one NI or peer in one family.
struct Series<'a, 'e> {
    encoder: &'a mut MetricEncoder<'e>,
    owner: &'a [(&'a str, &'a str)],
}

impl Series<'_, '_> {
    /// The collector wants `_total` in a counter's `TYPE` line, so that is in the name and not added here.
    fn value(&mut self, labels: &[(&str, &str)], value: f64) -> fmt::Result {
        let labels = [self.owner, labels].concat();
        let mut encoder = self.encoder.encode_family(&labels)?;
        match value.fract() == 0.0 {
            true => encoder.encode_gauge(&(value as i64)),
            false => encoder.encode_gauge(&value),
        }
    }

    fn one(&mut self, value: u64) -> fmt::Result {
        self.value(&[], value as f64)
    }

    fn each<'k>(
        &mut self,
        label: &str,
        values: impl IntoIterator<Item = (&'k str, f64)>,
    ) -> fmt::Result {
        values
            .into_iter()
            .try_for_each(|(name, value)| self.value(&[(label, name)], value))
    }

    fn directions(&mut self, sent: u64, received: u64) -> fmt::Result {
        self.each(
            "direction",
            [("sent", sent as f64), ("received", received as f64)],
        )
    }

    fn causes(&mut self, counts: &std::collections::BTreeMap<String, u64>) -> fmt::Result {
        self.each(
            "cause",
            counts
                .iter()
                .map(|(code, &count)| (code.as_str(), count as f64)),
        )
    }

    fn waits(&mut self, totals: &Totals, value: fn(&debugfs::Waits) -> f64) -> fmt::Result {
        self.each(
            "resource",
            totals
                .waits
                .iter()
                .map(|(name, waits)| (name.as_str(), value(waits))),
        )
    }

    /// The buckets have the upper bounds of 2 to the power of each of the `exponents`, in µs.
    fn latency(&mut self, totals: &Totals, exponents: std::ops::Range<u32>) -> fmt::Result {
        for (
            kind,
            Latency {
                count,
                total_us,
                buckets,
            },
        ) in &totals.latency
        {
            let bucket = |bound: u64| {
                (
                    bound as f64 / 1e6,
                    buckets.get(&bound.to_string()).copied().unwrap_or(0),
                )
            };
            let mut counts: Vec<_> = exponents
                .clone()
                .map(|exponent| bucket(1 << exponent))
                .collect();
            counts.push((
                f64::MAX,
                count.saturating_sub(counts.iter().map(|(_, count)| count).sum()),
            ));
            let labels = [self.owner, &[("kind", kind)]].concat();
            (self.encoder.encode_family(&labels)?).encode_histogram::<NoLabelSet>(
                *total_us as f64 / 1e6,
                *count,
                &counts,
                None,
            )?;
        }
        Ok(())
    }
}

type Family = (
    &'static str,
    MetricType,
    &'static str,
    fn(&Totals, &mut Series<'_, '_>) -> fmt::Result,
);

const LATENCY: &str = "From a message's queueing to its completion.";

#[rustfmt::skip]
const OF_BOTH: [Family; 14] = [
    ("messages_total", Counter, "Messages on the wire, of any type.", |it, out| out.directions(it.messages_sent, it.messages_received)),
    ("bytes_total", Counter, "Payload, in messages and by RDMA.", |it, out| out.directions(it.bytes_sent, it.bytes_received)),
    ("rdma_bytes_total", Counter, "Payload that has moved by RDMA.", |it, out| out.one(it.rdma_bytes)),
    ("transfers_total", Counter, "Transfers that have ended.", |it, out| out.one(it.transfers)),
    ("failed_transfers_total", Counter, "Transfers that have failed.", |it, out| out.one(it.failed_transfers)),
    ("connects_total", Counter, "Connections that have opened.", |it, out| out.one(it.connects)),
    ("open_connections", Gauge, "Connections that are open.", |it, out| out.one(it.open_connections)),
    ("closes_total", Counter, "Open connections that have ended.", |it, out| out.causes(&it.closes)),
    ("failed_handshakes_total", Counter, "Attempts and requests that never opened.", |it, out| out.causes(&it.failed_handshakes)),
    ("outages_total", Counter, "Times that the NI went out of service, or the peer out of reach.", |it, out| out.one(it.outages.count)),
    ("outage_seconds_total", Counter, "How long all outages have lasted.", |it, out| out.value(&[], it.outages.total_ms as f64 / 1e3)),
    ("current_outage_seconds", Gauge, "How long the present outage has lasted, or 0.", |it, out| out.value(&[], it.outages.current_ms as f64 / 1e3)),
    ("waits_total", Counter, "Messages that waited for a resource.", |it, out| out.waits(it, |waits| waits.count as f64)),
    ("wait_seconds_total", Counter, "The sum of the waits for a resource.", |it, out| out.waits(it, |waits| waits.total_us as f64 / 1e6)),
];

#[rustfmt::skip]
const OF_NIS: [Family; 4] = [
    ("in_service", Gauge, "Whether LNet may use the NI.", |it, out| out.one((it.in_service == Some(true)).into())),
    ("max_waiting", Gauge, "The most messages that have waited in one queue.", |it, out| out.waits(it, |waits| waits.max_waiting as f64)),
    ("latency_seconds", Histogram, LATENCY, |it, out| out.latency(it, 4..26)),
    ("oldest_message_seconds", Gauge, "How much of its timeout the oldest message has used.", |it, out| out.value(&[], it.oldest_message_ms.unwrap_or(0) as f64 / 1e3)),
];

const OF_PEERS: [Family; 1] = [("latency_seconds", Histogram, LATENCY, |it, out| {
    out.latency(it, 0..0)
})];

impl Collector for Sample {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let mut encoder = out.encode_descriptor(
            "driver_info",
            "The driver that is loaded: rust, c or none.",
            None,
            Gauge,
        )?;
        encoder
            .encode_family(&[("driver", self.driver.map_or("none", Kind::name))])?
            .encode_gauge(&1)?;
        let of_rust = |value| (self.driver == Some(Kind::Rust)).then_some(value);
        for (name, kind, help, value) in [
            (
                "fell_back",
                Gauge,
                "Whether the C driver is loaded because the Rust driver did not load.",
                Some(self.fell_back.into()),
            ),
            (
                "switch_unfinished",
                Gauge,
                "Whether a switch or a trial was left unfinished.",
                Some(self.switch_unfinished.into()),
            ),
            (
                "nis",
                Gauge,
                "The NIs that the driver has.",
                of_rust(self.nis.len() as u64),
            ),
            (
                "broken_invariants_total",
                Counter,
                "Impossible states, each of which is a bug.",
                of_rust(self.broken_invariants),
            ),
        ] {
            value.map_or(Ok(()), |value: u64| {
                out.encode_descriptor(name, help, None, kind)?
                    .encode_gauge(&value)
            })?;
        }

        for (scope, all, own) in [
            ("ni", &self.nis, &OF_NIS[..]),
            ("peer", &self.peers, &OF_PEERS),
        ] {
            for &(name, kind, help, write) in OF_BOTH.iter().chain(own).filter(|_| !all.is_empty())
            {
                let name = format!("{scope}_{name}");
                let encoder = &mut out.encode_descriptor(&name, help, None, kind)?;
                for totals in all {
                    let owner: &[(&str, &str)] = match &totals.local_nid {
                        Some(local) => &[("nid", local), ("peer", &totals.nid)],
                        None => &[("nid", &totals.nid)],
                    };
                    write(totals, &mut Series { encoder, owner })?;
                }
            }
        }

        let help = "How much of its timeout a peer's oldest message has used.";
        let encoder =
            &mut out.encode_descriptor("peer_oldest_message_seconds", help, None, Gauge)?;
        self.waiting.iter().try_for_each(|peer| {
            let owner = &[("nid", &*peer.local_nid), ("peer", &peer.nid)];
            let waits = peer
                .oldest_message_wait
                .as_deref()
                .map(|wait| (wait, peer.oldest_message_ms as f64 / 1e3));
            Series { encoder, owner }.each("wait", waits)
        })
    }
}

/// The collector must not take an old file for a new one.
fn write(file: &Path, render: impl Fn() -> Result<String>) -> Result<()> {
    render()
        .and_then(|text| system::replace_file(file, text.as_bytes()))
        .inspect_err(|_| drop(fs::remove_file(file)))
}

pub fn run(request: &cli::Metrics, json: bool) -> Result<Exit> {
    let render = || match Sample::read(!request.no_peers)? {
        sample if json => Ok(serde_json::to_string(&sample)? + "\n"),
        sample => sample.into_text(),
    };
    let Some(place) = &request.file else {
        let text = render()?;
        print(|out| out.write_all(text.as_bytes()))?;
        return Ok(Exit::Success);
    };
    let name = if json {
        "ko2iblnd.json"
    } else {
        "ko2iblnd.prom"
    };
    let file = std::path::absolute(if place.is_dir() {
        place.join(name)
    } else {
        place.clone()
    })?;
    let directory = file.parent().unwrap_or(&file);
    ensure!(
        rustix::fs::access(directory, rustix::fs::Access::WRITE_OK).is_ok(),
        "{} is no directory that can be written: name that of the textfile collector.",
        directory.display()
    );
    ensure!(
        !file.exists() || file.is_file(),
        "{} is not a regular file: leave it out to print the metrics.",
        file.display()
    );
    // node_exporter runs as another user.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let Some(every) = request.every else {
        return write(&file, render).map(|()| Exit::Success);
    };

    let stopped = system::catch_signals()?;
    while !stopped.load(Relaxed) {
        let start = Instant::now();
        if let Err(error) = write(&file, render) {
            warn(format_args!("error: {error:#}"));
        }
        while !stopped.load(Relaxed) && start.elapsed().as_secs() < every {
            thread::sleep(Duration::from_millis(250));
        }
    }
    let _ = fs::remove_file(file);
    Ok(Exit::Success)
}
