#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Builds what the private runtime stands on, core and pin-init, unless that is
# cached. Prints their directory, whose file "flags" has rustc's options.
#
# usage: build-crates.sh KDIR DIRECTORY   (in which to keep them)
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"
use_cached_tools
export RUSTC_BOOTSTRAP=1

rustc=${RUSTC:-rustc}
description=$("$TOP/scripts/build/rust-flags.sh" "$1")
library=${RUST_LIB_SRC:-$("$rustc" --print sysroot)/lib/rustlib/src/rust/library}
# Ubuntu's packages have it only here.
[[ -n ${RUST_LIB_SRC:-} || -d $library || ! -d /usr/src/rustc-$(rustc_version) ]] || library=/usr/src/rustc-$(rustc_version)/library
[ -f "$library/core/src/lib.rs" ] ||
	die "Rust's library source is not in $library: install rust-src $(rustc_version), or set RUST_LIB_SRC to its 'library' directory."

key=$({
	echo "$description"
	"$rustc" -vV
	cat "$0" "$TOP/rust/runtime/crates/Cargo.lock"
} | sha256sum | cut -c1-12)
crates=$2/$key

write_flags() {
	local target features

	{ read -r target && read -r features && cat >"$crates/flags"; } <<<"$description"
	"$rustc" -Zunstable-options --print target-spec-json --target "$target" |
		sed -e '/"is-builtin"/d' -e "/\"features\":/s/\",\$/$features&/" >"$crates/target.json"
	grep -qF -- "$features\"" "$crates/target.json" ||
		die "this rustc describes $target in an unknown way: use another release of it."
	printf '%s\n' -Zunstable-options "--target=$crates/target.json" --sysroot=/dev/null "-L$crates" >>"$crates/flags"
}

# usage: compile NAME ROOT OPTION...
compile() {
	"$rustc" --crate-name "$1" --crate-type rlib --cap-lints allow --out-dir "$crates" "${@:2}"
}

# Only bitcode is kept. What a module uses of it becomes machine code with that module.
for_kernel() {
	compile "$@" "@$crates/flags" -Clinker-plugin-lto
}

macro() {
	"$rustc" --crate-name "$1" --crate-type proc-macro --extern proc_macro --cap-lints allow \
		--out-dir "$crates" "-L$crates" "${@:2}"
}

build_core() {
	local edition

	edition=$(sed -n 's/^edition = "\(.*\)"/\1/p' "$library/core/Cargo.toml")
	for_kernel core "$library/core/src/lib.rs" --edition "$edition" --cfg no_fp_fmt_parse \
		"--remap-path-prefix=$library=library"
	for_kernel compiler_builtins "$TOP/rust/runtime/builtins.rs" --edition 2021
}

# The options are those that Cargo and the build scripts of the locked versions would pass.
build_macros() {
	local bridged=(--edition 2021 --cfg 'feature="proc-macro"' "-L$crates")

	compile unicode_ident "$vendor/unicode-ident/src/lib.rs" --edition 2021
	compile proc_macro2 "$vendor/proc-macro2/src/lib.rs" "${bridged[@]}" --cfg wrap_proc_macro --extern unicode_ident
	compile quote "$vendor/quote/src/lib.rs" "${bridged[@]}" --extern proc_macro2
	macro pinned_init_macro "$vendor/pinned-init-macro/src/lib.rs" --edition 2021 \
		--cfg RUSTC_LINT_REASONS_IS_STABLE --extern proc_macro2 --extern quote
	macro paste "$vendor/paste/src/lib.rs" --edition 2018
}

mkdir -p "$crates"
exec 9>"$crates/.lock"
flock 9
if [ ! -f "$crates/.complete" ]; then
	say "Building core and pin-init once, in $crates"
	vendor=$TOP/vendor
	if [ ! -d "$vendor" ]; then
		vendor=$crates/vendor
		vendor_crates "$TOP/rust/runtime/crates" "$vendor"
	fi
	write_flags
	build_core &
	core=$!
	trap 'wait' EXIT
	build_macros
	wait $core
	for_kernel pinned_init "$vendor/pinned-init/src/lib.rs" --edition 2021 --cfg RUSTC_LINT_REASONS_IS_STABLE \
		--extern paste --extern pinned_init_macro "--remap-path-prefix=$vendor=vendor"
	touch "$crates/.complete"
fi
echo "$crates"
