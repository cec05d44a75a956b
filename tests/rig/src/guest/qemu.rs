// SPDX-License-Identifier: GPL-2.0

//! The QEMU process behind a guest.
//!
//! Every connection to it is an inherited socket pair, so nothing listens on the host and nothing
//! is left to clean up.

use super::{meter, Arch, Card, Dma, Spec, POLL};
use anyhow::{bail, Context, Result};
use rustix::io::{fcntl_setfd, Errno, FdFlags};
use rustix::process::{getpid, getppid, set_parent_process_death_signal, Signal};
use serde_json::{json, Value};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::{net::UnixStream, process::CommandExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// The guest's first process: a shell that reads the command channel.
const INIT: &str = "init=/bin/busybox -- sh -c \"/bin/busybox mount -t devtmpfs dev /dev; \
    until [ -e /dev/vport*p1 ]; do /bin/busybox usleep 10000; done; set -- /dev/vport*p1; \
    exec <>$1 >&0 2>&0; echo ready; exec /bin/busybox sh\"";

/// QEMU translates a program again for each address that it runs at. Without `norandmaps`, reusing
/// such a page after thousands of runs takes it so long that the guest reports a soft lockup.
/// Without `no_timer_check`, a guest on a busy host takes late ticks for a broken timer.
/// The other CPUs come online after the boot: while one sets up PCI and so changes the memory map,
/// QEMU 10.0 can send another's access to the wrong device, or abort in `iotlb_to_section`.
const KERNEL_OPTIONS: &str = "root=/dev/root rootfstype=9p rootflags=trans=virtio,cache=loose ro \
    loglevel=5 printk.devkmsg=on kunit.enable=0 panic=0 sysrq_always_enabled norandmaps \
    no_timer_check maxcpus=1";

/// A running QEMU. It dies when dropped, and with the thread that started it.
pub struct Qemu {
    child: Child,
    monitor: BufReader<UnixStream>,
}

/// The host's ends of a guest's ports.
pub struct Ports {
    pub commands: UnixStream,
    pub terminal: UnixStream,
}

impl Qemu {
    /// Starts a guest with these network cards, whose console is added to the file `console`.
    pub fn start(spec: &Spec, cards: &[Card], console: &Path) -> Result<(Self, Ports)> {
        let (commands, commands_end) = UnixStream::pair()?;
        let (terminal, terminal_end) = UnixStream::pair()?;
        let (monitor, monitor_end) = UnixStream::pair()?;

        let mut command = machine(spec);
        let mut option = |name: &str, value: &str| {
            command.args([name, value]);
        };
        if spec.counted {
            option("-plugin", &meter::plugin(spec, console));
        }
        // Before Linux 5.15, the kernel can mount only this tag as its root.
        let root = ("root", "/dev/root", spec.root.as_path());
        for (id, tag, path) in [root, ("host", "host", Path::new("/"))] {
            let path = path.to_string_lossy().replace(',', ",,");
            let access = "security_model=none,readonly=on,multidevs=remap";
            option("-fsdev", &format!("local,id={id},path={path},{access}"));
            option(
                "-device",
                &format!("virtio-9p-pci,fsdev={id},mount_tag={tag}"),
            );
        }
        for (id, end) in [
            ("commands", &commands_end),
            ("terminal", &terminal_end),
            ("monitor", &monitor_end),
        ] {
            option(
                "-chardev",
                &format!("socket,id={id},fd={}", end.as_raw_fd()),
            );
        }
        option("-mon", "chardev=monitor,mode=control");
        option("-device", "virtio-serial-pci,max_ports=2");
        option("-device", "virtconsole,chardev=terminal,nr=0");
        option("-device", "virtserialport,chardev=commands,nr=1");
        let mut inherited = vec![commands_end, terminal_end, monitor_end];
        for (index, card) in cards.iter().enumerate() {
            let wire = card.wire.try_clone()?;
            let (fd, [.., subnet, host]) = (wire.as_raw_fd(), card.address.octets());
            let mac = format!("52:54:00:00:{subnet:02x}:{host:02x}");
            option(
                "-netdev",
                &format!("stream,id=wire{index},addr.type=fd,addr.str={fd}"),
            );
            option(
                "-device",
                &format!("virtio-net-pci,id=eth{index},netdev=wire{index},romfile=,mac={mac}"),
            );
            inherited.push(wire);
        }

        let log = File::options()
            .append(true)
            .open(console)
            .with_context(|| format!("open {}", console.display()))?;
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);

        let parent = getpid();
        let prepare = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() != Some(parent) {
                return Err(Errno::SRCH.into());
            }
            for socket in &inherited {
                fcntl_setfd(socket, FdFlags::empty())?;
            }
            Ok(())
        };
        // SAFETY: `prepare` only makes system calls; it neither allocates nor takes a lock.
        unsafe { command.pre_exec(prepare) };

        commands.set_read_timeout(Some(POLL))?;
        monitor.set_read_timeout(Some(Duration::from_secs(60)))?;
        let child = command
            .spawn()
            .with_context(|| format!("start {:?}", command.get_program()))?;
        drop(command);

        let mut qemu = Self {
            child,
            monitor: BufReader::new(monitor),
        };
        qemu.execute("qmp_capabilities", json!({}))
            .with_context(|| format!("QEMU did not start: see {}", console.display()))?;
        Ok((qemu, Ports { commands, terminal }))
    }

    /// Starts writing the packets that `eth0` sends and receives to a pcap file.
    pub fn start_dump(&mut self, file: &Path) -> Result<()> {
        let dump =
            json!({"qom-type": "filter-dump", "id": "dump", "netdev": "wire0", "file": file});
        self.execute("object-add", dump)
    }

    pub fn stop_dump(&mut self) -> Result<()> {
        self.execute("object-del", json!({"id": "dump"}))
    }

    pub fn set_link(&mut self, card: usize, up: bool) -> Result<()> {
        self.execute("set_link", json!({"name": format!("eth{card}"), "up": up}))
    }

    /// Keeps what arrives on a card that the guest does not read, or delivers it at last.
    /// A wire that filled up would stop the sender's card too, as no real one does.
    pub fn set_aside(&mut self, card: usize, aside: bool) -> Result<()> {
        let id = format!("aside{card}");
        if !aside {
            return self.execute("object-del", json!({"id": id}));
        }
        let filter = json!({
            "qom-type": "filter-buffer", "id": id,
            "netdev": format!("wire{card}"), "queue": "tx", "interval": u32::MAX,
        });
        self.execute("object-add", filter)
    }

    /// Stops the CPUs and the clock, and sets aside what arrives on the `cards`.
    pub fn pause(&mut self, cards: usize) -> Result<()> {
        (0..cards).try_for_each(|card| self.set_aside(card, true))?;
        self.execute("stop", json!({}))
    }

    pub fn resume(&mut self, cards: usize) -> Result<()> {
        self.execute("cont", json!({}))?;
        (0..cards).try_for_each(|card| self.set_aside(card, false))
    }

    pub fn kill(&mut self) {
        // These fail only if it is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Presses SysRq-W, which lists the blocked tasks on the console.
    pub fn show_blocked_tasks(&mut self) -> Result<()> {
        let keys = ["alt", "sysrq", "w"].map(|key| json!({"type": "qcode", "data": key}));
        self.execute("send-key", json!({ "keys": keys }))
    }

    fn execute(&mut self, command: &str, arguments: Value) -> Result<()> {
        let request = json!({"execute": command, "arguments": arguments}).to_string();
        self.monitor.get_mut().write_all(request.as_bytes())?;
        for line in (&mut self.monitor).lines() {
            let answer: Value = serde_json::from_str(&line?)?;
            if answer.get("return").is_some() {
                return Ok(());
            }
            if let Some(error) = answer.get("error") {
                bail!("QEMU refused {command}: {error}");
            }
        }
        bail!("QEMU exited")
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The rate of the host's time stamp counter, which an x86 guest shares.
fn tsc_khz() -> Option<u128> {
    #[cfg(target_arch = "x86_64")]
    {
        use std::time::Instant;

        // SAFETY: Every x86-64 processor has RDTSC, which touches no memory.
        let ticks = || unsafe { std::arch::x86_64::_rdtsc() };
        let mut rates = [(); 5].map(|()| {
            let (start, first) = (Instant::now(), ticks());
            std::thread::sleep(Duration::from_millis(10));
            u128::from(ticks().wrapping_sub(first)) * 1_000_000 / start.elapsed().as_nanos()
        });
        rates.sort_unstable();
        Some(rates[2])
    }
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// Keeps an x86 guest from calibrating. On a busy host its clock can be out by a factor of three, and
/// all its timeouts with it. A CPU that is added later can calibrate its delay loop for ever.
fn clock_options(spec: &Spec, khz: u128) -> Option<String> {
    let config = std::fs::read_to_string(spec.kernel.join(".config")).unwrap_or_default();
    let hz = config.lines().find_map(|it| it.strip_prefix("CONFIG_HZ="));
    let hz = hz.and_then(|it| it.parse().ok()).unwrap_or(250);
    let loops = khz * 1000 / hz;
    (spec.arch == Arch::X86_64).then(|| format!("tsc=reliable tsc_early_khz={khz} lpj={loops}"))
}

/// The command for a machine with no devices but its serial console and those for DMA.
fn machine(spec: &Spec) -> Command {
    let (program, board, emulated_cpu, image, options) = match spec.arch {
        Arch::X86_64 => (
            "qemu-system-x86_64",
            "pc",
            // QEMU 7.2's CMPXCHG16B can leave an earlier instruction's operand in EFLAGS. SLUB
            // uses it, so a guest would now and then crash in an allocation.
            "qemu64,+rdrand,-cx16",
            "x86/boot/bzImage",
            // Routing interrupts through ACPI takes an emulated debug kernel minutes, but UEFI
            // leaves no other way.
            if spec.firmware.is_empty() {
                "console=ttyS0 pci=noacpi"
            } else {
                "console=ttyS0"
            },
        ),
        Arch::Arm64 => (
            "qemu-system-aarch64",
            "virt",
            "cortex-a72",
            "arm64/boot/Image",
            "console=ttyAMA0",
        ),
    };
    let dma = spec.adapter.map(|adapter| adapter.dma);
    let (board, dma_options, memory) = match dma {
        Some(Dma::Iommu) => ("q35", "intel_iommu=on iommu.strict=1", spec.memory),
        // These slots make 256 MiB. The buffers of 2,000 connections take 220 MiB of them.
        Some(Dma::Swiotlb) => (board, "swiotlb=131072,force", spec.memory + 256),
        _ => (board, "", spec.memory),
    };
    let cpus = spec.cpus;
    let (accelerator, cpu, smp) = if spec.kvm {
        ("kvm", "host", cpus.to_string())
    } else if spec.counted {
        // QEMU counts instructions only while the CPUs take turns.
        ("tcg,thread=single", emulated_cpu, cpus.to_string())
    } else {
        // Only a machine that could have CPUs in parallel gets real memory barriers. Without them a
        // virtio queue can miss a notification of QEMU's I/O thread, and then stalls for good.
        let smp = format!("{cpus},maxcpus={}", cpus.max(2));
        ("tcg,thread=multi", emulated_cpu, smp)
    };

    let mut command = Command::new(program);
    for file in &spec.firmware {
        let file = file.to_string_lossy().replace(',', ",,");
        command.args([
            "-drive",
            &format!("if=pflash,format=raw,snapshot=on,file={file}"),
        ]);
    }
    // The mitigations patch a module's code as it loads, and slow an emulated guest down.
    let hardening = match spec.firmware[..] {
        [] => "mitigations=off",
        _ => "module.sig_enforce=1 retbleed=unret,force",
    };
    let khz = if spec.counted {
        command.args(["-icount", "shift=0"]);
        Some(1_000_000)
    } else {
        tsc_khz()
    };
    let clock = khz
        .and_then(|khz| clock_options(spec, khz))
        .unwrap_or_default();
    command
        .args(["-nodefaults", "-no-user-config"])
        .args(["-display", "none", "-serial", "stdio"])
        .args(["-machine", board, "-accel", accelerator, "-cpu", cpu])
        .args(["-smp", &smp, "-m", &memory.to_string()])
        .args([
            "-append",
            &format!("{options} {KERNEL_OPTIONS} {hardening} {dma_options} {clock} nr_cpus={cpus} {INIT}"),
        ])
        .arg("-kernel")
        .arg(spec.kernel.join("arch").join(image));
    if dma == Some(Dma::Iommu) {
        command.args(["-device", "intel-iommu,intremap=off,aw-bits=48"]);
    }
    // Each of the strict adapter's devices takes one for its DMA.
    if dma.is_some_and(|dma| dma != Dma::Virtual) {
        command.args([["-device", "pci-testdev"]; 4].as_flattened());
    }
    // A distribution's kernel has the guest's devices in modules.
    let initrd = spec.kernel.join("initrd.cpio");
    if initrd.exists() {
        command.arg("-initrd").arg(initrd);
    }
    command
}
