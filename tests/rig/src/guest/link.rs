// SPDX-License-Identifier: GPL-2.0

//! A guest's network cards and RDMA devices: set-up, faults and observation.

use super::{Guest, Provider};
use crate::switch::Switch;
use crate::wire::{self, Message, Transport};
use anyhow::{ensure, Context, Result};
use std::fs;
use std::io;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

/// iproute2's tools go by their full paths, as BusyBox has lesser ones of the same names.
const TC: &str = "/sbin/tc";
const PORT: &str = "/sys/class/infiniband/rxe0/ports/1";

/// A network card. A guest's are `eth0` and so on, and their RDMA devices `rxe0` or `siw0` and so on.
pub struct Card {
    pub address: Ipv4Addr,
    pub wire: UnixStream,
    /// What the wire leads to, if not to another card.
    pub switch: Option<Arc<Switch>>,
}

impl Card {
    /// Discards what waits on the wire, which begins in mid-packet if QEMU died while reading.
    pub(super) fn drain(&self) -> Result<()> {
        self.wire.set_nonblocking(true)?;
        match io::copy(&mut &self.wire, &mut io::sink()) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// As `/proc/net/tcp` numbers them.
pub enum TcpState {
    SynSent = 2,
    FinWait1 = 4,
}

impl Provider {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rxe => "rxe",
            Self::Siw => "siw",
        }
    }
}

impl Guest {
    /// Configures each card and puts an RDMA device on it.
    pub fn start_rdma(&self) -> Result<()> {
        const RXE: [&str; 3] = [
            "net/ipv4/udp_tunnel.ko",
            "net/ipv6/ip6_udp_tunnel.ko",
            "drivers/infiniband/sw/rxe/rdma_rxe.ko",
        ];

        let modules: &[_] = match self.spec.provider {
            Provider::Rxe if self.spec.adapter.is_some() => &RXE[..2],
            Provider::Rxe => &RXE,
            Provider::Siw => &["drivers/infiniband/sw/siw/siw.ko"],
        };
        // siw needs it on the kernels that have it.
        let checksums = self.spec.kernel.join("lib/libcrc32c.ko");
        if self.spec.provider == Provider::Siw && checksums.exists() {
            self.insmod(&checksums, "")?;
        }
        for module in modules {
            self.insmod(&self.spec.kernel.join(module), "")?;
        }
        if let Some(adapter) = self.spec.adapter {
            self.load_adapter(adapter)?;
        }
        self.run("ip link set lo up")?;
        self.configure_cards()
    }

    /// Gives each card, which must be bare, its address and RDMA device.
    pub fn configure_cards(&self) -> Result<()> {
        for (index, Card { address, .. }) in self.cards.iter().enumerate() {
            if !self.has_infiniband() {
                self.run(&format!(
                    "ip link set eth{index} mtu 9000 up; ip address add {address}/24 dev eth{index}"
                ))?;
            }
            self.add_device(index, &format!("eth{index}"))?;
        }
        Ok(())
    }

    pub fn address_of(&self, card: usize) -> Ipv4Addr {
        self.cards[card].address
    }

    /// The name of an RDMA device.
    pub fn device(&self, index: usize) -> String {
        format!("{}{index}", self.spec.provider.name())
    }

    pub fn add_device(&self, index: usize, interface: &str) -> Result<()> {
        if self.has_infiniband() {
            return self.add_infiniband_device(index);
        }
        let (device, kind) = (self.device(index), self.spec.provider.name());
        self.run(&format!(
            "rdma link add {device} type {kind} netdev {interface}"
        ))
        .map(drop)
    }

    pub fn remove_device(&self, index: usize) -> Result<()> {
        self.run(&format!("rdma link del {}", self.device(index)))
            .map(drop)
    }

    /// Removes the first device and adds it again, as an adapter's driver does to reset it.
    pub fn replace_device(&self) -> Result<()> {
        self.remove_device(0)?;
        self.add_device(0, "eth0")
    }

    /// Pulls a card's cable, or plugs it in again. The far end keeps its carrier, as behind a switch.
    pub fn set_link(&self, card: usize, up: bool) -> Result<()> {
        self.qemu.borrow_mut().set_link(card, up)?;
        self.wait_for_carrier(&self.wire(card), up)
    }

