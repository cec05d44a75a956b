// SPDX-License-Identifier: GPL-2.0

//! A virtual machine that runs shell commands.

mod adapter;
mod checkers;
mod console;
mod link;
mod meter;
mod qemu;
mod repeat;
mod trace;
mod watched;

pub use adapter::{Adapter, Dma};
use anyhow::{bail, ensure, Context, Result};
pub use checkers::{audit, Checkers};
use clap::ValueEnum;
use console::Console;
pub use link::{Card, TcpState};
use qemu::{Ports, Qemu};
use std::cell::{Cell, RefCell};
use std::io::{ErrorKind, Read, Write};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};
pub use watched::Watched;

/// Ends a command's output, and is followed by its exit status.
const END: &str = "\n@@rig-status ";
const POLL: Duration = Duration::from_millis(50);
/// How long a command or a wait may take, before [`Spec::patience`].
const LIMIT_SECONDS: u32 = 60;

/// The CPUs of a guest that is to show races.
pub const PARALLEL_CPUS: u32 = 4;

const ENVIRONMENT: &str =
    "export PATH=/run/bin:/usr/sbin:/usr/bin:/sbin:/bin LD_LIBRARY_PATH=/run/lib LST_SESSION=1";

/// Gives the guest scratch space in `/run`, BusyBox's tools, and the host's files in `/run/host`.
const PREPARE: &str = "/bin/busybox mount -t proc proc /proc
    /bin/busybox mount -t tmpfs run /run
    /bin/busybox mkdir /run/bin /run/lib /run/host
    /bin/busybox --install -s /run/bin
    ln -sfn /proc/self/fd /dev/fd
    mount -t sysfs sys /sys
    mount -t debugfs debug /sys/kernel/debug
    mount -t 9p -o ro,trans=virtio,cache=loose host /run/host
    dmesg -n 8";

#[derive(Clone, Copy, PartialEq)]
pub enum Arch {
    X86_64,
    Arm64,
}

impl Arch {
    /// The page size of its guests' kernel.
    pub fn page_kib(self) -> u32 {
        match self {
            Self::X86_64 => 4,
            Self::Arm64 => 64,
        }
    }

    pub fn is_native(self) -> bool {
        match self {
            Self::X86_64 => cfg!(target_arch = "x86_64"),
            Self::Arm64 => cfg!(target_arch = "aarch64"),
        }
    }
}

/// A software RDMA device.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Provider {
    Rxe,
    Siw,
}

/// How the guests of a scenario are built and joined.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topology {
    OneRail,
    /// `eth1` joins them too, on a wire and subnet of its own.
    TwoRails,
    /// Guest a has 4 CPUs. LNet's partition 0 has the even ones, and partition 1 the odd ones.
    Partitions,
    /// Guest c has a on its `eth0`, and b on its `eth1` in 10.0.1.0/24.
    Routed,
    /// There is a switch between them.
    Switched,
}

/// Everything that a guest is made from.
#[derive(Clone, PartialEq)]
pub struct Spec {
    pub arch: Arch,
    /// The kernel's build directory.
    pub kernel: PathBuf,
    /// A Lustre tree that was built for that kernel.
    pub lustre: Option<PathBuf>,
    /// The module of an earlier release, for both of those.
    pub release: Option<PathBuf>,
    /// A command that installs the driver, which the guest then finds by name.
    pub install: Option<String>,
    /// The kernel takes only signed modules, with keys from this UEFI firmware: its code and variables.
    pub firmware: Vec<PathBuf>,
    /// The root file system, with BusyBox and iproute2.
    pub root: PathBuf,
    pub provider: Provider,
    /// It makes the strict adapter of rxe.
    pub adapter: Option<Adapter>,
    pub topology: Topology,
    /// The directory with this project's module builds.
    pub modules: PathBuf,
    pub cpus: u32,
    /// In MiB.
    pub memory: u32,
    pub kvm: bool,
    /// It is emulated so that each instruction takes one nanosecond of its clock.
    pub counted: bool,
    pub checkers: Option<Checkers>,
    /// A driver with test hooks delays its unlocks and wake-ups by up to so many microseconds.
    pub jitter: u32,
    /// Multiplies every time limit.
    pub patience: u32,
    /// Print every command and its output.
    pub verbose: bool,
}

