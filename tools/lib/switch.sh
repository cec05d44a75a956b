# shellcheck shell=bash
# SPDX-License-Identifier: GPL-2.0
#
# ko2iblndctl switch: replaces the loaded driver under a running LNet.

# shellcheck source=tools/lib/lnet.sh
. "$LIB/lnet.sh"

SAVED=${STATE:?}/saved
# How long the peers have to answer the new driver.
ANSWER_SECONDS=20

# A lost terminal must not stop a switch half-way.
say() {
	echo "$*" 2>/dev/null || true
}

# A line for each of the driver's nets, with up to three peers that are connected there and answer.
witnesses() {
	local net nid found

	for net in $(affected_nets | grep '^o2ib'); do
		found=()
		for nid in $(lctl --net "$net" conn_list 2>/dev/null | awk '/@/ { print $1 }' | grep -vxFf "$SAVED/nids" | sort -u | sed -n 1,6p); do
			[ ${#found[@]} = 3 ] || ! ping_nid "$nid" >/dev/null || found+=("$nid")
		done
		[ ${#found[@]} != 0 ] || say "No connected peer answers on $net, so the new driver is not tested there." >&2
		echo "${found[*]}"
	done
}

# usage: any_answers [NID...]
any_answers() {
	local nid deadline=$((SECONDS + ANSWER_SECONDS))

	[ $# != 0 ] || return 0
	while ((SECONDS < deadline)); do
		for nid; do
			! ping_nid "$nid" >/dev/null || return 0
		done
		sleep 0.5
	done
	echo "No answer came in $ANSWER_SECONDS seconds from $*." >&2
	return 1
}

# usage: all_answer WITNESSES
all_answer() {
	local peers

	while read -ra peers; do
		any_answers "${peers[@]}" || return
	done <<<"$1"
}

# Whether an earlier switch has left the node without all of its NIs.
is_unfinished() {
	[[ -e $SAVED/unfinished && $(list_nids) != "$(<"$SAVED/nids")" ]]
}

# usage: go_back FILE POSITION   (in the kernel log)
go_back() {
	local again="Correct that and switch again, which restores what $SAVED has."

	log_since "$2" | grep -E 'ko2iblnd|LNet' | tail -n 10 >&2
	[ -n "$1" ] || die "the new driver did not come up, and there is no other. $again"
	say "Going back to the $(describe_file "$1")"
	! take_down || keep_copy "$1" loaded >/dev/null
	bring_up "$SAVED" "$1" || die "neither driver came up, as is reported above. $again"
	rm "$SAVED/unfinished"
	die "the switch failed, so this node runs the $(describe_loaded), with its nets, peers and routes."
}

# usage: replace NEW FALLBACK FORCE
replace() {
	local new=$1 fallback=$2 connected='' position start

	if is_unfinished; then
		say "The last switch did not finish, so the configuration from before it is restored."
	else
		save_node "$SAVED" || die "LNet's configuration cannot be saved, so nothing was changed: check 'lnetctl export --backup'."
		$3 || connected=$(witnesses)
	fi
	say "Loading the $(describe_file "$new") in place of: $(describe_loaded)"

	trap '' HUP INT PIPE QUIT TERM TSTP
	position=$(log_position) start=$SECONDS
	touch "$SAVED/unfinished"
	if ! { take_down && bring_up "$SAVED" "$new" && all_answer "$connected"; }; then
		go_back "$fallback" "$position"
	fi
	rm "$SAVED/unfinished"
	say "Switched in $((SECONDS - start)) seconds. NIDs: $(xargs <"$SAVED/nids")"
	keep_copy "$new" loaded >/dev/null
}

# Nothing that a switch needs may be on a file system that the nets serve.
leave_lustre() {
	local variable directory directories kept

	cd / || return
	for variable in PATH LD_LIBRARY_PATH; do
		IFS=: read -ra directories <<<"${!variable:-}"
		kept=''
		for directory in "${directories[@]}"; do
			[ "$(stat -f -c %T "$directory" 2>/dev/null || echo lustre)" = lustre ] || kept+=${kept:+:}$directory
		done
		printf -v $variable %s "$kept"
	done
}

# The loaded driver's own file is gone after an upgrade. The other kind then serves.
find_fallback() {
	local file

	file=$(loaded_file "$STATE"/fallback.ko*)
	[ -n "$file" ] || [ "$(kind_of "$1")" = c ] || file=$(installed_driver c)
	[ -n "$file" ] || [ "$(kind_of "$1")" = rust ] || file=$(installed_driver rust)
	[ -z "$file" ] || keep_copy "$file" fallback
}

switch() {
	local force=false wanted='' file obstacles fallback usual

	while [ $# != 0 ]; do
		case $1 in
		--force) force=true ;;
		*) take_operand wanted "$1" ;;
		esac
		shift
	done
	case ${wanted,,} in
	'') die "switch needs rust, c or a module's file." ;;
	rust | c) file=$(installed_driver "${wanted,,}") ;;
	*) file=$(realpath -e "$wanted" 2>/dev/null) || die "$wanted is neither rust, c nor a file." ;;
	esac
	[ -n "$file" ] || die "no $wanted driver is installed for Linux $(uname -r): install it, or name its file."
	[ "$(id -u)" = 0 ] || die "only root can switch: use sudo."
	leave_lustre
	{ have lnetctl && have lctl; } || die "lnetctl or lctl is missing: install Lustre's tools."
	[ "$(loaded_kind)" != none ] || is_unfinished || die "no driver is loaded, so there is none to replace: start LNet first."
	obstacles=$(module_obstacle "$file" && ni_obstacles)
	[ -z "$obstacles" ] || die "$obstacles"
	take_lock || die "another switch or trial is under way."

	fallback=$(find_fallback "$file")
	if [ -z "$fallback" ] && ! $force; then
		die "no driver is installed to go back to if this one fails: install Lustre's own, or add --force."
	fi
	file=$(keep_copy "$file" new)
	# Each failure is dealt with where it happens.
	set +e
	replace "$file" "$fallback" $force

	usual=$(modinfo -n ko2iblnd 2>/dev/null)
	if [[ -n $usual && $(describe_file "$usual") != "$(describe_loaded)"* ]]; then
		say "After a reboot or lustre_rmmod, LNet loads the $(describe_file "$usual")."
	fi
	rm -f "$STATE"/{new,fallback}.ko*
}
