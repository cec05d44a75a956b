# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# Versions, cache layout and helpers shared by the scripts. Source it.

LINUX_VERSION=7.0.13
LINUX_SHA256=a4bc45a075f9857bcfba83879d56cae0f6f0a9c50411b3a15297682ff0c1be10
LLVM_VERSION=19
BINDGEN_VERSION=0.72.1

TOP=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${KO2IBLND_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ko2iblnd}

say() {
	echo "==> $*" >&2
}

die() {
	echo "error: $*" >&2
	exit 1
}

rustc_version() {
	"${RUSTC:-rustc}" --version | cut -d' ' -f2
}

# Makes the tools that set-up put in the cache visible to Kbuild.
use_cached_tools() {
	local library

	library=$CACHE/rust-src-$(rustc_version)/lib/rustlib/src/rust/library
	export PATH=$CACHE/tools/bin:$PATH:/usr/sbin:/sbin
	if [ -z "${RUST_LIB_SRC:-}" ] && [ -d "$library" ]; then
		export RUST_LIB_SRC=$library
	fi
}
