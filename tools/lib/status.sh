# shellcheck shell=bash
# SPDX-License-Identifier: GPL-2.0
#
# ko2iblndctl status: which driver is loaded, and which are installed.

status() {
	local kind file

	[ $# = 0 ] || unexpected "$1"
	echo "loaded: $(describe_loaded)"
	for kind in rust c; do
		file=$(installed_driver "$kind")
		echo "installed, $kind: ${file:-none}${file:+ ($(describe_file "$file"))}"
	done
	echo "modprobe takes: $(modinfo -n ko2iblnd 2>/dev/null || echo none)"
}
