#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs every test and measurement on the last commit, or the stages that ONLY
# selects, and writes their table. Documentation/dev/testing.md describes it.
#
# Each attempt at a stage has a log, STAGE.N.log. One that ran to its end also
# has STAGE.N.status, with the exit status. The table is made from those alone.
# What has passed within a stage is in STAGE.progress, and does not run again.
set -euo pipefail
shopt -s nullglob
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"

LAST_RELEASE=fb0a21c

git -C "$TOP" diff --quiet HEAD || say "Changes that are not committed are left out"
commit=$(git -C "$TOP" rev-parse --short=12 HEAD)
home=$(realpath -m "${O:-$TOP/build}")/qualify/$commit
lustre=${LUSTRE:+$(realpath -m "$LUSTRE")}
IFS=, read -ra selection <<<"${ONLY:-}"
read -ra matrix <<<"${MATRIX:-}"
# Only a stage's own settings may reach it.
unset ADAPTER C_KERNEL C_LUSTRE CPUS FAULTS FUZZ_TIME JITTER KERNEL LINUX LONG LUSTRE MINUTES O ONLY PROVIDER RELEASE SEED TIMES

names=()
declare -A commands

# usage: stage NAME COMMAND...
stage() {
	names+=("$1")
	commands[$1]=$(printf '%q ' "${@:2}")
}

# Without Lustre, such a stage has no command and is shown as not run.
stage_with_lustre() {
	stage "$@" LUSTRE="$lustre"
	[ -n "$lustre" ] || commands[$1]=
}

# usage: beside_release LUSTRE=DIR
beside_release() {
	local release=$home/release

	[ -d "$release" ] || { git clone -q . "$release" && git -C "$release" checkout -q $LAST_RELEASE; } || return
	PATH=$(scripts/guests/guest-kernel.sh)/bin:$PATH make -C "$release" KDIR="$(make -s kernel)" O2IB=no "$1" &&
		make test "$1" RELEASE="$release/build/ko2iblnd.ko" ONLY=lnet-rust-rust/extensions-beside-release,lnet-rust-rust/stored-by-release
}

list_stages() {
	local entry kernel tree

	stage minilnet make test LONG=1
	stage_with_lustre lustre make test LONG=1 ONLY=lnet-rust-,lnet-c-
	for entry in "${matrix[@]}"; do
		kernel=${entry%%:*} tree=${entry#*:}
		[[ $entry == *:* && -f $tree/config.h ]] || die "'$entry' in MATRIX is not a kernel, a colon and a built Lustre tree."
		[ ! -d "$kernel" ] || kernel=$(realpath "$kernel")
		stage "${kernel##*/}-with-$(basename "$tree")" make test LONG=1 ONLY=lnet-rust-,lnet-c- KERNEL="$kernel" LUSTRE="$(realpath "$tree")"
	done
	stage_with_lustre release beside_release
	stage kernels make test-kernels
	stage 64k make test-64k
	stage debug make test-debug
	stage adapters make test-adapters LONG=1
	stage_with_lustre package make test-package
	stage fuzz make fuzz
	stage_with_lustre lustres-tests make test-lustre
	stage_with_lustre compare make compare
	stage_with_lustre bench make bench
	stage soak scripts/test/test.sh soaks
}

is_selected() {
	local text

	for text in "${selection[@]:-}"; do
		[[ $1 != *"$text"* ]] || return 0
	done
	return 1
}

# Prints how many tests of a stage passed, failed and were skipped, and the verdict. The passes and
# skips are those of the last attempt that ended. The failures are those of all attempts.
outcome() {
	local log status good=- bad unrun=- failures=0 verdict='not run' counts

	for log in "$home/$1".[0-9][0-9][0-9].log; do
		status=$(cat "${log%log}status" 2>/dev/null) || true
		bad=$(grep -c '^FAILED \|^test .* FAILED$\|--- FAILED$' "$log") || true
		if [ -n "$status" ]; then
			counts=$(sed -En 's/^([0-9]+) passed, ([0-9]+) failed, ([0-9]+) skipped$/\1 \2 \3/p' "$log" | tail -n 1)
			# A measurement is one test.
			read -r good bad unrun <<<"${counts:-$((status == 0)) 0 0}"
			((status == 0 || bad > 0)) || bad=1
			verdict=passed
		elif [ "$verdict" != passed ]; then
			verdict=unfinished
		fi
		failures=$((failures + bad))
	done
	[ $failures = 0 ] || verdict=FAILED
	echo "$good $failures $unrun $verdict"
}

write_table() {
	local name good bad unrun verdict

	printf "Commit \`%s\`, on %s CPUs.\n\n" "$commit" "$(nproc)"
	printf '| Stage | Passed | Failed | Skipped | Result |\n|---|---|---|---|---|\n'
	for name in "${names[@]}"; do
		read -r good bad unrun verdict < <(outcome "$name")
		[[ -n ${commands[$name]} || $verdict != 'not run' ]] || verdict='not run, for lack of LUSTRE'
		echo "| $name | $good | $bad | $unrun | $verdict |"
	done
}

# One table must not mix two trees of Lustre under one name.
record_commands() {
	local name file

	for name in "${names[@]}"; do
		file=$home/$name.command
		[[ -z ${commands[$name]} || ! -f $file || $(<"$file") = "${commands[$name]}" ]] ||
			die "the stage $name was first given as '$(<"$file")'. Give the same LUSTRE and MATRIX, or another O."
	done
	for name in "${names[@]}"; do
		[ -z "${commands[$name]}" ] || echo "${commands[$name]}" >"$home/$name.command"
	done
}

run_stage() {
	local logs=("$home/$1".[0-9][0-9][0-9].log) ended=("$home/$1".[0-9][0-9][0-9].status) attempt status=0

	if [ ${#ended[@]} != 0 ]; then
		[[ ${AGAIN:-0} != 0 && $(<"${ended[-1]}") != 0 ]] || return 0
	fi
	attempt=$home/$1.$(printf %03d $((${#logs[@]} + 1)))
	say "$1: see $attempt.log"
	mkdir -p "$home/$1.progress"
	(cd "$home/source" && export PROGRESS=$home/$1.progress && eval "${commands[$1]}") </dev/null &>"$attempt.log" || status=$?
	echo $status >"$attempt.status"
}

list_stages
mkdir -p "$home"
exec 9>"$home/lock"
flock -n 9 || die "this commit is being qualified already."
record_commands
if [ ! -d "$home/source" ]; then
	rm -rf "$home/source.part"
	git clone -q --no-checkout "$TOP" "$home/source.part"
	git -C "$home/source.part" checkout -q "$commit"
	mv "$home"/source{.part,}
fi
# A stage that is interrupted has not ended.
trap 'exit 130' HUP INT TERM
trap 'write_table | tee "$home/results.md"' EXIT
for name in "${names[@]}"; do
	if [ -n "${commands[$name]}" ] && is_selected "$name"; then
		run_stage "$name"
	fi
done
[ "$(write_table | grep -c '| passed |$')" = ${#names[@]} ]
