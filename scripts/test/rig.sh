#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Builds the rig and the modules that one of its commands needs, then runs it.
#
# usage: rig.sh test|test-64k|test-adapters|test-lustre|demo|shell|soak|bench|compare|capture|list [OPTION...]
#
# "make help" describes the variables that it reads.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"

action=$1
lustre=${LUSTRE:+$(realpath -m "$LUSTRE")}
release=${RELEASE:+$(realpath -m "$RELEASE")}
cd "$TOP"

rig() {
	cargo run --quiet --locked --package rig -- "$@"
}

modules_for() {
	echo "$TOP/build/guest/${1##*/}${RUNTIME:+-$RUNTIME}"
}

# usage: build_variant VARIANT KERNEL   (strict, or minilnet or lustre and either with -hooks)
build_variant() {
	local host='' arguments=()

	[[ $1 != lustre* ]] || host=$lustre
	[[ $1 != *-hooks ]] || arguments=(TEST_HOOKS=1)
	[ "$action" != bench ] || arguments+=(YARDSTICK=1)
	say "Building the modules ($1, ${2##*/})"
	if [ "$1" = strict ]; then
		scripts/guests/strict-adapter.sh "$2" "$(modules_for "$2")/$1"
		return
	fi
	LUSTRE=$host O=$(modules_for "$2")/$1 build_for "$2" -s "${arguments[@]}" >&2
}

options=(${ONLY:+--only="$ONLY"} ${lustre:+--lustre "$lustre"})
[ "${LONG:-0}" = 0 ] || options+=(--long)
[ "${BASELINE:-0}" = 0 ] || options+=(--baseline)
if [ "$action" = list ]; then
	rig "$@" "${options[@]}"
	exit
fi

[ "${KERNEL:-}" != 64k ] || die "KERNEL=64k boots only beside an x86-64 guest: run 'make test-64k'."
PATH=$(scripts/guests/qemu.sh):$PATH
kernel=$(scripts/guests/guest-kernel.sh)
kernels=("$kernel")
[[ $action != test && ${PROVIDER:-} != siw ]] || scripts/guests/stock-providers.sh "$kernel"
if [[ $(chosen_kernel) == @(debian-6.12|strict) && -z ${C_KERNEL:-} && ${O2IB:-no} == no ]]; then
	options+=(--strict)
elif [[ $action == test-adapters || -n ${ADAPTER:-} ]]; then
	die "the strict adapter cannot be built for this kernel: use KERNEL=strict or KERNEL=debian-6.12."
fi
options+=(--kernel "$kernel" --modules "$(modules_for "$kernel")" --output "$TOP/build")
if [ "$action" = test-64k ]; then
	kernel=$(KERNEL=64k scripts/guests/guest-kernel.sh)
	root=$(scripts/guests/guest-root.sh)
	kernels+=("$kernel")
	options+=(--arm64-kernel "$kernel" --arm64-modules "$(modules_for "$kernel")" --arm64-root "$root")
fi
if [ -n "${C_KERNEL:-}${C_LUSTRE:-}" ]; then
	[[ -n $lustre && -n ${C_LUSTRE:-} ]] ||
		die "the C driver's guests need both LUSTRE and C_LUSTRE: set each to a tree that was built for its kernel."
	kernel=$(KERNEL=${C_KERNEL:-${KERNEL:-}} scripts/guests/guest-kernel.sh)
	options+=(--c-kernel "$kernel" --c-lustre "$(realpath -m "$C_LUSTRE")")
fi
options+=(${RELEASE:+--release "$release"} ${JOBS:+--jobs "$JOBS"} ${ACCEL:+--accel "$ACCEL"})
options+=(${PROVIDER:+--provider "$PROVIDER"} ${SEED:+--seed "$SEED"} ${MINUTES:+--minutes "$MINUTES"})
options+=(${TIMES:+--times "$TIMES"} ${ADAPTER:+--adapter "$ADAPTER"} ${FAULTS:+--faults "$FAULTS"})
options+=(${PASSED:+--passed "$PASSED"})
[ "${PROFILE:-0}" = 0 ] || options+=(--profile)
[ "${V:-0}" = 0 ] || options+=(--verbose)
if [[ ${KERNEL:-} == @(debug|kcsan) ]]; then
	options+=(--checkers "$KERNEL" --memory 2048 --patience 10)
	[ "$action" = soak ] || CPUS=${CPUS:-2}
	JITTER=${JITTER:-50}
fi
options+=(${CPUS:+--cpus "$CPUS"} ${JITTER:+--jitter "$JITTER"})

[[ $action != @(test|test-adapters|bench) ]] || cargo build --quiet --locked --package peer
[[ $action != @(test|bench|shell) ]] || tool_for_tests build
if [ "$action" = bench ]; then
	mkdir -p "$(modules_for "${kernels[0]}")"
	cc -O2 -Wall -Werror -shared -fPIC -o "$(modules_for "${kernels[0]}")/tally.so" tests/rig/src/bench/tally.c
fi
variants=$(rig "$@" "${options[@]}" --print-builds)
for variant in $variants; do
	for kernel in "${kernels[@]}"; do
		build_variant "$variant" "$kernel"
	done
done
rig "$@" "${options[@]}"
