// SPDX-License-Identifier: GPL-2.0

//! node_exporter in a guest, and promtool on the host to judge what it has served.

use crate::guest::{host_file, Guest};
use crate::tools::{ctl, project_file, succeed, unpacked};
use anyhow::{ensure, Result};
use serde_json::{json, Value};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

const ADDRESS: &str = "127.0.0.1:9100";

pub struct Exporter<'a> {
    guest: &'a Guest,
    /// The directory with Prometheus's programs.
    programs: PathBuf,
}

impl<'a> Exporter<'a> {
    pub fn start(guest: &'a Guest) -> Result<Self> {
        let programs = unpacked(&["prometheus", "prometheus-node-exporter"])?.join("usr/bin");
        guest.run(&format!(
            "ip link set lo up; mkdir -p /run/textfiles
            {} --web.listen-address={ADDRESS} --web.disable-exporter-metrics --collector.disable-defaults \
                --collector.textfile --collector.textfile.directory=/run/textfiles >/run/exporter.log 2>&1 &
            echo $! >/run/exporter",
            host_file(&programs.join("prometheus-node-exporter"))
        ))?;
        let listens = "sleep 0.3; grep -q 'Listening on' /run/exporter.log";
        guest.wait_until("node_exporter listened", || {
            Ok(guest.try_run(listens)?.success)
        })?;
        Ok(Self { guest, programs })
    }

    pub fn stop(self) -> Result<()> {
        self.guest
            .run("kill $(cat /run/exporter); rm -r /run/textfiles")
            .map(drop)
    }

    /// Has the metrics written, and gives what node_exporter makes of them.
    pub fn scrape(&self) -> Result<String> {
        let write = ctl("metrics /run/textfiles");
        let text = self
            .guest
            .run(&format!("{write}; wget -qO- http://{ADDRESS}/metrics"))?;
        ensure!(text.contains("node_textfile_scrape_error 0"), "{text}");
        Ok(text)
    }

    fn promtool(&self) -> Command {
        Command::new(self.programs.join("promtool"))
    }

    fn save(&self, extension: &str, text: String) -> Result<PathBuf> {
        let path = self.guest.console_path.with_extension(extension);
        fs::write(&path, text)?;
        Ok(path)
    }

    /// Fails if promtool objects to the name or type of a metric.
    pub fn lint(&self) -> Result<()> {
        let file = self.save("prom", self.guest.run(&ctl("metrics"))?)?;
        succeed(
            self.promtool()
                .args(["check", "metrics"])
                .stdin(File::open(file)?),
        )
        .map(drop)
    }

    pub fn timeline(&self) -> Timeline<'_> {
        Timeline {
            exporter: self,
            start: Instant::now(),
            scrapes: BTreeMap::new(),
        }
    }
}

/// Scrapes, by the second in which each was made.
pub struct Timeline<'a> {
    exporter: &'a Exporter<'a>,
    start: Instant,
    scrapes: BTreeMap<u64, BTreeMap<String, String>>,
}

impl Timeline<'_> {
    /// Adds one, and gives its samples.
    pub fn scrape(&mut self) -> Result<&BTreeMap<String, String>> {
        let text = self.exporter.scrape()?;
        let own = text.lines().filter(|line| line.starts_with("ko2iblnd_"));
        let samples = own.filter_map(|line| line.rsplit_once(' '));
        let samples = samples.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let second = self
            .start
            .elapsed()
            .as_secs()
            .max(self.end().map_or(0, |end| end + 1));
        Ok(self.scrapes.entry(second).or_insert(samples.collect()))
    }

    /// Has so many minutes pass, in each of which the last scrape is repeated. Its `counters` grow by one.
    pub fn repeat(&mut self, minutes: u64, counters: &str) {
        for _ in 0..minutes {
            let Some((&end, last)) = self.scrapes.last_key_value() else {
                return;
            };
            let mut next = last.clone();
            for (_, value) in next.iter_mut().filter(|(name, _)| name.contains(counters)) {
                *value = (value.parse().unwrap_or(0.0) + 1.0).to_string();
            }
            self.scrapes.insert(end + 60, next);
        }
    }

    /// Changes the last scrape, and adds it again.
    pub fn edit(&mut self, change: impl FnOnce(&mut BTreeMap<String, String>)) {
        if let Some((&end, last)) = self.scrapes.last_key_value() {
            let mut next = last.clone();
            change(&mut next);
            self.scrapes.insert(end + 1, next);
        }
    }

    fn end(&self) -> Option<u64> {
        self.scrapes.keys().next_back().copied()
    }

    /// Has promtool run the alert rules over the scrapes, and hold queries to their results.
    fn test(&self, queries: Vec<Value>) -> Result<()> {
        let names: BTreeSet<_> = self.scrapes.values().flat_map(BTreeMap::keys).collect();
        let series = names.into_iter().map(|name| {
            let values = (0..=self.end().unwrap_or(0)).map(|second| {
                let scrape = self.scrapes.get(&second);
                scrape.map_or("_", |samples| {
                    samples.get(name).map_or("stale", String::as_str)
                })
            });
            json!({"series": name, "values": Vec::from_iter(values).join(" ")})
        });
        let test = json!({
            "rule_files": [project_file("tools/prometheus/alerts.yml")],
            "evaluation_interval": "1s",
            "tests": [{"interval": "1s", "input_series": Vec::from_iter(series), "promql_expr_test": queries}],
        });
        let file = self.exporter.save("yml", test.to_string())?;
        succeed(self.exporter.promtool().args(["test", "rules"]).arg(file)).map(drop)
    }

    fn query(&self, expression: &str, second: Option<u64>, labels: Option<String>) -> Value {
        let samples = labels.map(|labels| json!({"labels": labels, "value": 1}));
        let time = format!("{}s", second.or(self.end()).unwrap_or(0));
        json!({"expr": expression, "eval_time": time, "exp_samples": Vec::from_iter(samples)})
    }

    /// Fails if an alert fires at the first scrape, or any but `alert` ever. That one must at the last.
    pub fn expect(&self, alert: Option<&str>) -> Result<()> {
        let labels = alert.map(|name| format!("{{alertname=\"{name}\"}}"));
        let first = self.scrapes.keys().next().copied();
        self.test(vec![
            self.query("ALERTS{alertstate=\"firing\"}", first, None),
            self.query(
                "group by (alertname) (ALERTS{alertstate=\"firing\"})",
                None,
                labels.clone(),
            ),
            self.query(
                "group by (alertname) (count_over_time(ALERTS{alertstate=\"firing\"}[1h]))",
                None,
                labels,
            ),
        ])
    }

    /// Fails unless each of the `expressions` has a result at the last scrape.
    pub fn expect_results(&self, expressions: &[String]) -> Result<()> {
        let query = |it| self.query(&format!("group({it})"), None, Some("{}".to_owned()));
        self.test(expressions.iter().map(query).collect())
    }
}
