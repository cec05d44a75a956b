// SPDX-License-Identifier: GPL-2.0

//! A Lustre file system in one guest's memory, mounted on the other.

use crate::guest::{host_file, run_together, Guest};
use crate::host::Lustre;
use crate::node::Node;
use anyhow::{ensure, Context, Result};
use std::path::Path;

/// Each module comes after those that it uses. A server needs these too.
const CLIENT: [&str; 10] = [
    "obdclass/obdclass",
    "ptlrpc/ptlrpc",
    "fld/fld",
    "fid/fid",
    "mgc/mgc",
    "lmv/lmv",
    "osc/osc",
    "lov/lov",
    "mdc/mdc",
    "llite/lustre",
];
const SERVER: [&str; 8] = [
    "lfsck/lfsck",
    "quota/lquota",
    "mgs/mgs",
    "mdd/mdd",
    "mdt/mdt",
    "lod/lod",
    "ofd/ofd",
    "osp/osp",
];
const WBCFS: [&str; 1] = ["osd-wbcfs/osd_wbcfs"];
/// For the releases that have no wbcfs. In those, `ost` is not yet a part of `ofd`.
const LDISKFS: [&str; 3] = ["../ldiskfs/ldiskfs", "osd-ldiskfs/osd_ldiskfs", "ost/ost"];

const TARGETS: [&str; 2] = ["MDT", "OST"];
pub const MOUNT: &str = "/run/lustre";
/// Local files on the client, to which everything is done that is done to those in [`MOUNT`].
const MODEL: &str = "/run/model";
/// Random bytes on the client, for writers to copy from.
pub const SOURCE: &str = "/run/source";
const SOURCE_MIB: u32 = 8;

/// The memory that a server needs besides. wbcfs loses a file's data as soon as the kernel
/// reclaims memory, and a read then fails with `ENOENT`.
pub const SERVER_MIB: u32 = 1024;

pub fn has_server(tree: &Path) -> bool {
    back_end(tree).is_some()
}

/// The modules that a server of this tree needs besides [`SERVER`].
fn back_end(tree: &Path) -> Option<&'static [&'static str]> {
    let built = |module| tree.join(format!("lustre/{module}.ko")).exists();
    [&WBCFS[..], &LDISKFS]
        .into_iter()
        .find(|own| SERVER.iter().chain(*own).all(built))
}

fn back_end_of(guest: &Guest) -> Result<&'static [&'static str]> {
    let found = guest.spec.lustre.as_deref().and_then(back_end);
    found.context("this needs Lustre's server modules")
}

fn tree_of(guest: &Guest) -> Result<String> {
    Ok(host_file(&Lustre::find(guest, &["lustre"])?))
}

/// libtool wraps it only in some builds.
fn tool(guest: &Guest, name: &str) -> Result<String> {
    let [wrapped, plain] = [".libs/", ""].map(|it| format!("lustre/utils/{it}{name}"));
    Ok(host_file(&Lustre::find(guest, &[&wrapped, &plain])?))
}

/// A command that makes a new target and mounts it on `/run/{kind}`.
fn start_target(server: &Node<'_>, kind: &str) -> Result<String> {
    let (guest, nid) = (server.guest, server.nid());
    let (tree, mount) = (tree_of(guest)?, tool(guest, "mount.lustre")?);
    if back_end_of(guest)? == WBCFS {
        return Ok(format!(
            "LUSTRE={tree} OSD_WBC_TGT_TYPE={kind} OSD_WBC_FSNAME=rig OSD_WBC_INDEX=0 \
            OSD_WBC_MGS_NID={nid} OSD_WBC_PRIMARY_MDT=1 {mount} -n lustre-wbcfs /run/{kind}"
        ));
    }
    let mkfs = tool(guest, "mkfs.lustre")?;
    let role = match kind {
        "MDT" => "--mgs --mdt".to_owned(),
        _ => format!("--ost --mgsnode={nid}"),
    };
    // mkfs.lustre writes in /tmp, and cannot use BusyBox's mke2fs.
    // The kernel keeps the loop device and its file until the target is unmounted.
    Ok(format!(
        "mount -t tmpfs tmp /tmp; truncate -s 256M /tmp/disk
        disk=$(losetup -f); losetup $disk /tmp/disk
        LUSTRE={tree} PATH=/usr/sbin:/sbin:$PATH {mkfs} --fsname=rig --index=0 {role} $disk
        LUSTRE={tree} {mount} -n $disk /run/{kind}
        losetup -d $disk; umount -l /tmp"
    ))
}

/// A command for the model, whose tmpfs has no direct I/O before Linux 6.6.
fn buffered(command: &str) -> String {
    command.replace("flag=direct", "flag=noctty")
}

pub struct FileSystem<'a> {
    client: &'a Guest,
    server: &'a Guest,
}

