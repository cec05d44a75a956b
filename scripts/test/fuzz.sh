#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs the fuzz targets, or those that ONLY names, one after another for
# FUZZ_TIME seconds each. Corpora, logs and failing inputs stay in build/fuzz.
set -euo pipefail
shopt -s nullglob
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"
cd "$TOP"

seconds=${FUZZ_TIME:-600}
IFS=, read -ra targets <<<"${ONLY:-decoder,handshake,connection}"

install_cargo_fuzz() {
	[ "$(cargo-fuzz --version 2>/dev/null)" != "cargo-fuzz $CARGO_FUZZ_VERSION" ] || return 0
	say "Building cargo-fuzz $CARGO_FUZZ_VERSION in $CACHE/tools"
	cargo install --debug --locked --root "$CACHE/tools" --version "$CARGO_FUZZ_VERSION" cargo-fuzz ||
		die "Cargo could not install cargo-fuzz: correct what it reports above and try again."
}

fuzz() {
	local target=$1 home=build/fuzz/$1 file

	mkdir -p "$home/corpus"
	for file in tests/proto/tests/captures/*.hex "tests/fuzz/inputs/$target"/*.hex; do
		perl -ne 'print map { chr hex } split unless /^#/' "$file" >"$home/corpus/$(basename "$file" .hex)"
	done
	"target/fuzz/$(rustc --print host-tuple)/release/$target" "$home/corpus" -artifact_prefix="$home/" \
		-max_total_time="$seconds" -max_len=8192 -timeout=30 &>"$home/log" && return
	tail -n 30 "$home/log"
	return 1
}

[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "FUZZ_TIME=$seconds is no time: give a number of seconds above 0."
for target in "${targets[@]}"; do
	[ -f "tests/fuzz/targets/$target.rs" ] || die "'$target' is no fuzz target: name one in tests/fuzz/targets."
done
have cargo || die "Rust is missing: install rustc and cargo with rustup, and put them on PATH."
have "${CXX:-c++}" || die "libFuzzer needs a C++ compiler: install g++."
use_cached_tools
install_cargo_fuzz

for target in "${targets[@]}"; do
	# A sanitizer would need a nightly compiler, and proto has no unsafe code for one to watch.
	cargo fuzz build --fuzz-dir tests/fuzz --target-dir target/fuzz --features libfuzzer \
		--sanitizer none --release --debug-assertions "$target"
	say "Fuzzing the $target for $seconds s"
	check "fuzz/$target" fuzz "$target"
	sed -En 's/^#([0-9]+)\s+DONE +cov: ([0-9]+) .* corp: ([0-9]+).*/         \1 executions, \2 edges, \3 inputs in the corpus/p' \
		"build/fuzz/$target/log"
done
totals "$passed" "$failed" 0
