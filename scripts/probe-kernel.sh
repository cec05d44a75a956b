#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Prints a --cfg option for each probe that compiles against the kernel crate.
# Distributions backport, so a kernel's version does not tell.
#
# usage: probe-kernel.sh PROBES SCRATCH RUSTC [OPTION...]
set -eu

probes=$1
scratch=$2
shift 2
trap 'rm -rf "$scratch"' EXIT

compiles() {
	code=$1
	shift
	echo "#![no_std] $code" | "$@" -Zunstable-options --extern kernel --crate-type rlib \
		--cap-lints allow --sysroot /dev/null --emit metadata --out-dir "$scratch" -
}

# A broken toolchain must not pass for an old kernel.
compiles 'pub use kernel::error::Error;' "$@"
if ! compiles 'pub use kernel::{alloc::KVec, ffi::c_char};' "$@" 2>/dev/null; then
	echo "error: this kernel's Rust support is too old: use a recent Linux 6.12, or a later series." >&2
	exit 1
fi
grep '^[a-z]' "$probes" | while read -r name code; do
	if compiles "$code" "$@" 2>/dev/null; then
		echo "--cfg=$name"
	fi
done
