#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Checks every source file. A warning is a failure.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"
lustre=${LUSTRE:+$(realpath -m "$LUSTRE")}
cd "$TOP"

stock=$(scripts/guests/stock-kernel.sh "$STOCK_DEFAULT")
with_rust=$(scripts/guests/build-kernel.sh --prepare x86_64)
mapfile -t rust_files < <(find rust tests tools/ctl/{build.rs,src,tests} -name '*.rs')
mapfile -t c_files < <(find include rust tests -name '*.[ch]')

# A kernel that is only prepared has no list of its symbols.
#
# usage: clippy_modules RUNTIME KERNEL NAME [VARIABLE=VALUE...]
clippy_modules() {
	LUSTRE='' RUNTIME=$1 O=build/lint/${2##*/}/$3 build_strictly "$2" CLIPPY=1 "${@:4}" \
		KBUILD_MODPOST_WARN="$([ -f "$2/.complete" ] || echo 1)"
}

# Lustre was built for the guests' kernel.
lustre_glue() {
	local kernel

	kernel=$(scripts/guests/guest-kernel.sh) &&
		LUSTRE=$lustre O=build/lint/${kernel##*/}/lustre build_strictly "$kernel" TEST_HOOKS=1
}

# Every allocation must pass the fault point in gfp().
allocations() {
	finds_nothing -rn GFP_KERNEL rust/{lnd,lnet,rdma,support} --exclude=memory.rs
}

# Clippy overlooks assertions, shifts and the like. Each panic that is left in the object names its
# file, as does the warning in strays.rs.
panics() {
	local names

	names=$("llvm-strings-$LLVM_VERSION" "build/lint/${with_rust##*/}/normal/rust/ko2iblnd.o") &&
		grep -q '/strays\.rs$' <<<"$names" &&
		finds_nothing -P 'rust/(ko2iblnd|(lnd|lnet|proto|rdma|support)/(?!strays\.rs).*)\.rs$' <<<"$names"
}

# An upcall, LNet's frames, one nested upcall, the deepest call and a provider's frames must fit 16 KiB.
stack() {
	"llvm-objdump-$LLVM_VERSION" -dr --no-show-raw-insn "build/lint/${1##*/}/$2/rust/ko2iblnd.o" |
		awk -v upcall=2560 -v total=6656 -f scripts/test/stack-depth.awk
}

# The kernel's limit for a name is 511 bytes, and objtool adds "__pfx_". The usual cause of a longer
# name is try_for_each or fold on a deeply nested iterator.
symbol_lengths() {
	local names

	names=$("llvm-nm-$LLVM_VERSION" -j build/lint/{"${with_rust##*/}","${stock##*/}"}/{normal,hooks}/rust/ko2iblnd.o) &&
		finds_nothing -E '^.{506}' <<<"$names"
}

check lint/allocations allocations
check lint/rustfmt rustfmt --check --edition 2021 "${rust_files[@]}"
check lint/shellcheck shellcheck -x scripts/{,*/}*.sh scripts/package/dkms.conf tests/rig/src/*/*.sh .ci/run
# The module is built for many kernels.
check lint/checkpatch "$with_rust/source/scripts/checkpatch.pl" --no-tree --terse --show-types --ignore LINUX_VERSION_CODE --file "${c_files[@]}"
check lint/clippy-host cargo clippy --locked --workspace --all-targets -- -D warnings
check lint/clippy-tool tool_for_tests clippy --all-targets -- -D warnings
check lint/clippy-kernel-runtime clippy_modules kernel "$with_rust" normal
check lint/rustdoc scripts/build/describe.sh doc
check lint/panics panics
check lint/clippy-kernel-runtime-with-hooks clippy_modules kernel "$with_rust" hooks TEST_HOOKS=1 YARDSTICK=1
check lint/clippy-private-runtime clippy_modules private "$stock" normal
check lint/clippy-private-runtime-with-hooks clippy_modules private "$stock" hooks TEST_HOOKS=1 YARDSTICK=1
check lint/symbol-lengths symbol_lengths
check lint/stack-kernel-runtime stack "$with_rust" normal
check lint/stack-private-runtime stack "$stock" normal
if [ -n "$lustre" ]; then
	check lint/lustre-glue lustre_glue
	totals "$passed" "$failed" 0
else
	echo "skipped  lint/lustre-glue: rust/helpers/lustre*.c needs Lustre's headers, and LUSTRE is not set"
	totals "$passed" "$failed" 1
fi