/// What a command printed, and whether it succeeded.
pub struct Output {
    pub success: bool,
    pub text: String,
}

/// A command that runs in the background.
#[must_use]
pub struct Job<'a> {
    guest: &'a Guest,
    id: u32,
    command: String,
}

pub struct Guest {
    pub spec: Spec,
    pub name: char,
    /// That of `eth0`.
    pub address: Ipv4Addr,
    pub console_path: PathBuf,
    qemu: RefCell<Qemu>,
    ports: RefCell<Ports>,
    cards: Vec<Card>,
    console: RefCell<Console>,
    serial: Cell<u32>,
}

impl Guest {
    /// Powers on guest `index` (0 is "a"), with its console in the directory `logs`.
    pub fn start(spec: &Spec, index: u8, cards: Vec<Card>, logs: &Path) -> Result<Self> {
        let name = char::from(b'a' + index);
        let console_path = logs.join(format!("{name}.log"));
        let address = cards.first().context("no network card")?.address;
        let console = Console::create(&console_path)?;
        let (qemu, ports) = Qemu::start(spec, &cards, &console_path)?;
        Ok(Self {
            spec: spec.clone(),
            name,
            address,
            qemu: RefCell::new(qemu),
            ports: RefCell::new(ports),
            cards,
            console: RefCell::new(console),
            console_path,
            serial: Cell::new(0),
        })
    }

    pub fn wait_for_boot(&self, limit: Duration) -> Result<()> {
        self.read_until(limit, |text| text.ends_with("ready\n"))
            .with_context(|| format!("{}: boot", self.name))?;
        self.exchange(ENVIRONMENT)?;
        self.run(PREPARE)?;
        // It has booted on one.
        for cpu in 1..self.spec.cpus {
            self.run(&format!("echo 1 >/sys/devices/system/cpu/cpu{cpu}/online"))?;
        }
        self.start_checkers()?;
        if let Some(command) = &self.spec.install {
            self.run(command)?;
        }
        self.run(&format!("hostname {}", self.name)).map(drop)
    }

    /// Takes a guest that has been powered on as far as a working RDMA device.
    pub fn finish_boot(&self) -> Result<()> {
        let booted = self.wait_for_boot(self.limit());
        // The rest of any kernel report is still on its way to the console.
        booted.inspect_err(|_| sleep(Duration::from_secs(1)))?;
        self.start_rdma()
    }

    /// Cuts the power and boots again, as far as a working RDMA device.
    pub fn power_cycle(&self) -> Result<()> {
        audit([self])?;
        self.log()?;
        self.qemu.borrow_mut().kill();
        self.cards.iter().try_for_each(Card::drain)?;
        let (qemu, ports) = Qemu::start(&self.spec, &self.cards, &self.console_path)?;
        self.qemu.replace(qemu);
        self.ports.replace(ports);
        self.finish_boot()
    }

