#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Installs whatever the guests, their kernel and the lint need and this machine
# lacks. It prints nothing when nothing is missing.
#
# usage: setup.sh [--guests] [PACKAGE...]   (further Debian packages)
#
# --guests leaves out what only the lint, the scripted peer and a kernel build need.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"

everything=true
if [ "${1:-}" = --guests ]; then
	shift
	[[ $(chosen_kernel) != debian* || ${PROVIDER:-} = siw ]] || everything=false
fi

PACKAGES=(
	bindgen ca-certificates gcc ibverbs-providers iproute2 kmod libc6-dev libclang1-14 libelf1
	pahole patchelf qemu-system-x86 xz-utils "$@"
)
! $everything || PACKAGES+=(
	bc bison curl flex git libelf-dev libibverbs-dev librdmacm-dev libwrap0 openssh-client perl shellcheck
	"clang-$LLVM_VERSION" "libclang-$LLVM_VERSION-dev" "lld-$LLVM_VERSION" "llvm-$LLVM_VERSION"
)

# conda-forge's rust-src, for the compiler versions that it was checked with.
declare -A RUST_SRC_SHA256=(
	[1.95.0]=a7b1e29ef7ed01394b4df8a74dc26a75b51107cad1a9a3140b784ae12e78c97e
)

apt_get() {
	as_root env DEBIAN_FRONTEND=noninteractive apt-get -q "$@" >&2
}

install_packages() {
	local package missing=()

	have dpkg-query || die "set-up needs Debian: use a Debian 12 machine, or only build, with 'make KDIR=...'."
	for package in "${PACKAGES[@]}"; do
		# shellcheck disable=SC2016 # dpkg-query expands the field name.
		[[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) = installed* ]] ||
			missing+=("$package")
	done
	[ -x /bin/busybox ] || missing+=(busybox-static)
	[ ${#missing[@]} != 0 ] || return 0

	[ "$(id -u)" = 0 ] || have sudo ||
		die "sudo is missing: as root, run 'apt-get install ${missing[*]}'."
	say "Installing ${missing[*]}"
	apt_get update || say "apt could not refresh every package list"
	apt_get install -y --no-install-recommends "${missing[@]}" ||
		die "apt could not install ${missing[*]}: correct what it reports above and try again."
}

add_component() {
	have rustup && say "Asking rustup for $1" && rustup component add "$1" >&2
}

install_linters() {
	cargo fmt --version &>/dev/null || add_component rustfmt ||
		die "rustfmt is missing: install the one that belongs to this rustc."
	cargo clippy --version &>/dev/null || add_component clippy ||
		die "Clippy is missing: install the one that belongs to this rustc."
}

# Debian 12's is too old for the kernel's own Rust.
install_bindgen() {
	[ "$(bindgen --version 2>/dev/null)" != "bindgen $BINDGEN_VERSION" ] || return 0
	say "Building bindgen $BINDGEN_VERSION in $CACHE/tools"
	cargo install --locked --root "$CACHE/tools" --version "$BINDGEN_VERSION" bindgen-cli ||
		die "Cargo could not install bindgen: correct what it reports above and try again."
}

install_library_source() {
	local version sum
	local library=${RUST_LIB_SRC:-$(rustc --print sysroot)/lib/rustlib/src/rust/library}

	[ ! -f "$library/core/src/lib.rs" ] || return 0
	[ -z "${RUST_LIB_SRC:-}" ] ||
		die "RUST_LIB_SRC=$RUST_LIB_SRC has no core/src/lib.rs: correct it or unset it."
	if add_component rust-src; then
		return
	fi
	version=$(rustc_version)
	sum=${RUST_SRC_SHA256[$version]:-}
	if [ -z "$sum" ] || ! have micromamba; then
		die "Rust's library source is missing: install rust-src $version, and set RUST_LIB_SRC to its 'library' directory."
	fi
	say "Installing rust-src $version from conda-forge"
	micromamba create -q -y --no-deps -p "$CACHE/rust-src-$version" -c conda-forge \
		"rust-src[version=$version,sha256=$sum]" >&2 ||
		die "micromamba could not install rust-src $version: install it another way, and set RUST_LIB_SRC to its 'library' directory."
}

if ! rustc --version &>/dev/null || ! have cargo; then
	die "Rust is missing: install rustc and cargo with rustup (1.95.0 is known to work), and put them on PATH."
fi
use_cached_tools
install_packages
install_library_source
if $everything; then
	install_linters
	install_bindgen
fi
