#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Builds $O/ko2iblndctl, with its manual page and completions in $O/share. It is
# for the architecture of the kernel in $KDIR, or else of this machine.
#
# usage: build-tool.sh [build|test|clippy [OPTION...]]   (a command of Cargo)
#
# It is linked statically if the C library allows, and then runs on any distribution.
# PORTABLE=1 insists that it runs on RHEL 8.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"

RHEL_8_GLIBC=2.28

output=$(realpath -m "${O:-$TOP/build}")
source=$TOP/tools/ctl
cargo=${CARGO:-cargo}
arch=$(target_arch)
target=$arch-unknown-linux-gnu

version=$("$cargo" --version 2>/dev/null | cut -d' ' -f2) || true
if [ -z "$version" ] || is_older "$version" "$RUSTC_OLDEST"; then
	die "ko2iblndctl needs Cargo $RUSTC_OLDEST or later: install the one that belongs to your rustc, and name it with CARGO."
fi

linker=cc
if [ "$arch" != "$(uname -m)" ]; then
	linker=${CROSS_COMPILE:-$arch-linux-gnu-}gcc
	if ! have "$linker" || [ ! -d "$("${RUSTC:-rustc}" --print target-libdir --target "$target")" ]; then
		die "ko2iblndctl for $arch needs $linker and Rust's library for $target: install them, or build on such a machine."
	fi
fi
export RUSTFLAGS="-Clinker=$linker"
if [[ $("$linker" -print-file-name=libc.a) == /* ]]; then
	RUSTFLAGS+=' -Ctarget-feature=+crt-static'
elif [ "${PORTABLE:-0}" != 0 ] && is_older $RHEL_8_GLIBC "$(getconf GNU_LIBC_VERSION | cut -d' ' -f2)"; then
	die "a packaged ko2iblndctl must be linked statically: install glibc-static, or on SLES glibc-devel-static."
fi

options=(--quiet --locked --release --target "$target" --manifest-path "$source/Cargo.toml")
[ ! -d "$source/vendor" ] ||
	options+=(--offline --config 'source.crates-io.replace-with="packed"' --config "source.packed.directory='$source/vendor'")
export CARGO_TARGET_DIR=${TOOL_BUILD_DIR:-$output/cargo} COMMIT=${COMMIT:-$(source_commit)}
export SHARE_DIR=$CARGO_TARGET_DIR/share
[ "${1:-build}" = build ] || exec "$cargo" "$1" "${options[@]}" "${@:2}"

"$cargo" build "${options[@]}" ||
	die "Cargo could not build ko2iblndctl: correct what it reports above. The archive of 'make dist' builds without a network."
install -C -D "$CARGO_TARGET_DIR/$target/release/ko2iblndctl" "$output/ko2iblndctl"
install -C -D -m 644 -t "$output/share" "$SHARE_DIR"/*
say "Built $output/ko2iblndctl"