    /// Takes `eth0` down, or brings it up again, while the far end may go on sending.
    pub fn set_interface(&self, up: bool) -> Result<()> {
        // Under IPoIB the card itself stays up.
        let set_aside = |aside| match self.has_infiniband() {
            true => Ok(()),
            false => self.qemu.borrow_mut().set_aside(0, aside),
        };
        if up {
            self.run("ip link set eth0 up")?;
            set_aside(false)
        } else {
            set_aside(true)?;
            self.run("ip link set eth0 down").map(drop)
        }
    }

    pub(super) fn wait_for_carrier(&self, interface: &str, up: bool) -> Result<()> {
        let carrier = format!("/sys/class/net/{interface}/carrier");
        self.wait_until("the carrier followed the cable", || {
            Ok(self.read_number(&carrier)? == u64::from(up))
        })
    }

    pub fn hardware_address(&self, card: usize) -> Result<String> {
        let address = self.run(&format!("cat /sys/class/net/eth{card}/address"))?;
        Ok(address.trim().to_owned())
    }

    /// Keeps the neighbour table's entry for `peer`, or lets it go, whatever the link does.
    pub fn pin_neighbour(&self, peer: &Guest, pinned: bool) -> Result<()> {
        let verb = if pinned { "replace" } else { "del" };
        let (address, card) = (peer.address, peer.hardware_address(0)?);
        self.run(&format!(
            "/sbin/ip neighbour {verb} {address} dev eth0 lladdr {card}"
        ))
        .map(drop)
    }

    /// Whether rxe has failed the connection manager's queue pair. Nothing brings that back.
    pub fn has_lost_gsi(&self) -> Result<bool> {
        let gsi = self.run("rdma resource show qp type GSI")?;
        ensure!(gsi.contains(" state "), "no GSI state in {gsi:?}");
        Ok(gsi.contains(" state ERR "))
    }

    /// Whether that happens whenever the interface goes down. No driver may be loaded.
    pub fn loses_gsi_with_interface(&self) -> Result<bool> {
        self.run("ip link set eth0 down; ip link set eth0 up; sleep 1")?;
        let lost = self.spec.provider == Provider::Rxe && self.has_lost_gsi()?;
        if lost {
            self.replace_device()?;
        }
        Ok(lost)
    }

    fn qdisc(&self, verb: &str, rest: &str) -> Result<String> {
        self.run(&format!("{TC} -s qdisc {verb} dev {} {rest}", self.wire(0)))
    }

    /// Applies netem options, such as `delay 100ms`, to what this guest sends.
    pub fn impair(&self, netem: &str) -> Result<()> {
        self.qdisc("add", &format!("root netem {netem}")).map(drop)
    }

    /// The one that `eth0` is plugged into.
    pub fn switch(&self) -> Result<&Switch> {
        self.cards[0]
            .switch
            .as_deref()
            .context("there is no switch")
    }

    /// Replaces the options of [`Guest::impair`].
    pub fn change_impairment(&self, netem: &str) -> Result<()> {
        self.qdisc("change", &format!("root netem {netem}"))
            .map(drop)
    }

    /// The packets that [`Guest::impair`] has dropped.
    pub fn dropped(&self) -> Result<u64> {
        let queue = self.qdisc("show", "")?;
        let count = queue
            .split_once("(dropped ")
            .and_then(|(_, rest)| rest.split_once(','));
        Ok(count
            .with_context(|| format!("no count in {queue}"))?
            .0
            .parse()?)
    }

    /// Undoes [`Guest::impair`].
    pub fn repair(&self) -> Result<()> {
        self.qdisc("del", "root").map(drop)
    }

    /// How many connection manager messages of a kind (`req`, `rej`, `dreq`) this guest has sent.
    /// Only RoCE has them.
    pub fn cm_sent(&self, kind: &str) -> Result<u64> {
        self.read_number(&format!("{PORT}/cm_tx_msgs/{kind}"))
    }

    /// A count that grows when this guest refuses a connection for want of a listener.
    pub fn refusals(&self) -> Result<u64> {
        match self.spec.provider {
            Provider::Rxe => self.cm_sent("rej"),
            Provider::Siw => self.tcp_counters(["OutRsts"]).map(|[resets]| resets),
        }
    }

    /// A count that grows when this guest closes a connection, and on iWARP also when its peer does.
    pub fn closes(&self) -> Result<u64> {
        match self.spec.provider {
            Provider::Rxe => self.cm_sent("dreq"),
            Provider::Siw => {
                let [made, accepted, open] =
                    self.tcp_counters(["ActiveOpens", "PassiveOpens", "CurrEstab"])?;
                Ok((made + accepted).saturating_sub(open))
            }
        }
    }

