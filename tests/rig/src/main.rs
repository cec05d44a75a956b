// SPDX-License-Identifier: GPL-2.0

//! Boots pairs of QEMU guests and runs the driver in them. See `Documentation/dev/testing.md`.

mod bed;
mod bench;
mod bystander;
mod capture;
mod compare;
mod crowd;
mod demo;
mod fault;
mod filesystem;
mod guest;
mod host;
mod lustre_tests;
mod machines;
mod memory;
mod node;
mod pairing;
mod peer;
mod prometheus;
mod scenarios;
mod setup;
mod shell;
mod soak;
mod ssh;
mod status;
mod suite;
mod switch;
mod tools;
mod wire;

use anyhow::{bail, Context, Result};
use clap::{Parser, ValueEnum};
use guest::{Adapter, Arch, Provider, Spec, Topology, PARALLEL_CPUS};
use machines::Machines;
use pairing::{Lnet, Pairing};
use setup::Setup;
use std::collections::BTreeSet;
use std::io::Write;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Action {
    /// Run scenarios
    Test,
    /// Run the transfer scenarios between 64 KiB and 4 KiB pages
    #[value(name = "test-64k")]
    Test64k,
    /// Run scenarios on each strict adapter
    TestAdapters,
    /// Run Lustre's own tests of LNet with this driver and with the C driver
    TestLustre,
    /// Print the scenarios' names
    List,
    /// Move verified data and show the driver's log
    Demo,
    /// Apply random faults under verified load
    Soak,
    /// Measure CPU and memory
    Bench,
    /// Apply the same faults to this driver and to the C driver
    Compare,
    /// Type in the guests
    Shell,
    /// Save one of each of the C driver's messages
    Capture,
    /// What the comparison runs in its guests
    #[value(hide = true)]
    Ping,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Accel {
    /// KVM if a guest boots with it, else emulation
    Auto,
    Kvm,
    Tcg,
}

/// Runs ko2iblnd in QEMU guests. scripts/test/rig.sh builds what it needs and supplies the paths.
#[derive(Parser)]
struct Options {
    action: Action,
    /// Select the scenarios whose names contain any of these
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Include the lengthy scenarios
    #[arg(long)]
    long: bool,
    /// Leave out the scenarios that do not ask for several CPUs
    #[arg(long)]
    parallel: bool,
    /// Leave out the scenarios that this file names, and add to it those that pass
    #[arg(long)]
    passed: Option<PathBuf>,
    /// Include the C driver against itself
    #[arg(long)]
    baseline: bool,
    /// A Lustre tree that was built for the guests' kernel
    #[arg(long)]
    lustre: Option<PathBuf>,
    /// Decides the soak's faults [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// How long to soak
    #[arg(long, default_value = "30")]
    minutes: NonZeroU32,
    /// Soak until so many faults have struck, whatever the time
    #[arg(long)]
    faults: Option<u64>,
    /// How often to repeat each scenario, fault or trial [default: 1 for a scenario, else 3]
    #[arg(long)]
    times: Option<NonZeroU32>,
    /// Have the benchmark show where the instructions go
    #[arg(long)]
    profile: bool,
    /// Print the module builds that the action needs, and stop
    #[arg(long)]
    print_builds: bool,
    /// Where logs and captures go
    #[arg(long, default_value = "build")]
    output: PathBuf,
    /// Pairs of guests to run at once
    #[arg(long, default_value = "2")]
    jobs: NonZeroUsize,

    /// The kernel's build directory
    #[arg(long)]
    kernel: Option<PathBuf>,
    /// The checkers that this kernel has
    #[arg(long)]
    checkers: Option<guest::Checkers>,
    /// For test and soak: delay the driver's unlocks and wake-ups by up to so many microseconds
    #[arg(long, default_value_t = 0)]
    jitter: u32,
    /// The strict adapter can be built for it
    #[arg(long)]
    strict: bool,
    /// The directory that holds the module builds
    #[arg(long)]
    modules: Option<PathBuf>,
    /// For demo, shell and soak; a scenario's is that of its pairing
    #[arg(long, default_value = "rxe")]
    provider: Provider,
    /// Likewise
    #[arg(long, value_parser = Adapter::named, requires = "strict", conflicts_with = "provider")]
    adapter: Option<Adapter>,
    #[arg(long, default_value = "auto")]
    accel: Accel,
    /// CPUs for each guest [default: 4 in the soak; else 2 with KVM, and 1 without]
    #[arg(long)]
    cpus: Option<u32>,
    /// MiB for each guest
    #[arg(long, default_value_t = 1024)]
    memory: u32,
    /// Multiply every time limit
    #[arg(long, default_value_t = 1)]
    patience: u32,
    /// Print every guest command, its time and its output
    #[arg(long)]
    verbose: bool,

    /// The kernel of the guests that run the C driver
    #[arg(long, requires = "c_lustre")]
    c_kernel: Option<PathBuf>,
    /// A Lustre tree that was built for it
    #[arg(long, requires_all = ["c_kernel", "lustre"])]
    c_lustre: Option<PathBuf>,
    /// The module of an earlier release, built for the same kernel and LNet
    #[arg(long)]
    release: Option<PathBuf>,
    /// For demo: a command with which guest a installs the driver, to load it by name
    #[arg(long)]
    install: Option<String>,
    /// For demo: UEFI code and variables, with the keys that guest a demands of modules
    #[arg(long, num_args = 2)]
    firmware: Vec<PathBuf>,

    /// The build directory of the arm64 kernel with 64 KiB pages
    #[arg(long, requires_all = ["arm64_modules", "arm64_root"])]
    arm64_kernel: Option<PathBuf>,
    /// The directory that holds the module builds for that kernel
    #[arg(long)]
    arm64_modules: Option<PathBuf>,
    /// Its root file system, with /bin/busybox and iproute2
    #[arg(long)]
    arm64_root: Option<PathBuf>,

    #[command(flatten)]
    pings: compare::Pings,
}

impl Options {
    fn machines(&self, logs: &Path) -> Result<Machines> {
        let mut machines = vec![Spec {
            arch: Arch::X86_64,
            kernel: self.kernel.clone().context("--kernel is required")?,
            lustre: self.lustre.clone(),
            release: self.release.clone(),
            install: None,
            firmware: Vec::new(),
            root: PathBuf::from("/"),
            provider: self.provider,
            adapter: None,
            topology: Topology::OneRail,
            modules: self.modules.clone().context("--modules is required")?,
            cpus: 1,
            memory: self.memory,
            kvm: false,
            counted: self.action == Action::Bench,
            checkers: self.checkers,
            jitter: self.jitter,
            patience: self.patience,
            verbose: self.verbose,
        }];
        if let (Some(kernel), Some(modules), Some(root)) =
            (&self.arm64_kernel, &self.arm64_modules, &self.arm64_root)
        {
            machines.push(Spec {
                arch: Arch::Arm64,
                kernel: kernel.clone(),
                root: root.clone(),
                modules: modules.clone(),
                ..machines[0].clone()
            });
        }

        let native = machines.iter().find(|spec| spec.arch.is_native());
        let kvm = match self.accel {
            _ if self.action == Action::Bench => false,
            Accel::Auto => native.is_some_and(|spec| bed::kvm_works(spec, &logs.join("kvm"))),
            accel => accel == Accel::Kvm,
        };
        eprintln!(
            "==> Booting guests, {}",
            if kvm { "with KVM" } else { "emulated" }
        );
        for spec in &mut machines {
            spec.kvm = kvm && spec.arch.is_native();
            spec.cpus = self.cpus.unwrap_or(match self.action {
                Action::Soak => PARALLEL_CPUS,
                _ if spec.kvm => 2,
                _ => 1,
            });
        }
        let for_c = self.c_kernel.clone().map(|kernel| Spec {
            kernel,
            lustre: self.c_lustre.clone(),
            checkers: None,
            ..machines[0].clone()
        });
        Ok(Machines {
            usual: machines,
            for_c,
        })
    }

    fn pairings(&self) -> Vec<Pairing> {
        let mut pairings = match self.action {
            Action::Test64k => Pairing::MIXED_PAGES.to_vec(),
            Action::TestAdapters => Pairing::strict().collect(),
            _ => Pairing::ALL.to_vec(),
        };
        match self.action {
            Action::List => pairings.extend(Pairing::strict().chain(Pairing::MIXED_PAGES)),
            Action::Test => pairings.extend(Pairing::strict().filter(|it| it.lnet == Lnet::Mini)),
            _ => {}
        }
        pairings.retain(|&pairing| self.baseline || !pairing.is_baseline());
        pairings
    }

    fn list(&self) -> Result<()> {
        let supplies = suite::Supplies {
            all_on_adapters: true,
            ..Default::default()
        };
        for case in suite::select(&self.only, &self.pairings(), &supplies)? {
            if writeln!(std::io::stdout(), "{}", case.name).is_err() {
                // The reader has seen enough.
                break;
            }
        }
        Ok(())
    }

    fn test(&self) -> Result<ExitCode> {
        let supplies = suite::Supplies {
            kernel: self.kernel.as_deref(),
            lustre: self.lustre.as_deref(),
            c_lustre: self.c_lustre.as_deref(),
            long: self.long,
            strict: self.strict,
            all_on_adapters: self.action == Action::TestAdapters,
            hooks: self.jitter > 0,
            checkers: self.checkers.is_some(),
            parallel: self.parallel,
        };
        let cases = suite::select(&self.only, &self.pairings(), &supplies)?;
        if self.print_builds {
            let runnable = cases.iter().filter(|case| case.reason_to_skip.is_none());
            print_builds(runnable.map(|case| case.setup));
            return Ok(ExitCode::SUCCESS);
        }
        let cases = suite::repeat(cases, self.times.map_or(1, NonZeroU32::get));
        let logs = self.output.join("logs");
        let (machines, record) = (self.machines(&logs)?, self.passed.as_deref());
        let passed = suite::run(&cases, &machines, self.jobs.get(), &logs, record)?;
        Ok(if passed {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }

    /// Runs `body`, which tries this driver and the C driver, with the directory for its logs.
    fn with_each_driver(
        &self,
        title: &str,
        body: impl FnOnce(&Machines, &Path) -> Result<()>,
    ) -> Result<()> {
        if self.lustre.is_none() {
            bail!("this needs Lustre and its C driver: set LUSTRE to a tree that was built for the guests' kernel");
        }
        if self.print_builds {
            print_builds(compare::SETUPS.into_iter());
            return Ok(());
        }
        let logs = bed::dated(&self.output.join("logs").join(title));
        body(&self.machines(&logs)?, &logs).with_context(|| format!("logs: {}", logs.display()))
    }

    fn test_lustre(&self) -> Result<()> {
        self.with_each_driver("lustre", |machines, logs| {
            lustre_tests::run(&self.only, machines, self.jobs.get(), logs)
        })
    }

    fn soak(&self) -> Result<()> {
        if self.lustre.is_some() {
            bail!("the soak needs minilnet, which counts finalizations: unset LUSTRE");
        }
        let seed = self.seed.unwrap_or_else(|| fastrand::u32(..).into());
        if self.print_builds {
            return self.once("soak", |_, _| Ok(()));
        }
        println!("Seed {seed}");
        let length = match self.faults {
            Some(faults) => soak::Length { minutes: 0, faults },
            None => soak::Length::of(self.minutes.get(), self.patience),
        };
        self.once("soak", |a, b| soak::run(a, b, seed, length))
            .with_context(|| format!("SEED={seed}"))?;
        println!("The soak passed");
        Ok(())
    }

    fn bench(&self) -> Result<()> {
        let plan = bench::Plan::new(self.lustre.as_deref(), &self.only, self.profile)?;
        if self.print_builds {
            print_builds(plan.setups());
            return Ok(());
        }
        let logs = self.output.join("logs").join("bench");
        let times = self.times.map_or(3, NonZeroU32::get);
        plan.run(&self.machines(&logs)?.usual[0], times, &logs)
            .with_context(|| format!("console logs: {}", logs.display()))
    }

    fn compare(&self) -> Result<()> {
        let faults = compare::select(&self.only)?;
        let times = self.times.map_or(3, NonZeroU32::get);
        self.with_each_driver("compare", |machines, logs| {
            compare::run(&faults, machines, times, logs)
        })
    }

    /// Runs `body` on one pair of guests.
    fn once(
        &self,
        title: &str,
        body: impl FnOnce(&node::Node<'_>, &node::Node<'_>) -> Result<()>,
    ) -> Result<()> {
        let pairing = match (self.action, &self.lustre) {
            (Action::Capture, None) => bail!("capturing needs the C driver: set LUSTRE"),
            (_, None) => Pairing::MINILNET,
            (action, _) if action == Action::Capture || self.baseline => Pairing::BASELINE,
            _ => Pairing::RUST_C,
        };
        let setup = Setup {
            pairing: pairing.on(self.provider).with(self.adapter),
            hooks: self.action == Action::Soak && self.jitter > 0,
            scripted: false,
            router: None,
        };
        if self.print_builds {
            print_builds([setup].into_iter());
            return Ok(());
        }
        let suffix = self.adapter.map_or(String::new(), |it| format!("-{it}"));
        let logs = bed::dated(&self.output.join("logs").join(format!("{title}{suffix}")));
        let run = |mut specs: Vec<Spec>| {
            specs[0].install = self.install.clone();
            specs[0].firmware = self.firmware.clone();
            let guests = bed::boot(&specs, &logs)?;
            match self.action {
                // The user may leave the guests in any state.
                Action::Shell => setup.run_without_teardown(&guests, title, body),
                _ => setup.run(&guests, title, body).inspect_err(|_| {
                    guests
                        .guests()
                        .for_each(|it| eprintln!("{}", it.describe()));
                }),
            }
        };
        run(self
            .machines(&logs)?
            .specs(setup, Topology::OneRail, None, None)?)
        .with_context(|| format!("{title} (console logs: {})", logs.display()))
    }
}

fn print_builds(setups: impl Iterator<Item = Setup>) {
    let builds: BTreeSet<_> = setups
        .flat_map(|Setup { pairing, hooks, .. }| {
            [pairing.build(hooks), pairing.adapter.map(|_| "strict")]
        })
        .flatten()
        .collect();
    for build in builds {
        println!("{build}");
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    let captures = options.output.join("captures");
    let done = |()| ExitCode::SUCCESS;
    let result = match options.action {
        Action::Test | Action::Test64k | Action::TestAdapters => options.test(),
        Action::TestLustre => options.test_lustre().map(done),
        Action::List => options.list().map(done),
        Action::Demo => options.once("demo", demo::run).map(done),
        Action::Soak => options.soak().map(done),
        Action::Bench => options.bench().map(done),
        Action::Compare => options.compare().map(done),
        Action::Ping => options.pings.run().map(done),
        Action::Shell => options.once("shell", shell::run).map(done),
        Action::Capture => options
            .once("capture", |a, b| capture::run(a, b, &captures))
            .map(done),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
