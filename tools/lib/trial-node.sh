# shellcheck shell=bash
# SPDX-License-Identifier: GPL-2.0
#
# A node's part in a trial: the changes, and undoing them.
#
# Each node has a shell of its own that reads these files and then the trial's commands. When its
# input ends, for whatever reason, it undoes every change. The trial sets PREPARED before the first.

WORK=$STATE/trial

# Adds a command to those that restore() runs, the last first.
undo() {
	printf '%q ' "$@" >>"$WORK/undo"
	echo >>"$WORK/undo"
}

restore() {
	local command status=0

	[[ -f $WORK/undo && ${PREPARED:-} ]] || return 0
	while read -r command; do
		(eval "$command") </dev/null || { echo "This failed: $command" && status=1; }
	done < <(tac "$WORK/undo")
	rm "$WORK/undo"
	[ $status != 0 ] || rm -rf "$WORK" "$STATE"/original.ko*
	return $status
}

begin() {
	trap '' HUP INT PIPE QUIT TERM
	trap 'restore &>/dev/null' EXIT
	cd / || return
	settle_defaults
	[ "$(id -u)" = 0 ] || return 0
	if ! take_lock; then
		echo "Another switch or trial is under way."
	elif [ -e "$WORK/undo" ]; then
		echo "A trial was killed before it had undone what $WORK/undo lists: check LNet, and remove that file."
	fi
}

module_names() {
	cut -d ' ' -f 1 /proc/modules
}

# Loads a module, and later unloads it and whatever came with it.
load_for_trial() {
	local before name

	[ ! -d "/sys/module/$1" ] || return 0
	before=$(module_names)
	modprobe "$1"
	for name in $(module_names | grep -vxF "$before" | tac); do
		undo unload_unless_used "$name"
	done
}

unload_unless_used() {
	[ "$(<"/sys/module/$1/refcnt")" != 0 ] || rmmod "$1"
}

prepare() {
	local original name discovery

	rm -rf "$WORK"
	mkdir "$WORK"
	touch "$WORK/undo"
	log_position >"$WORK/position"
	load_for_trial lnet
	if ! lnet_is_configured; then
		lnetctl lnet configure
		undo lnetctl lnet unconfigure
	fi
	for name in $({ modinfo -F depends "$RUST_MODULE" && modinfo -F depends "$C_MODULE"; } | tr ,- ' _') lnet_selftest; do
		load_for_trial "$name"
	done

	save_node "$WORK/saved"
	if [ "$(loaded_kind)" != none ]; then
		original=$(keep_copy "$(loaded_file "$RUST_MODULE" "$C_MODULE")" original)
		undo bring_up "$WORK/saved" "$original"
	fi
	undo take_down
	take_down
	# With discovery, the messages could take another net.
	discovery=$(lnetctl global show | awk '$1 == "discovery:" { print $2 }')
	lnetctl set discovery 0
	undo lnetctl set discovery "$discovery"
	undo take_down
}

# In KiB, without caches and the free pages that CPUs keep.
used_memory() {
	awk -v page="$(($(getconf PAGESIZE) / 1024))" '
		$1 == "MemTotal:" { used += $2 }
		$1 ~ /^(MemFree|Buffers|Cached|SReclaimable):$/ { used -= $2 }
		$1 == "count:" { used -= $2 * page }
		END { printf "%.0f\n", used }' /proc/meminfo /proc/zoneinfo
}

# Prints the node's NID.
#
# usage: start_driver rust|c
start_driver() {
	local module=$C_MODULE options flags=()

	[ "$1" = c ] || module=$RUST_MODULE
	mapfile -t options <"$WORK/saved/options"
	load_driver "$module" "${options[@]}" >&2
	used_memory >"$WORK/memory"
	# lnetctl would change the node's IP routes.
	! lnetctl_has_option skip-mr-route-setup || flags=(--skip-mr-route-setup)
	lnetctl net add --net "$NET" --if "$INTERFACE" "${flags[@]}" >&2
	list_nids | grep "@$NET\$"
}

memory_growth() {
	echo $(($(used_memory) - $(<"$WORK/memory")))
}

# The seconds since the boot, those for which CPUs were busy, and the PUTs that the trial's net has sent.
sample() {
	local puts

	puts=$(lnetctl net show --net "$NET" -v 2 | awk '/sent_stats/ { sent = 1 } sent && $1 == "put:" && !seen++ { print $2 }')
	awk -v hz="$(getconf CLK_TCK)" -v puts="$puts" '
		NR == 1 { time = $1 }
		$1 == "cpu" { printf "%s %.2f %s\n", time, ($2 + $3 + $4 + $7 + $8) / hz, puts }' /proc/uptime /proc/stat
}

driver_state() {
	[ ! -d "$DEBUGFS" ] || tail -n +1 "$DEBUGFS"/*
	lnetctl stats show
}

kernel_log() {
	log_since "$(<"$WORK/position")"
}
