// SPDX-License-Identifier: GPL-2.0

//! OpenSSH between two guests.

use crate::guest::host_file;
use crate::node::Node;
use crate::tools::{unpacked, with_installed};
use anyhow::Result;

/// Installs the drivers on both nodes, and lets root on `client` log in on `server` during `body`.
///
/// The guests' `/etc` is an overlay, so the keys and settings vanish with it.
pub fn with_ssh(
    client: &Node<'_>,
    server: &Node<'_>,
    body: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let sshd = host_file(&unpacked(&["openssh-server"])?.join("usr/sbin/sshd"));
    with_installed(&[client, server], || {
        let key = client.guest.run(
            "mkdir -p /etc/ssh; rm -f /etc/ssh/rig*; ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/rig
            printf '%s\\n' 'IdentityFile /etc/ssh/rig' 'StrictHostKeyChecking no' 'UserKnownHostsFile /dev/null' \
                'LogLevel ERROR' 'BatchMode yes' 'KexAlgorithms curve25519-sha256' >/etc/ssh/ssh_config
            cat /etc/ssh/rig.pub",
        )?;
        server.guest.run(&format!(
            "mkdir -p /etc/ssh /run/sshd; rm -f /etc/ssh/rig*; ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/rig
            echo '{}' >/etc/ssh/rig_keys
            printf '%s\\n' root:x:0:0::/run:/bin/bash sshd:x:99:99::/run/sshd:/bin/false >/etc/passwd
            rm -f /etc/shadow; echo 'root:*:1::::::' >/etc/shadow
            {sshd} -f /dev/null -h /etc/ssh/rig -E /run/sshd.log -o PidFile=/run/sshd.pid -o StrictModes=no \
                -o AuthorizedKeysFile=/etc/ssh/rig_keys -o 'SetEnv=PATH=/usr/bin:/bin:/run/bin LD_LIBRARY_PATH=/run/lib'
            until [ -s /run/sshd.pid ]; do usleep 100000; done",
            key.trim()
        ))?;
        body()?;
        server
            .guest
            .run("kill $(cat /run/sshd.pid); while [ -e /run/sshd.pid ]; do usleep 50000; done")
            .map(drop)
    })
}
