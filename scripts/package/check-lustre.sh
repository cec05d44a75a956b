#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Logs both versions if the driver was built for another Lustre than is loaded.
# udev runs it when LNet loads, because a kernel with symbol versions refuses
# such a module before it can say so itself.
#
# usage: check-lustre.sh MODULE   (a file or a name)
set -eu
PATH=/usr/sbin:/usr/bin:/sbin:/bin

module=$1

field() {
	modinfo -F "$1" "${2:-$module}" 2>/dev/null || true
}

built=$(field lnet_srcversion)
loaded=$(cat /sys/module/lnet/srcversion)
if [ -z "$built" ] || [ "$built" = "$loaded" ] || [ "$(field vermagic | cut -d' ' -f1)" != "$(uname -r)" ]; then
	exit 0
fi

name="Lustre $(cat /sys/module/lnet/version)"
if [ "$name" = "Lustre 0.7.0" ]; then
	name="LNet 0.7.0"
	release=$(field version obdclass)
	[ -z "$release" ] || [ "$(field srcversion lnet)" != "$loaded" ] || name="Lustre $release"
fi
echo "<3>ko2iblnd: cannot load: commit $(field commit) was built for Lustre $(field lustre) (lnet srcversion $built)," \
	"but $name (lnet srcversion $loaded) is loaded; build the driver again for that one" >/dev/kmsg
