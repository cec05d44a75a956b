# shellcheck shell=bash
# SPDX-License-Identifier: GPL-2.0
#
# Taking the driver away from a running LNet, and bringing back what LNet loses with it.
# What is saved is a directory with the files options, nids, nets.yaml, peers and routes.

# Bits of a "peer state".
PEER_CONFIGURED=8
PEER_LOCK_PRIMARY=1048576

lnet_is_configured() {
	[ -d /sys/module/lnet ] && lnetctl net show 2>/dev/null | grep 'net type' >/dev/null
}

# Its releases differ, and it has no way to be asked.
lnetctl_has_option() {
	grep -qaF -- "$1" "$(command -v lnetctl)"
}

list_nids() {
	lctl list_nids 2>/dev/null || true
}

# LNet adds a net at the end, and a node's first NID is its name. So the nets behind the first of
# the driver's must go and return with it.
affected_nets() {
	list_nids | awk -F @ '$2 ~ /^o2ib/ { found = 1 } found && !seen[$2]++ { print $2 }'
}

# usage: export_nets NET...
export_nets() {
	lnetctl export --backup | awk -v nets=" $* " '
		/^[a-z]/ { section = $1; wanted = section == "net:" }
		section == "net:" && /net type:/ { wanted = index(nets, " " $NF " ") }
		# Lustre 2.17.0 cannot import its own spelling.
		wanted { sub(/map_on_demand: [Tt]rue/, "map_on_demand: 1"); print }'
}

# The options of "lnetctl route add" for each route.
list_routes() {
	lnetctl route show -v | awk '
		function flush() { if (route) print route; route = "" }
		{ sub(/^[ -]*/, "") }
		$1 == "net:" { flush(); route = "--net " $2 }
		$1 == "gateway:" { route = route " --gateway " $2 }
		$1 == "hop:" && $2 > 0 && $2 < 256 { route = route " --hop " $2 }
		$1 == "priority:" { route = route " --priority " $2 }
		$1 == "health_sensitivity:" && $2 > 1 { route = route " --health_sensitivity " $2 }
		END { flush() }' | sort
}

# For each peer: its primary NID, its state, whether it is Multi-Rail, and its other NIDs.
list_peers() {
	lnetctl peer show -v 3 | awk '
		function flush() { if (primary) print primary, state + 0, rails others; others = "" }
		{ sub(/^[ -]*/, "") }
		/^primary nid:/ { flush(); primary = $3 }
		/^Multi-Rail:/ { rails = tolower($2) }
		/^peer state:/ { state = $3 }
		$1 == "nid:" && $2 != primary { others = others " " $2 }
		END { flush() }'
}

# lnetctl may fail on an empty list, and on one that changes meanwhile. debugfs tells those apart.
#
# usage: whole_list routes|peers
whole_list() {
	local list

	for _ in 1 2 3 4 5; do
		list=$("list_$1" 2>/dev/null) && [ -n "$list" ] && echo "$list" && return
		awk '/@/ && !/^0@lo/ { found = 1 } END { exit !found }' "/sys/kernel/debug/lnet/$1" 2>/dev/null || return 0
		sleep 0.5
	done
	return 1
}

# Prints the NIDs of a node, in its own order, if it answers.
ping_nid() {
	local source=()

	# That release takes a timeout only with a source.
	[[ ${LUSTRE_RELEASE:=$(lctl --version)} != *" 2.16."* ]] || source=(--source "$(list_nids |
		awk -F @ -v net="${1#*@}" 'NR == 1 || ($2 == net && !found++) { nid = $0 } END { print nid }')")
	lnetctl ping "${source[@]}" --timeout 3 "$1" 2>/dev/null |
		awk '$2 == "nid:" && $1 == "-" && $3 != "0@lo" { print $3; found = 1 } END { exit !found }'
}

# Whether Lustre knows a node by this NID, and it is not that node's first. A silent server may be such.
is_renamed() {
	local first

	first=$(ping_nid "$1" | sed -n 1p) || true
	if [ -n "$first" ]; then
		[ "$first" != "$1" ]
	else
		lctl get_param -n '*.*.import' 2>/dev/null | grep -wF "$1" >/dev/null
	fi
}

# The peers that discovery would not bring back as they are.
lasting_peers() {
	local peers primary state rails others pings=0

	peers=$(whole_list peers) || return
	while read -r primary state rails others; do
		if ((state & PEER_CONFIGURED)); then
			echo "$primary $state $rails $others"
		elif ((state & PEER_LOCK_PRIMARY)) && [ -n "$others" ]; then
			! is_renamed "$primary" || echo "$primary $state $rails $others" &
			((++pings % 32)) || wait
		fi
	done <<<"$peers"
	wait
}

