#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs every stage of the tests, or only the scenarios that ONLY selects, and
# ends with the sum of their counts.
#
# usage: test.sh [64k|adapters|debug|kernels|package|soaks]   (in place of the usual stages)
#
# PROGRESS names a directory in which it records what has passed. A later run
# with the same directory leaves that out, and counts it as passed.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"
cd "$TOP"

# What every kernel runs.
TRANSFERS=(
	{minilnet,minilnet-siw}/{put-sizes,get-sizes,two-way-load,odd-,gaps,adjacent-,truncated,indirect-get,source-reused,unmatched}
	minilnet/{build-,data-in-namespace}
)

ADAPTERS=(mlx5 mlx5-ib mlx5-swiotlb mlx4-ib hfi1-ib irdma bnxt_re)

# The faults of a soak among other tests. Its warm-up has one of each kind besides.
SHORT_SOAK=20

# A release gets so many soaks of so many faults.
SOAKS=25
LONG_SOAK=1000

progress=${PROGRESS:-}
unset PROGRESS
skipped=0
log=$(mktemp)
trap 'rm -f "$log"' EXIT

# Turns the counts that our scripts and Cargo print into three bare numbers.
counts() {
	sed -En -e 's/^([0-9]+) passed, ([0-9]+) failed, ([0-9]+) skipped$/\1 \2 \3/p' \
		-e 's/^test result: .* ([0-9]+) passed; ([0-9]+) failed; ([0-9]+) ignored.*/\1 \2 \3/p' "$log"
}

# Runs a stage and adds its counts. One that fails without counting a failure,
# as when its tests do not compile, is one failure.
stage() {
	local title=$1 record=${progress:+$progress/$1} status=0 before=$failed good bad unrun

	shift
	[[ -z $record || ! -f $record.log ]] || set -- cat "$record.log"
	say "$title (at ${SECONDS}s)"
	PASSED=${record:+$record.passed} "$@" | tee "$log" | sed -Eu '/^[0-9]+ passed, [0-9]+ failed, [0-9]+ skipped$/d' || status=$?
	while read -r good bad unrun; do
		passed=$((passed + good))
		failed=$((failed + bad))
		skipped=$((skipped + unrun))
	done < <(counts)
	if [ $status != 0 ] && [ $failed = "$before" ]; then
		echo "FAILED   $title"
		failed=$((failed + 1))
	fi
	# A set-up counts nothing, and runs each time.
	[[ -z $record || $failed != "$before" || -z $(counts) ]] || cp "$log" "$record.log"
}

prepare() {
	scripts/guests/setup.sh && scripts/guests/guest-kernel.sh >/dev/null
}

prepare_64k() {
	scripts/guests/setup.sh mmdebstrap && scripts/guests/guest-kernel.sh >/dev/null &&
		KERNEL=64k scripts/guests/guest-kernel.sh >/dev/null && scripts/guests/guest-root.sh >/dev/null
}

prepare_package() {
	scripts/guests/setup.sh dkms git openssl ovmf rpm && scripts/guests/guest-kernel.sh >/dev/null
}

build_without_warnings() {
	local kernel hooks

	kernel=$(scripts/guests/guest-kernel.sh) || return
	for hooks in 0 1; do
		O=build/strict/${kernel##*/}/$hooks build_strictly "$kernel" TEST_HOOKS=$hooks || return
	done
	totals 1 0 0
}

# usage: test_kernel TITLE
test_kernel() {
	stage "$1: build without warnings" build_without_warnings
	stage "$1: guest scenarios" scripts/test/rig.sh test
}

test_kernels() {
	local series

	export ONLY
	ONLY=${ONLY:-$(IFS=,; echo "${TRANSFERS[*]}")}

	stage "Set-up" scripts/guests/setup.sh
	[ $failed = 0 ] || return 0
	export LUSTRE=
	if [ -n "${KERNEL:-}${LINUX:-}" ]; then
		test_kernel "${KERNEL:-Linux $LINUX}"
		return
	fi
	for series in "${STOCK_SERIES[@]}"; do
		KERNEL=debian-$series test_kernel "Debian's Linux $series"
	done
	for series in "${LINUX_SERIES[@]}"; do
		LINUX=$series test_kernel "Linux $series with Rust"
	done
}

test_adapters() {
	local adapter

	stage "Guest scenarios" scripts/test/rig.sh test-adapters
	[ -z "${ONLY:-}" ] || return 0
	stage "Mutants" scripts/test/mutants.sh
	# Together they make 10,000.
	[ "${LONG:-0}" = 0 ] || FAULTS=${FAULTS:-1430}
	for adapter in "${ADAPTERS[@]}"; do
		ADAPTER=$adapter LUSTRE='' FAULTS=${FAULTS:-200} stage "Soak on $adapter" soak
	done
}

soak() {
	scripts/test/rig.sh soak && totals 1 0 0
}

# It needs minilnet.
short_soak() {
	[ -n "${ONLY:-}" ] || LUSTRE='' FAULTS=${FAULTS:-$SHORT_SOAK} stage "$1" soak
}

test_debug() {
	local selection=(--parallel)

	[ -z "${ONLY:-}" ] || selection=()
	KERNEL=debug stage "Guest scenarios with KASAN" scripts/test/rig.sh test
	# A Lustre tree fits only one of the kernels.
	KERNEL=kcsan LUSTRE='' stage "Guest scenarios with KCSAN" scripts/test/rig.sh test "${selection[@]}"
	KERNEL=kcsan short_soak "Soak with KCSAN"
}

case ${1:-} in
adapters)
	export KERNEL=${KERNEL:-strict}
	stage "Set-up" prepare
	[ $failed != 0 ] || test_adapters
	;;
64k)
	stage "Set-up" prepare_64k
	[ $failed != 0 ] || stage "Guest scenarios" scripts/test/rig.sh test-64k
	;;
debug)
	KERNEL=debug stage "Set-up for KASAN" prepare
	[ $failed != 0 ] || KERNEL=kcsan stage "Set-up for KCSAN" prepare
	[ $failed != 0 ] || test_debug
	;;
kernels) test_kernels ;;
soaks)
	stage "Set-up" prepare
	for ((part = 1; part <= SOAKS && failed == 0; part++)); do
		FAULTS=$LONG_SOAK stage "Soak $part of $SOAKS" soak
	done
	;;
package)
	stage "Set-up" prepare_package
	[ $failed != 0 ] || stage "Packages" scripts/test/test-package.sh
	;;
*)
	stage "Set-up" prepare
	if [ $failed = 0 ]; then
		if [ -z "${ONLY:-}" ]; then
			stage "Lint" scripts/test/lint.sh
			stage "Build tests" scripts/test/test-build.sh
			stage "Host tests" cargo test --locked --workspace --no-fail-fast
			stage "Host tests of ko2iblndctl" tool_for_tests test --no-fail-fast
		fi
		stage "Guest scenarios" scripts/test/rig.sh test
		short_soak "Soak"
	fi
	;;
esac
say "Finished in ${SECONDS}s"
totals "$passed" "$failed" "$skipped"
