#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Builds the rig and the modules that one of its commands needs, then runs it.
#
# usage: rig.sh test|demo|shell|capture|list [OPTION...]
#
# "make help" describes the variables that it reads.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

lustre=${LUSTRE:+$(realpath -m "$LUSTRE")}
cd "$TOP"

rig() {
	cargo run --quiet --locked --package rig -- "$@"
}

# Builds one variant: minilnet or lustre, and either with -hooks.
build_variant() {
	local output=$modules/$1 host='' arguments=()

	[[ $1 != lustre* ]] || host=$lustre
	[[ $1 != *-hooks ]] || arguments=(TEST_HOOKS=1)
	say "Building the modules ($1)"
	KDIR=$kernel LUSTRE=$host O=$output scripts/build-module.sh -s "${arguments[@]}" >&2
}

options=(${ONLY:+--only "$ONLY"} ${lustre:+--lustre "$lustre"})
[ "${BASELINE:-0}" = 0 ] || options+=(--baseline)
if [ "$1" = list ]; then
	rig "$@" "${options[@]}"
	exit
fi

kernel=$(scripts/guest-kernel.sh)
modules=$TOP/build/guest/${kernel##*/}
options+=(--kernel "$kernel" --modules "$modules" --output "$TOP/build")
options+=(${JOBS:+--jobs "$JOBS"} ${ACCEL:+--accel "$ACCEL"})
[ "${V:-0}" = 0 ] || options+=(--verbose)
if [ "${KERNEL:-}" = debug ]; then
	options+=(--memory 3072 --patience 10)
	CPUS=${CPUS:-4}
fi
options+=(${CPUS:+--cpus "$CPUS"})

variants=$(rig "$@" "${options[@]}" --print-builds)
for variant in $variants; do
	build_variant "$variant"
done
rig "$@" "${options[@]}"
