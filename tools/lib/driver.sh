# shellcheck shell=bash
# SPDX-License-Identifier: GPL-2.0
#
# Finding, telling apart and loading the two drivers. A "kind" is rust or c.

# The system's directories come first, as others may be on Lustre.
PATH=/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/sbin:$PATH
export LC_ALL=C

DEBUGFS=/sys/kernel/debug/ko2iblnd
STATE=/run/ko2iblnd-rust

die() {
	echo "error: $*" >&2
	exit 1
}

have() {
	command -v "$1" >/dev/null
}

# Keeps a second switch or trial from running until this shell ends.
take_lock() {
	local lock

	mkdir -p $STATE && exec {lock}>$STATE/lock && flock -n "$lock" || return
	# /tmp may be full, or on Lustre.
	export TMPDIR=$STATE
}

# Lustre 2.16 has another name for its driver.
loaded_name() {
	local name

	for name in ko2iblnd in_kernel_ko2iblnd; do
		[ ! -d /sys/module/$name ] || echo $name
	done
}

loaded_kind() {
	if [ -e /sys/module/ko2iblnd/parameters/mr_policy ]; then
		echo rust
	elif [ -n "$(loaded_name)" ]; then
		echo c
	else
		echo none
	fi
}

# Prints nothing for a file that is neither driver.
kind_of() {
	case $(modinfo -F parm "$1" 2>/dev/null) in
	*mr_policy:*) echo rust ;;
	*fmr_pool_size:*) echo c ;;
	esac
}

describe_file() {
	if [ "$(kind_of "$1")" = rust ]; then
		echo "Rust driver $(modinfo -F version "$1"), commit $(modinfo -F commit "$1")"
	else
		echo "C driver $(modinfo -F version "$1"), srcversion $(modinfo -F srcversion "$1")"
	fi
}

# It is the start of what describe_file prints for the same module.
describe_loaded() {
	local module commit

	module=/sys/module/$(loaded_name)
	case $(loaded_kind) in
	rust)
		commit=$(sed -n 's/^commit: "\(.*\)"/\1/p' $DEBUGFS/driver 2>/dev/null) || true
		echo "Rust driver $(<"$module/version")${commit:+, commit $commit}"
		;;
	c) echo "C driver $(cat "$module/version" 2>/dev/null), srcversion $(cat "$module/srcversion" 2>/dev/null)" ;;
	none) echo none ;;
	esac
}

# Those of the running kernel, beginning with the one that modprobe takes.
installed_drivers() {
	modinfo -n ko2iblnd 2>/dev/null || true
	find -L "/lib/modules/$(uname -r)" \( -name build -o -name source \) -prune -o \
		-type f -name 'ko2iblnd.ko*' -print 2>/dev/null || true
}

# usage: installed_driver KIND
installed_driver() {
	local file

	while read -r file; do
		[ "$(kind_of "$file")" != "$1" ] || { echo "$file" && return; }
	done < <(installed_drivers)
}

# The file of the loaded driver, if that is still there.
#
# usage: loaded_file [FILE...]   (further places where it may be)
loaded_file() {
	local loaded file

	loaded=$(describe_loaded)
	while read -r file; do
		if [[ -f $file && $(describe_file "$file") == "$loaded"* ]]; then
			echo "$file"
			return
		fi
	done < <(printf '%s\n' $STATE/loaded.ko* "$@" && installed_drivers)
}

# Copies a module to memory, where it outlasts an upgrade and needs no net, and prints that path.
#
# usage: keep_copy FILE NAME
keep_copy() {
	local copy=$STATE/$2.ko

	[[ $1 != *.ko.@(gz|xz|zst) ]] || copy+=.${1##*.}
	cp "$1" $STATE/copy && rm -f "$STATE/$2".ko* && mv $STATE/copy "$copy" && echo "$copy"
}

# Prints why a module cannot be loaded here, if that can be told beforehand.
module_obstacle() {
	local release built lnet

	[ -n "$(kind_of "$1")" ] || { echo "$1 is no ko2iblnd module." && return; }
	release=$(modinfo -F vermagic "$1")
	# With symbol versions a module may suit several releases.
	[[ $release == "$(uname -r) "* || $release == *modversions* ]] ||
		echo "$1 was built for Linux ${release%% *}, not $(uname -r): build it again."
	if grep -qsx Y /sys/module/module/parameters/sig_enforce && [ -z "$(modinfo -F sig_key "$1")" ]; then
		echo "$1 has no signature, and this kernel wants one: build it with SIGN_KEY."
	fi
	[ "$(kind_of "$1")" = rust ] || return 0
	built=$(modinfo -F lnet_srcversion "$1")
	lnet=$(cat /sys/module/lnet/srcversion 2>/dev/null || modinfo -F srcversion lnet 2>/dev/null) || true
	if [ -z "$(modinfo -F lustre "$1")" ]; then
		echo "$1 was built without Lustre: build it with LUSTRE=DIR."
	elif [[ -n $built && -n $lnet && $built != "$lnet" ]]; then
		echo "$1 was built for another Lustre ($(modinfo -F lustre "$1")) than this node has: build it again."
	fi
}

# A NAME=VALUE on each line: those of modprobe's configuration, and then those that the loaded driver
# has. Of two with one name, the later counts.
driver_options() {
	local names=ko2iblnd configured default=0 file

	# Lustre's ko2iblnd-probe takes this profile for Omni-Path and True Scale.
	[ -z "$(find /sys/class/infiniband/ -name 'hfi*' -o -name 'qib*' 2>/dev/null)" ] || names+='|ko2iblnd[-_]opa'
	configured=$(modprobe -c |
		awk -v names="^($names)\$" '$1 == "options" && $2 ~ names { for (i = 3; i <= NF; i++) print $i }')
	[ -z "$configured" ] || echo "$configured"
	# The drivers differ in this default, and one's must not become the other's setting.
	[ ! -e /sys/module/ko2iblnd/parameters/require_nid_address ] || default=-1
	[[ $configured != *require[-_]privileged[-_]port=* ]] || default=none
	for file in "/sys/module/$(loaded_name)"/parameters/*; do
		[ ! -r "$file" ] || echo "${file##*/}=$(<"$file")"
	done | sed "/^require_privileged_port=$default\$/d"
}

# Loads a module with those options that it has.
#
# usage: load_driver FILE [NAME=VALUE...]
load_driver() {
	local file=$1 known option name options=()

	known=$'\n'$(modinfo -F parm "$file")
	for option in "${@:2}"; do
		name=${option%%=*}
		# The C driver would take this driver's -1 for 1.
		[[ $known == *require_nid_address:* || $option != require[-_]privileged[-_]port=-* ]] || option=$name=0
		[[ $known != *$'\n'"${name//-/_}":* ]] || options+=("$option")
	done
	if [[ $known != *mr_policy:* && " ${options[*]} " == *" cksum="[!0]* ]]; then
		echo "cksum is switched off, since peers would refuse the C driver's checksums."
		options+=(cksum=0)
	fi
	for name in $(modinfo -F depends "$file" | tr ,- ' _'); do
		[ -d "/sys/module/$name" ] || modprobe "$name" || return
	done
	insmod "$file" "${options[@]}"
}

# Notes where the kernel log ends, in a form for log_since.
log_position() {
	dmesg | sed -n '$s/^\[ *\([0-9.]*\)\].*/\1/p'
}

log_since() {
	dmesg | awk -F '[][]' -v since="${1:-0}" '$2 + 0 > since + 0 { shown = 1 } shown'
}
