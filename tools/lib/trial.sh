# shellcheck shell=bash
# SPDX-License-Identifier: GPL-2.0
#
# ko2iblndctl trial: directs the two nodes, and writes the report.

NODES=(here peer)
# The driver here, and the peer's. Those with the C driver come first, to show a fault of the fabric.
PAIRINGS=(c/c rust/c c/rust rust/rust)
# A name, how many at a time, and the test of lst.
LOADS=("latency 1 ping" "pings 8 ping" "small 8 brw write size=4k" "write 4 brw write size=1M" "read 4 brw read size=1M")

declare -gA to=() from=() figures=()
calls=0

# Shows a line, and adds it to the report, which should survive a crash.
note() {
	echo "$*" 2>/dev/null || true
	echo "$*" >>"$report"
	sync "$report" 2>/dev/null || true
}

# Has a node's shell run a line, and leaves what that prints in REPLY.
tell() {
	local line end="@@ $((++calls)) "

	REPLY=''
	printf '{ %s; } </dev/null 2>&1; printf "\\n%s%%s\\n" $?\n' "$2" "$end" 2>/dev/null 1>&"${to[$1]}" || true
	while IFS= read -r -t 600 -u "${from[$1]}" line; do
		if [[ $line == "$end"* ]]; then
			REPLY=${REPLY%$'\n'}
			return "${line#"$end"}"
		fi
		[ -z "$line" ] || REPLY+=$line$'\n'
	done
	REPLY+="The connection to this node is lost."
	return 255
}

# The same for a command, which stops at its first error.
#
# usage: on NODE COMMAND...
on() {
	tell "$1" "(set -e -o pipefail; $(printf '%q ' "${@:2}"))"
}

# The same, and a failure is reported.
step() {
	on "$@" && return
	note "FAILED, $1: $2: $REPLY"
	return 1
}

# The shell outlives an interrupt of the terminal, so that it can be told to restore its node.
#
# usage: start_shell NODE INTERFACE COMMAND...
start_shell() {
	local input output

	mkfifo "$scratch/$1".{in,out}
	(trap '' HUP INT QUIT TERM && exec "${@:3}") <"$scratch/$1.in" >"$scratch/$1.out" &
	exec {input}>"$scratch/$1.in" {output}<"$scratch/$1.out"
	rm "$scratch/$1".{in,out}
	to[$1]=$input from[$1]=$output
	cat "$LIB"/{driver,lnet,trial-check,trial-node,trial-lst}.sh 2>/dev/null 1>&"$input" || true
	tell "$1" "$(printf 'NET=%q INTERFACE=%q RUST_MODULE=%q C_MODULE=%q' "$net" "$2" "$rust" "$c")" ||
		die "'${*:3}' gave no shell: check that it works, or name another way with --rsh."
}

check_nodes() {
	local node line clear=true addresses=()

	for node in "${NODES[@]}"; do
		tell "$node" 'begin; obstacles' || true
		while read -r line; do
			[ -z "$line" ] || { echo "$node: $line" >&2 && clear=false; }
		done <<<"$REPLY"
		# shellcheck disable=SC2016 # The node expands it.
		tell "$node" 'interface_address "$INTERFACE"' || true
		addresses+=("$REPLY")
	done
	$clear || die "the trial cannot start, and has changed nothing."
	[ "${addresses[0]}" != "${addresses[1]}" ] || die "both ends have the address ${addresses[0]}: name another node."
}

# Notes the operations in a second, and the CPU seconds that each takes on both nodes together.
#
# usage: measure PAIRING NAME CONCURRENCY TEST...
measure() {
	local node samples='' pause

	step here start_load "${@:2}" || return
	for pause in 1 "$seconds"; do
		sleep "$pause"
		for node in "${NODES[@]}"; do
			step "$node" sample || return
			samples+=" $REPLY"
		done
	done
	step here stop_load "$2" || return
	read -r "figures[$1 $2 rate]" "figures[$1 $2 cpu]" < <(awk '$9 > $3 {
		rate = ($9 - $3) / ($7 - $1)
		print rate, (($8 - $2) / ($7 - $1) + ($11 - $5) / ($10 - $4)) / rate }' <<<"$samples") ||
		{ note "FAILED: no request of '${*:4}' was sent on $net." && false; }
}

run_pairing() {
	local nids=() load words node

	step here start_driver "${1%/*}" && nids+=("${REPLY##*$'\n'}") &&
		step peer start_driver "${1#*/}" && nids+=("${REPLY##*$'\n'}") &&
		step here start_session "${nids[@]}" || return
	note "  verifying every size, from ${nids[0]} to ${nids[1]}"
	step here verify_sizes || return
	figures[$1 verified]=ok
	for load in "${LOADS[@]}"; do
		read -ra words <<<"$load"
		note "  measuring ${words[*]:2}, ${words[1]} at a time"
		measure "$1" "${words[@]}" || return
	done
	# Its buffers are not the driver's.
	step here end_session || return
	for node in "${NODES[@]}"; do
		step "$node" memory_growth || return
		figures[$1 $node memory]=$REPLY
	done
}