    /// Freezes the guest during `action`, which must give it no command. Afterwards it gets the
    /// packets that were sent to it.
    pub fn while_paused<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        self.qemu.borrow_mut().pause(self.cards.len())?;
        let result = action();
        let resumed = self.qemu.borrow_mut().resume(self.cards.len());
        result.and_then(|value| resumed.map(|()| value))
    }

    /// Scales a time limit for this guest's speed.
    pub fn seconds(&self, seconds: u32) -> u32 {
        seconds * self.spec.patience
    }

    pub fn limit(&self) -> Duration {
        Duration::from_secs(self.seconds(LIMIT_SECONDS).into())
    }

    /// Runs shell commands, up to the first that fails.
    pub fn try_run(&self, command: &str) -> Result<Output> {
        self.exchange(&subshell(command))
            .with_context(|| format!("{}: {command}", self.name))
    }

    /// Runs shell commands that must succeed, and returns what they printed.
    pub fn run(&self, command: &str) -> Result<String> {
        self.expect_success(command, self.try_run(command)?)
    }

    pub fn spawn(&self, command: &str) -> Result<Job<'_>> {
        let id = self.next_serial();
        self.exchange(&format!(
            "{} >/run/job{id} 2>&1 & job{id}=$!",
            subshell(command)
        ))?;
        Ok(Job {
            guest: self,
            id,
            command: command.to_owned(),
        })
    }

    pub fn read_number(&self, file: &str) -> Result<u64> {
        let text = self.run(&format!("cat {file}"))?;
        text.trim()
            .parse()
            .with_context(|| format!("{file} holds {text:?}"))
    }

    /// Loads a module from the host's file system.
    pub fn insmod(&self, module: &Path, parameters: &str) -> Result<()> {
        self.run(&format!("insmod {} {parameters}", host_file(module)))
            .map(drop)
    }

    /// Polls until `condition` holds, and fails if it never does.
    pub fn wait_until(
        &self,
        what: &str,
        mut condition: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        let deadline = Instant::now() + self.limit();
        while !condition()? {
            ensure!(
                Instant::now() < deadline,
                "{}: gave up waiting until {what}",
                self.name
            );
            sleep(POLL);
        }
        Ok(())
    }

    /// Starts a new section of the kernel log.
    pub fn begin_log(&self, title: &str) -> Result<()> {
        self.mark_log(title)?;
        self.console.borrow_mut().forget();
        Ok(())
    }

    /// The kernel log since [`Guest::begin_log`]. Fails if the kernel has printed a report.
    pub fn log(&self) -> Result<Vec<String>> {
        self.mark_log("read")?;
        Ok(self.console.borrow().lines().to_vec())
    }

    /// Lets the one warning pass that the `lst` of Lustre 2.15 causes with any driver.
    pub fn excuse_lst_of_2_15(&self) {
        self.console.borrow_mut().excuse_lst_of_2_15();
    }

    /// Puts the end of Lustre's debug log beside the console's, if the guest still answers.
    pub fn save_lustre_log(&self) {
        const DUMP: &str = "lctl set_param -n debug_path=/run/debug; lctl dk | tail -n 4000";

        if let Ok(output) = self.exchange_within(Duration::from_secs(20), DUMP) {
            let _ = std::fs::write(self.console_path.with_extension("dk"), output.text);
        }
    }

    /// The end of its log and, if it still answers, its queue pairs and packet counts.
    pub fn describe(&self) -> String {
        const LINES: usize = 15;
        const QUERY: &str = "rdma resource show qp | head -8; grep eth /proc/net/dev; ip neigh; \
            head -60 /sys/kernel/debug/ko2iblnd/peers | tr -s '[:space:]' ' '";

        let console = self.console.borrow().lines().to_vec();
        let before_tasks = (console.iter()).take_while(|line| !line.contains("sysrq: "));
        let mut lines: Vec<_> = before_tasks.filter(|l| !l.contains("] rig: ")).collect();
        lines.drain(..lines.len().saturating_sub(LINES));
        let state = self.exchange_within(Duration::from_secs(5), QUERY);
        let state = state.map_or_else(|error| format!("{error:#}"), |output| output.text);
        let lines = lines.into_iter().map(String::as_str).chain(state.lines());
        String::from_iter(lines.map(|line| format!("\n{}| {line}", self.name)))
    }

    /// The host's end of the guest's `/dev/hvc0`.
    pub fn terminal(&self) -> Result<UnixStream> {
        Ok(self.ports.borrow().terminal.try_clone()?)
    }

    /// Logs a line and waits for the console, which may lag, to show it.
    fn mark_log(&self, text: &str) -> Result<()> {
        let mark = format!("rig: {text} ({})", self.next_serial());
        self.run(&format!("echo {} >/dev/kmsg", quote(&mark)))?;
        self.wait_until("the console caught up", || {
            let mut console = self.console.borrow_mut();
            console.check()?;
            Ok(console.lines().iter().any(|line| line.ends_with(&mark)))
        })
    }

    fn next_serial(&self) -> u32 {
        self.serial.replace(self.serial.get() + 1)
    }

    fn expect_success(&self, command: &str, output: Output) -> Result<String> {
        ensure!(
            output.success,
            "{}: `{command}` failed: {}",
            self.name,
            output.text.trim()
        );
        Ok(output.text)
    }

    /// Has the guest's first process run `line` itself.
    fn exchange(&self, line: &str) -> Result<Output> {
        self.exchange_within(self.limit(), line)
    }

    fn exchange_within(&self, limit: Duration, line: &str) -> Result<Output> {
        let start = Instant::now();
        let request = format!("{line}\necho {}$?\n", quote(END));
        self.ports
            .borrow_mut()
            .commands
            .write_all(request.as_bytes())?;
        let answer = self.read_until(limit, |text| text.contains(END) && text.ends_with('\n'))?;
        let (text, status) = answer.rsplit_once(END).context("no exit status")?;
        if self.spec.verbose {
            eprint!("{} ({:.2?}): {line}\n{text}", self.name, start.elapsed());
        }
        Ok(Output {
            success: status.trim() == "0",
            text: text.to_owned(),
        })
    }

    fn read_until(&self, limit: Duration, complete: impl Fn(&str) -> bool) -> Result<String> {
        let deadline = Instant::now() + limit;
        let mut text = String::new();
        let mut buffer = [0; 4096];
        while !complete(&text) {
            let read = self.ports.borrow_mut().commands.read(&mut buffer);
            self.console.borrow_mut().check()?;
            match read {
                Ok(0) => bail!("the guest stopped"),
                Ok(count) => text.push_str(&String::from_utf8_lossy(&buffer[..count])),
                Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(e) => return Err(e.into()),
            }
            ensure!(
                Instant::now() < deadline,
                "no answer in {limit:?}, after {text:?}"
            );
        }
        Ok(text)
    }
}