# Prints each NI that would go with the driver, and could not be added again.
ni_obstacles() {
	local nid addresses nets

	addresses=$(ip -o address show up) nets=$'\n'$(affected_nets)$'\n'
	for nid in $(list_nids); do
		[[ $nets != *$'\n'"${nid#*@}"$'\n'* || $nid != *[.:]* || $addresses == *" ${nid%@*}/"* ]] ||
			echo "No interface that is up has the address of $nid, so that NI could not be added again: restore or delete it."
	done
}

# usage: save_node DIRECTORY
save_node() {
	local nets

	rm -rf "$1" && mkdir "$1" && touch "$1"/{nets.yaml,peers,routes} || return
	driver_options >"$1/options" || return
	list_nids >"$1/nids"
	mapfile -t nets < <(affected_nets)
	[ ${#nets[@]} != 0 ] || return 0
	whole_list routes >"$1/routes" && (lasting_peers) >"$1/peers" && export_nets "${nets[@]}" >"$1/nets.yaml" &&
		[ "$(grep -c 'net type:' "$1/nets.yaml")" = ${#nets[@]} ]
}

take_down() {
	local net name

	name=$(loaded_name)
	for net in $(affected_nets | tac); do
		# The C driver of Lustre 2.15 can panic if it is still closing a connection.
		if [[ $net == o2ib* && $(loaded_kind) = c && $(lctl --version) == *" 2.15."* ]]; then
			lctl --net "$net" del_peer 2>/dev/null && sleep 1
		fi
		lnetctl net del --net "$net" || return
	done
	[ -z "$name" ] || rmmod "$name"
}

# The saved peers that LNet does not have with all their NIDs.
missing_peers() {
	[ -s "$1/peers" ] || return 0
	{ whole_list peers; echo; cat "$1/peers"; } | awk '
		!NF { saved = 1; next }
		!saved { known[$1, $1] = 1; for (i = 4; i <= NF; i++) known[$1, $i] = 1; next }
		{ whole = known[$1, $1]; for (i = 4; i <= NF; i++) whole = whole && known[$1, $i] }
		!whole'
}

missing_routes() {
	[ ! -s "$1/routes" ] || whole_list routes | comm -13 - "$1/routes"
}

add_peers() {
	local primary state rails others nid flags

	while read -r primary state rails others; do
		flags=()
		[ "$rails" = true ] || flags+=(--non_mr)
		((!(state & PEER_LOCK_PRIMARY))) || flags+=(--lock_prim)
		# Each fails if LNet has kept that part.
		lnetctl peer add --prim_nid "$primary" "${flags[@]}" &>/dev/null
		for nid in $others; do
			lnetctl peer add --prim_nid "$primary" --nid "$nid" "${flags[@]}" &>/dev/null
		done
	done < <(missing_peers "$1")
}

# Some releases give all NIs of one import the partitions and tunables of the first.
add_nis() {
	local file

	rm -f "$1"/ni-*
	awk -v saved="$1" '
		/^net:/ { next }
		/net type:/ { start = "net:\n" $0; close(file); file = ""; next }
		/^ *- / { close(file); file = sprintf("%s/ni-%04d", saved, ++count); print start >file }
		file { print >file; next }
		{ start = start "\n" $0 }' "$1/nets.yaml"
	for file in "$1"/ni-*; do
		# Through netlink, most of the driver's tunables are not passed on. Without it, IPv6 is not.
		{ lnetctl_has_option old-api && lnetctl import --old-api <"$file" &>/dev/null; } || lnetctl import <"$file" || true
	done
}

# A driver may round a tunable in its own way.
show_changed_tunables() {
	local nets changes

	mapfile -t nets < <(affected_nets)
	changes=$(export_nets "${nets[@]}" | diff "$1/nets.yaml" - | grep '^[<>]') || return 0
	printf 'Tunables that differ (< before, > now):\n%s\n' "$changes"
}

# Loads a driver unless one would not go, and gives LNet as much as it can of what was saved.
# It fails with the reason unless that is all.
#
# usage: bring_up DIRECTORY FILE
bring_up() {
	local saved=$1 options route lost

	mapfile -t options <"$saved/options"
	[ -n "$(loaded_name)" ] || load_driver "$2" "${options[@]}" || return
	[ -s "$saved/nets.yaml" ] || return 0
	# They come first, or the first message would have them discovered.
	add_peers "$saved"
	add_nis "$saved"
	while read -ra route; do
		lnetctl route add "${route[@]}" || true
	done < <(missing_routes "$saved")

	lost=$(list_nids | diff "$saved/nids" -; missing_peers "$saved"; missing_routes "$saved") || true
	if [ -n "$lost" ]; then
		printf 'These NIDs, peers or routes are not as they were:\n%s\n' "$lost" >&2
		return 1
	fi
	show_changed_tunables "$saved"
}
