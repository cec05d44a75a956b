#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Prints a --cfg option for each probe that compiles against the kernel crate.
# Distributions backport, so a kernel's version does not tell.
#
# usage: probe-rust.sh PROBES SCRATCH RUSTC [OPTION...]
set -eu

probes=$1
scratch=$2
shift 2
trap 'rm -rf "$scratch"' EXIT

compiles() {
	code=$1
	shift
	echo "#![no_std] $code" | "$@" -Zunstable-options --extern kernel --crate-type rlib \
		--cap-lints allow --emit metadata --out-dir "$scratch" -
}

# A broken toolchain must not pass for an old kernel.
compiles 'pub use kernel::error::Error;' "$@"
grep '^[a-z]' "$probes" | while read -r name code; do
	if compiles "$code" "$@" 2>/dev/null; then
		echo "--cfg=$name"
	fi
done