impl<'a> FileSystem<'a> {
    /// Both nodes must have their nets up.
    pub fn mount(client: &Node<'a>, server: &Node<'a>) -> Result<Self> {
        let this = Self {
            client: client.guest,
            server: server.guest,
        };
        this.for_each_module(false, |tree, module| format!("insmod {tree}/{module}.ko"))?;

        for kind in TARGETS {
            let start = start_target(server, kind)?;
            this.server.run(&format!("mkdir /run/{kind}; {start}"))?;
        }
        this.server
            .run("lctl set_param 'mdt.*.identity_upcall=NONE'")?;
        // A client that comes sooner is refused, and takes 25 seconds to try again.
        this.server.wait_until("the MDT had reached the OST", || {
            let state = this.server.try_run("lctl get_param 'osp.*.import'")?;
            Ok(state.text.contains("state: FULL"))
        })?;
        let (mount, nid) = (tool(client.guest, "mount.lustre")?, server.nid());
        // With its own checksums, Lustre would send corrupted data again and so hide it.
        this.client.run(&format!(
            "mkdir {MOUNT} {MODEL}
            {mount} -n {nid}:/rig {MOUNT}
            lctl set_param 'osc.*.checksums=0'
            dd if=/dev/urandom of={SOURCE} bs=1M count={SOURCE_MIB}"
        ))?;
        if !client.is_before(Lustre::V2_16) {
            this.client.run("lctl set_param 'llite.*.hybrid_io=0'")?;
        }
        Ok(this)
    }

    /// Leaves the guests as [`FileSystem::mount`] found them.
    pub fn unmount(self) -> Result<()> {
        self.client
            .run(&format!("umount {MOUNT}; rm -r {MOUNT} {MODEL} {SOURCE}"))?;
        run_together(TARGETS.map(|kind| {
            (
                self.server,
                format!("umount -f /run/{kind}; rmdir /run/{kind}"),
            )
        }))?;
        for guest in [self.client, self.server] {
            guest.wait_until("Lustre's devices were gone", || {
                Ok(guest.try_run("lctl device_list")?.text.trim().is_empty())
            })?;
        }
        self.for_each_module(true, |_, module| format!("rmmod $(basename {module})"))
    }

    /// `command` is given a guest's directory of modules, and one of them.
    fn for_each_module(&self, reverse: bool, command: impl Fn(&str, &str) -> String) -> Result<()> {
        let side = |guest, own: &[&str]| {
            let (tree, modules) = (tree_of(guest)?, CLIENT.iter().chain(own));
            let mut steps: Vec<_> = modules.map(|name| command(&tree, name)).collect();
            if reverse {
                steps.reverse();
            }
            anyhow::Ok((guest, steps.join("; ")))
        };
        let server = [&SERVER, back_end_of(self.server)?].concat();
        run_together([side(self.client, &[])?, side(self.server, &server)?])
    }

    /// Runs the shell command `writer` in the file system and in its model.
    pub fn write(&self, writer: &str) -> Result<()> {
        self.write_during(writer, || Ok(()))
    }

    /// Like [`FileSystem::write`], and calls `action` meanwhile.
    pub fn write_during(&self, writer: &str, action: impl FnOnce() -> Result<()>) -> Result<()> {
        self.client
            .run(&format!("cd {MODEL}; {}", buffered(writer)))?;
        let job = self.client.spawn(&format!("cd {MOUNT}; {writer}; sync"))?;
        action()?;
        job.finish().map(drop)
    }

    /// Fails unless the shell command `reader` gets from the server what it gets from the model.
    pub fn verify(&self, reader: &str) -> Result<()> {
        let read = |directory, reader: &str| {
            self.client.run(&format!(
                "cd {directory}; {reader} >/run/read; wc -c </run/read; md5sum </run/read; rm /run/read"
            ))
        };
        let expected = read(MODEL, &buffered(reader))?;
        let bytes: u64 = expected.lines().next().unwrap_or_default().parse()?;

        // A client can cache only what it holds a lock on.
        self.client
            .run("lctl set_param 'ldlm.namespaces.*.lru_size=clear'")?;
        let before = self.received()?;
        let found = read(MOUNT, reader)?;
        let received = self.received()? - before;
        ensure!(
            found == expected,
            "`{reader}` gave the length and checksum {found:?}, not {expected:?}"
        );
        ensure!(
            (1..=received).contains(&bytes),
            "`{reader}` gave {bytes} bytes, while {received} crossed the wire"
        );
        Ok(())
    }

    fn received(&self) -> Result<u64> {
        let counts = self
            .client
            .run("cat /sys/class/net/eth*/statistics/rx_bytes")?;
        counts.lines().map(|line| Ok(line.parse::<u64>()?)).sum()
    }

    pub fn set_pages_per_rpc(&self, pages: u32) -> Result<()> {
        self.client
            .run(&format!("lctl set_param 'osc.*.max_pages_per_rpc={pages}'"))
            .map(drop)
    }

    pub fn writes_in_flight(&self) -> Result<u64> {
        self.rpc_stat("write RPCs in flight:", 0)
    }

    /// How many RPCs have read, and how many have written, from 257 to 512 pages.
    pub fn rpcs_over_256_pages(&self) -> Result<[u64; 2]> {
        Ok([self.rpc_stat("512:", 0)?, self.rpc_stat("512:", 4)?])
    }

    /// A column of the first row with this title in the client's RPC statistics.
    fn rpc_stat(&self, title: &str, column: usize) -> Result<u64> {
        let stats = self.client.run("lctl get_param -n 'osc.*.rpc_stats'")?;
        let row = stats.lines().find_map(|line| line.strip_prefix(title));
        row.and_then(|row| row.split_whitespace().nth(column)?.parse().ok())
            .with_context(|| format!("no row {title:?} in {stats}"))
    }
}
