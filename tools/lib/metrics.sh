# shellcheck shell=bash
# SPDX-License-Identifier: GPL-2.0
#
# ko2iblndctl metrics: debugfs in the format of node_exporter's textfile collector.

# usage: print_metrics [FILE...]   (in debugfs, beyond those of the NIs)
print_metrics() {
	local kind

	kind=$(loaded_kind)
	echo "# HELP ko2iblnd_driver_info The driver that is loaded: rust, c or none."
	echo "# TYPE ko2iblnd_driver_info gauge"
	echo "ko2iblnd_driver_info{driver=\"$kind\"} 1"
	[ "$kind" = rust ] || return 0
	[ -r "$DEBUGFS/nis" ] || die "$DEBUGFS/nis cannot be read: it takes root, a mounted debugfs, and version 0.2.0 or later."
	(cd "$DEBUGFS" && awk -f "$LIB/metrics.awk" driver nis peers "$@")
}

# The collector must not see half a file, nor an old one as if it were new.
write_metrics() {
	if (print_metrics "${@:2}") >"$1.tmp" && chmod 644 "$1.tmp"; then
		mv "$1.tmp" "$1"
	else
		rm -f "$1.tmp" "$1"
		return 1
	fi
}

metrics() {
	local file='' every='' totals=(peer_totals)

	while [ $# != 0 ]; do
		[[ $1 != --*=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
		case $1 in
		--every) need_seconds "$@" && every=$2 && shift ;;
		--no-peers) totals=() ;;
		*) take_operand file "$1" ;;
		esac
		shift
	done
	if [ -z "$file" ]; then
		[ -z "$every" ] || die "--every needs a file to write."
		print_metrics "${totals[@]}"
		return
	fi
	[ ! -d "$file" ] || file=${file%/}/ko2iblnd.prom
	[ -w "$(dirname "$file")" ] || die "$(dirname "$file") is no directory that can be written: name that of the textfile collector."
	[[ ! -e $file || -f $file ]] || die "$file is not a regular file: leave it out to print the metrics."
	[ -n "$every" ] || { write_metrics "$file" "${totals[@]}" && return; } || return
	# shellcheck disable=SC2064 # The name is local.
	trap "rm -f $(printf '%q ' "$file"{,.tmp})" EXIT
	while true; do
		write_metrics "$file" "${totals[@]}" || true
		sleep "$every"
	done
}
