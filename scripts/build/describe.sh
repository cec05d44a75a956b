#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Describes the module's Rust, as it is built on the kernel's own crates: to a
# reader with rustdoc, or to an editor with rust-project.json.
#
# usage: describe.sh doc|rust-analyzer
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"
use_cached_tools
cd "$TOP"

kernel=$(scripts/guests/build-kernel.sh --prepare x86_64)
output=$TOP/build/describe/${kernel##*/}
export KDIR=$kernel O=$output LUSTRE='' RUNTIME=kernel O2IB=no KBUILD_MODPOST_WARN=1

if [ "$1" = doc ]; then
	scripts/build/build-module.sh -s DOC="$TOP/build/doc"
	say "Made build/doc/ko2iblnd/index.html"
	exit
fi

scripts/guests/setup.sh jq python3
scripts/build/build-module.sh -s TEST_HOOKS=1
make -s -C "$kernel" M="$TOP/tests/kmod/minilnet" MO="$output/minilnet" LLVM="-$LLVM_VERSION" rust-analyzer
[ -f "$output/minilnet/rust-project.json" ] ||
	die "this kernel wrote rust-project.json elsewhere: use Linux 6.13 or later."

# The kernel's generator finds minilnet, but no crate whose Kbuild is in another directory.
jq --arg top "$TOP" --arg output "$output" --rawfile features "$output/features" '
	(.crates[-1]
		| .cfg += ["test_hooks"] + [$features | scan("has_\\w+")]
		| .source = {include_dirs: [$top + "/rust", $top + "/tests/kmod", $output], exclude_dirs: []}
		| .env += {
			MINILNET_OBJ: ($output + "/minilnet"),
			KO2IBLND_BINDINGS: ($output + "/rust/bindings_generated.rs")
		}) as $minilnet
	| .crates[-1] = $minilnet
	| .crates += [$minilnet + {display_name: "ko2iblnd", root_module: ($top + "/rust/ko2iblnd.rs")}]
' "$output/minilnet/rust-project.json" >rust-project.json
say "Made rust-project.json"
