# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# Versions, cache layout and helpers shared by the scripts. Source it.

PACKAGE=ko2iblnd-rust

# The guests' kernels: a release of each series, and the checksum of Debian's source archive.
LINUX_DEFAULT=7.0
LINUX_RELEASES=(
	"6.12.107 efc76d3c78a5d65f42724118c437d11db1c9f6309a5f024ee9a8b1978fdc6919"
	"6.18.15 fdf4c4d487c95b17a41cb38003faef86669e532a44fe702eb31a3390b6a60cca"
	"7.0.13 a4bc45a075f9857bcfba83879d56cae0f6f0a9c50411b3a15297682ff0c1be10"
	"7.2.12 f348e721511f17dc41343b147ab0252382a62d3c4633ff88007b025bd99ce71d"
)
LINUX_SERIES=("${LINUX_RELEASES[@]%.*}")
# These run only minilnet, and build faster without Lustre's options.
LINUX_WITHOUT_LUSTRE=(6.18 7.2)
LLVM_VERSION=19
BINDGEN_VERSION=0.72.1
CARGO_FUZZ_VERSION=0.13.2

TOP=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${KO2IBLND_CACHE:-${XDG_CACHE_HOME:-${HOME:-}/.cache}/ko2iblnd}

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

have() {
	command -v "$1" >/dev/null
}

as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	else
		sudo "$@"
	fi
}

debian_mirror() {
	# shellcheck disable=SC2016 # apt expands the field names.
	apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p
}

# usage: kernel_config KDIR OPTION   (its value, without quotes)
kernel_config() {
	sed -n "s/^CONFIG_$2=\"\{0,1\}\([^\"]*\)\"\{0,1\}\$/\1/p" "$1/.config"
}

# Prints nothing for a directory that is no built kernel.
kernel_release() {
	sed -n 's/^#define UTS_RELEASE "\(.*\)"/\1/p' "$1/include/generated/utsrelease.h" 2>/dev/null || true
}

# usage: module_field MODULE NAME   (a line for each value that modinfo has)
module_field() {
	tr '\0' '\n' <"$1" | LC_ALL=C sed -n "s/^$2=//p"
}

# The kernel release that a module was built for.
module_release() {
	module_field "$1" vermagic | cut -d' ' -f1
}

# An external stack has other structures than the kernel's headers describe.
refuse_ofed() {
	local index=${INSTALL_MOD_PATH:-}/lib/modules/$1/modules.dep core

	[ -f "$index" ] || return 0
	core=$(sed -En 's#^([^:]*/ib_core\.ko[^:]*):.*#\1#p' "$index")
	[[ -z $core || $core = kernel/* ]] ||
		die "Linux $1 uses an external OFED stack ($core), and this module is built only for the kernel's own: remove that stack, or keep Lustre's C driver."
}

# Prints the counts of a stage of the tests, and fails if any test did.
totals() {
	echo "$1 passed, $2 failed, $3 skipped"
	[ "$2" = 0 ]
}

passed=0
failed=0

# Runs a command as one test. Its output is shown only if it fails.
check() {
	local title=$1 transcript

	shift
	if transcript=$("$@" 2>&1); then
		echo "ok       $title"
		passed=$((passed + 1))
	else
		echo "FAILED   $title"
		echo "    ${transcript//$'\n'/$'\n'    }"
		failed=$((failed + 1))
	fi
}

# Variables from our make's command line, O= above all, must not reach Kbuild's.
unset MAKEFLAGS MAKELEVEL MAKEOVERRIDES MFLAGS