    /// Whether a socket to the driver's port is in this state.
    pub fn has_socket(&self, state: TcpState) -> Result<bool> {
        let entry = format!(":{:04X} {:02X} ", 987, state as u8);
        Ok(self.run("cat /proc/net/tcp")?.contains(&entry))
    }

    fn tcp_counters<const N: usize>(&self, names: [&str; N]) -> Result<[u64; N]> {
        let table = self.run("grep ^Tcp: /proc/net/snmp")?;
        let (keys, values) = table.split_once('\n').context("no TCP counters")?;
        let mut counters = [0; N];
        for (counter, name) in counters.iter_mut().zip(names) {
            let mut columns = keys.split_whitespace().zip(values.split_whitespace());
            let column = columns.find(|&(key, _)| key == name);
            *counter = column
                .with_context(|| format!("no {name} in {table}"))?
                .1
                .parse()?;
        }
        Ok(counters)
    }

    /// The numbers of queue pairs, regions, CM ids and the like that exist.
    pub fn rdma_resources(&self) -> Result<String> {
        // A device that is added again has a new index.
        let devices = self.run("rdma resource show | cut -d ' ' -f 2- | sort")?;
        Ok(devices.trim().to_owned())
    }

    /// Waits until the guest has just these RDMA resources.
    pub fn wait_for_resources(&self, resources: &str) -> Result<()> {
        let what = format!("its RDMA resources were {resources:?} again");
        self.wait_until(&what, || Ok(self.rdma_resources()? == resources))
    }

    /// What a driver must leave as it found it.
    pub fn holdings(&self) -> Result<[String; 2]> {
        Ok([self.rdma_resources()?, self.dma_mappings()?])
    }

    /// The first device's count of one of those kinds, such as `qp`.
    pub fn rdma_count(&self, kind: &str) -> Result<u64> {
        let resources = self.rdma_resources()?;
        let mut words = resources
            .split_whitespace()
            .skip_while(|&word| word != kind);
        let count = words.nth(1).and_then(|count| count.parse().ok());
        count.with_context(|| format!("no {kind} in {resources}"))
    }

    /// The queue pairs of connections.
    pub fn rc_queue_pairs(&self) -> Result<u64> {
        let all = self.run("rdma resource show qp")?;
        Ok(all.matches(" type RC ").count() as u64)
    }

    /// Waits until another MiB has crossed the link.
    pub fn wait_for_traffic(&self) -> Result<()> {
        self.wait_for_traffic_on(0)
    }

    pub fn wait_for_traffic_on(&self, card: usize) -> Result<()> {
        let bytes = |way| {
            self.read_number(&format!(
                "/sys/class/net/{}/statistics/{way}_bytes",
                self.wire(card)
            ))
        };
        let total = || anyhow::Ok(bytes("rx")? + bytes("tx")?);
        let goal = total()? + (1 << 20);
        self.wait_until("data flowed", || Ok(total()? >= goal))
    }

    /// Returns the o2iblnd messages that cross the link, either way, while `action` runs.
    pub fn record(&self, action: impl FnOnce() -> Result<()>) -> Result<Vec<Message>> {
        self.qemu.borrow_mut().start_dump(&self.dump_path())?;
        let result = action();
        let stopped = self.qemu.borrow_mut().stop_dump();
        result.and(stopped)?;
        self.recorded()
    }

    /// Like [`Guest::record`], but goes on until a `wanted` message has crossed.
    pub fn record_until(
        &self,
        action: impl FnOnce() -> Result<()>,
        wanted: impl Fn(&Message) -> bool,
    ) -> Result<Vec<Message>> {
        self.record(|| {
            action()?;
            self.wait_until("the message crossed", || {
                Ok(self.recorded()?.iter().any(&wanted))
            })
        })
    }

    /// The messages of the current or last recording.
    pub fn recorded(&self) -> Result<Vec<Message>> {
        wire::messages(&fs::read(self.dump_path())?)
    }

    /// What the RoCE headers of that recording show.
    pub fn recorded_transport(&self) -> Result<Transport> {
        Transport::of(&fs::read(self.dump_path())?)
    }

    fn dump_path(&self) -> PathBuf {
        self.console_path.with_extension("pcap")
    }
}