# Adds to the report alone what a command prints.
#
# usage: attach TITLE COMMAND NODE...
attach() {
	local node

	for node in "${@:3}"; do
		on "$node" "$2" || true
		printf '\n--- %s: %s\n%s\n\n' "$node" "$1" "$REPLY" >>"$report"
	done
}

# usage: row TITLE KEY FORMULA   (in awk, of the figure x)
row() {
	local pairing

	printf '%-38s' "$1"
	for pairing in "${PAIRINGS[@]}"; do
		awk -v x="${figures[$pairing $2]:--}" "BEGIN { if (x + 0 == x) printf \"%11.1f\", $3; else printf \"%11s\", x }"
	done
}

table() {
	printf '%-38s%11s%11s%11s%11s\n' "Driver here/on the peer" "${PAIRINGS[@]}"
	printf '%s\n' \
		"$(row "Data of every size" verified x)" \
		"$(row "Ping round trip, us" "latency rate" "1e6 / x")" \
		"$(row "Pings a second" "pings rate" x)" \
		"$(row "Writes of 4 KiB a second" "small rate" x)" \
		"$(row "Writes of 1 MiB, MiB/s" "write rate" x)" \
		"$(row "Reads of 1 MiB, MiB/s" "read rate" x)" \
		"$(row "CPU of both for a ping, us" "pings cpu" "1e6 * x")" \
		"$(row "CPU of both for a write of 4 KiB, us" "small cpu" "1e6 * x")" \
		"$(row "CPU of both for a write of 1 MiB, us" "write cpu" "1e6 * x")" \
		"$(row "CPU of both for a read of 1 MiB, us" "read cpu" "1e6 * x")" \
		"$(row "Memory here, MiB" "here memory" "x / 1024")" \
		"$(row "Memory on the peer, MiB" "peer memory" "x / 1024")"
}

# It runs however the trial ends.
finish() {
	local status=$? node

	trap '' HUP INT QUIT TERM
	[ "$status" -lt 128 ] || note "Interrupted"
	note "Restoring both nodes"
	for node in "${NODES[@]}"; do
		attach "kernel log" kernel_log "$node"
		tell "$node" restore || { note "FAILED to restore $node" && status=1; }
		[ -z "$REPLY" ] || note "$node: $REPLY"
	done
	[ ${#figures[@]} = 0 ] || note $'\n'"$(table)"$'\n'
	note "The trial $([ "$status" = 0 ] && echo passed || echo "did not pass"). The report is $report"
	exit "$status"
}

run_trial() {
	local node pairing number=0 status=0

	echo "ko2iblnd trial, $(date -u '+%F %T') UTC" >"$report" || die "the report cannot be written: name another with --report."
	trap finish EXIT
	trap 'exit 130' HUP INT QUIT TERM
	attach "the node" describe_node "${NODES[@]}"
	note "Preparing both nodes"
	for node in "${NODES[@]}"; do
		tell "$node" PREPARED=1 && step "$node" prepare || return
	done
	for pairing in "${PAIRINGS[@]}"; do
		note "[$((++number))/${#PAIRINGS[@]}] ${pairing%/*} here, ${pairing#*/} on the peer"
		if ! run_pairing "$pairing"; then
			status=1
			: "${figures[$pairing verified]:=FAILED}"
		fi
		attach "state after $pairing" driver_state "${NODES[@]}"
		# One at a time, since the C driver of Lustre 2.15 can panic otherwise.
		step here end_session && step here take_down && step peer take_down || return
	done
	return $status
}

trial() {
	local peer='' interface='' peer_interface='' only_check=false
	# A peer that crashes must not hold up this node.
	local rsh=(ssh -o ConnectTimeout=20 -o ServerAliveInterval=10)

	net=o2ib999 rust='' c='' seconds=5 report=ko2iblnd-trial-$(date +%Y%m%d-%H%M%S).txt
	while [ $# != 0 ]; do
		[[ $1 != --*=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
		[[ $1 != --@(interface|peer-interface|net|rust|c|rsh|report) ]] || need_value "$@"
		case $1 in
		--interface) interface=$2 && shift ;;
		--peer-interface) peer_interface=$2 && shift ;;
		--net) net=${2/%ib0/ib} && shift ;;
		--rust) rust=$(realpath -ms "$2") && shift ;;
		--c) c=$(realpath -ms "$2") && shift ;;
		--rsh) read -ra rsh <<<"$2" && shift ;;
		--seconds) need_seconds "$@" && seconds=$2 && shift ;;
		--report) report=$2 && shift ;;
		--check) only_check=true ;;
		*) take_operand peer "$1" ;;
		esac
		shift
	done
	[ -n "$peer" ] || die "trial needs the name of another node."
	[[ $net =~ ^o2ib([1-9][0-9]{0,4})?$ ]] || die "--net needs a name such as o2ib999, not '$net'."

	scratch=$(mktemp -d)
	trap 'rmdir "$scratch"' EXIT
	trap '' PIPE
	# The second shell inherits the first one's input. So if this process is killed, the console's
	# node is restored first.
	start_shell peer "$peer_interface" "${rsh[@]}" "$peer" bash
	start_shell here "$interface" bash
	rmdir "$scratch"
	trap - EXIT
	check_nodes
	if $only_check; then
		echo "Nothing stands in the way."
	else
		run_trial
	fi
}