impl Job<'_> {
    /// Waits for the command, which must succeed, and returns what it printed.
    pub fn finish(self) -> Result<String> {
        let Self { guest, id, command } = self;
        let output = guest
            .exchange(&format!(
                "wait $job{id}; status=$?; cat /run/job{id}; [ $status = 0 ]"
            ))
            .with_context(|| format!("{}: {command}", guest.name))?;
        guest.expect_success(&command, output)
    }
}

/// Lists the blocked tasks on the console of each guest that still can.
pub fn show_blocked_tasks<'a>(guests: impl IntoIterator<Item = &'a Guest>) {
    for guest in guests {
        let _ = guest.qemu.borrow_mut().show_blocked_tasks();
    }
    // That, and the rest of any kernel report, is still on its way to the console.
    sleep(Duration::from_secs(1));
}

/// Runs commands, which must all succeed, at the same time.
pub fn run_together<'a>(commands: impl IntoIterator<Item = (&'a Guest, String)>) -> Result<()> {
    let jobs = commands
        .into_iter()
        .map(|(guest, command)| guest.spawn(&command));
    for job in jobs.collect::<Result<Vec<_>>>()? {
        job.finish()?;
    }
    Ok(())
}

fn subshell(command: &str) -> String {
    format!("(set -e; eval {}) </dev/null", quote(command))
}

/// Makes one shell word of `text`.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The shell word for a guest's view of an absolute path on the host.
pub fn host_file(path: &Path) -> String {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    quote(&format!("/run/host{}", path.display()))
}
