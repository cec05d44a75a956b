#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Checks every source file. A warning is a failure.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$TOP"

kernel=$(scripts/guest-kernel.sh)
mapfile -t rust_files < <(find rust -name '*.rs')
mapfile -t c_files < <(find include rust -name '*.[ch]')

# usage: clippy_modules NAME [VARIABLE=VALUE...]
clippy_modules() {
	KDIR=$kernel LUSTRE='' O=build/lint/${kernel##*/}/$1 \
		scripts/build-module.sh CLIPPY=1 KRUSTFLAGS=-Dwarnings KCFLAGS=-Werror "${@:2}"
}

# Every allocation must pass the fault point in gfp(). The checking DMA layer is the device's part.
allocations() {
	! grep -rn GFP_KERNEL rust/{lnd,lnet,rdma,support} --exclude=memory.rs --exclude-dir=check
}

# Clippy overlooks assertions, shifts and the like. Each panic that is left in the object names its
# file, as does the warning in strays.rs.
panics() {
	local names

	names=$("llvm-strings-$LLVM_VERSION" "build/lint/${kernel##*/}/normal/rust/ko2iblnd.o") &&
		grep -q '/strays\.rs$' <<<"$names" &&
		! grep -E 'rust/(ko2iblnd|(lnd|lnet|proto|rdma|support)/.*)\.rs$' <<<"$names" | grep -v '/strays\.rs$'
}

check lint/allocations allocations
check lint/rustfmt rustfmt --check --edition 2021 "${rust_files[@]}"
check lint/shellcheck shellcheck -x scripts/*.sh scripts/debian/{dkms.conf,*.postinst,*.prerm,kernel-hook} .ci/run
check lint/checkpatch "$kernel/source/scripts/checkpatch.pl" --no-tree --terse --show-types --file "${c_files[@]}"
check lint/clippy-host cargo clippy --locked --workspace --all-targets -- -D warnings
check lint/clippy-modules clippy_modules normal
check lint/rustdoc scripts/describe.sh doc
check lint/panics panics
check lint/clippy-modules-with-hooks clippy_modules hooks TEST_HOOKS=1 YARDSTICK=1
totals "$passed" "$failed" 0
