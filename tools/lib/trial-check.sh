# shellcheck shell=bash
# SPDX-License-Identifier: GPL-2.0
#
# What a node must have for a trial. Nothing here changes it.
#
# The trial sets NET, and INTERFACE, RUST_MODULE and C_MODULE, which are empty for the defaults.

interface_address() {
	ip -4 -o address show label "$1" 2>/dev/null | awk 'NR == 1 { sub("/.*", "", $4); print $4 }'
}

has_rdma_device() {
	local link=${1%%:*}

	# 32 is IPoIB's type.
	grep -qsx 32 "/sys/class/net/$link/type" || [ -d "/sys/class/net/$link/device/infiniband" ] ||
		grep -qsxF "$link" /sys/class/infiniband/*/ports/*/gid_attrs/ndevs/*
}

first_rdma_interface() {
	local name

	for name in $(ip -4 -o address show up | awk '{ print $2 }'); do
		! has_rdma_device "$name" || { echo "$name" && return; }
	done
}

settle_defaults() {
	INTERFACE=${INTERFACE:-$(first_rdma_interface)}
	RUST_MODULE=${RUST_MODULE:-$(installed_driver rust)}
	C_MODULE=${C_MODULE:-$(installed_driver c)}
}

interface_obstacle() {
	if [ -z "$INTERFACE" ]; then
		echo "No interface is up with an IPv4 address and an RDMA device: check 'ip address' and 'rdma link'."
	elif [ ! -d "/sys/class/net/${INTERFACE%%:*}" ]; then
		echo "There is no interface $INTERFACE: check 'ip link'."
	elif ! grep -qsx 1 "/sys/class/net/${INTERFACE%%:*}/carrier"; then
		echo "$INTERFACE has no link: check 'ip link' and the cable."
	elif [ -z "$(interface_address "$INTERFACE")" ]; then
		echo "$INTERFACE has no IPv4 address: check 'ip address'."
	elif ! has_rdma_device "$INTERFACE"; then
		echo "$INTERFACE has no RDMA device: check 'rdma link'."
	fi
}

# usage: driver_obstacle KIND FILE
driver_obstacle() {
	if [ -z "$2" ]; then
		echo "No $1 driver is installed for Linux $(uname -r): install it, or add --$1 FILE."
	elif [ ! -f "$2" ]; then
		echo "$2 does not exist: copy it to both nodes."
	elif [ "$(kind_of "$2")" != "$1" ]; then
		echo "$2 is not the $1 driver."
	else
		module_obstacle "$2"
	fi
}

lnet_obstacles() {
	local module mounts

	for module in lnet lnet_selftest; do
		[ -d /sys/module/$module ] || modinfo $module &>/dev/null ||
			echo "The module $module is missing: install Lustre's modules, and those of its tests."
	done
	mounts=$(awk '$3 ~ /^lustre/ { print $2 }' /proc/mounts | xargs)
	[ -z "$mounts" ] || echo "Lustre is mounted on $mounts: unmount it, since a trial may crash the node."
	lnet_is_configured || return 0
	ni_obstacles
	! grep -qs '^Routing enabled' /sys/kernel/debug/lnet/routes ||
		echo "This node is an LNet router: take another, or run 'lnetctl set routing 0'."
	! list_nids | grep "@$NET\$" >/dev/null || echo "The net $NET is in use: name another with --net."
	if [ -d /sys/module/lnet_selftest ] && LST_SESSION=$$ lst show_session &>/dev/null; then
		echo "An lst session is under way: end it with 'lst end_session'."
	fi
	if [[ $(loaded_kind) != none && -z $(loaded_file "$RUST_MODULE" "$C_MODULE") ]]; then
		echo "The file of the loaded $(describe_loaded) is gone, so it could not be restored: unload it first."
	fi
}

# A line for each.
obstacles() {
	local tool missing=()

	[ "$(id -u)" = 0 ] || { echo "Only root can run a trial." && return; }
	for tool in awk diff flock insmod ip lctl lnetctl lst modinfo modprobe; do
		have $tool || missing+=("$tool")
	done
	[ ${#missing[@]} = 0 ] || { echo "These commands are missing: ${missing[*]}." && return; }
	driver_obstacle rust "$RUST_MODULE"
	driver_obstacle c "$C_MODULE"
	interface_obstacle
	lnet_obstacles
}

describe_node() {
	local device

	# shellcheck source=/dev/null
	echo "System: $(. /etc/os-release && echo "$PRETTY_NAME"), Linux $(uname -rm), $(nproc) CPUs, pages of $(getconf PAGESIZE)"
	echo "Command line: $(</proc/cmdline)"
	echo "Lustre: $(lctl --version)"
	echo "RDMA core: $(modinfo -n ib_core 2>/dev/null || echo unknown)"
	echo "IOMMUs: $(find /sys/class/iommu/ -mindepth 1 -printf '%f ' 2>/dev/null)"
	echo "Interface: $INTERFACE, $(interface_address "$INTERFACE"), MTU $(<"/sys/class/net/${INTERFACE%%:*}/mtu")"
	for device in /sys/class/infiniband/*; do
		echo "Device: ${device##*/} $(cat "$device"/{hca_type,fw_ver} "$device"/ports/*/{link_layer,state,rate} 2>/dev/null | xargs)"
	done
	echo "Drivers: $(describe_file "$RUST_MODULE"); $(describe_file "$C_MODULE")"
	echo "Loaded: $(describe_loaded)"
	echo "Options: $(driver_options | paste -sd ' ')"
}
