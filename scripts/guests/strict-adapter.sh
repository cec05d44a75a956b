#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Builds DIRECTORY/strict.ko from tests/kmod/strict and the kernel's own rxe.
#
# usage: strict-adapter.sh KERNEL DIRECTORY
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"
use_cached_tools

kernel=$1
out=$(realpath -m "$2")
own=$TOP/tests/kmod/strict
headers=$(kernel_headers "$kernel")
"$TOP/scripts/guests/stock-providers.sh" "$kernel"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp "$kernel"/source/drivers/infiniband/sw/rxe/rxe*.[ch] .
[ "$(kernel_config "$headers" INFINIBAND_ON_DEMAND_PAGING)" = y ] || rm -f rxe_odp.c
objects=(rxe*.c)

# Releases differ in the sign of this length.
sed -i 's/\bint paylen, struct/u32 paylen, struct/' rxe_loc.h rxe_net.c
# The function's declaration stays where its definition was, and both are no longer static.
while read -r name; do
	NAME=$name perl -0pi -e \
		's/^(?:static )?(\w[^\n(;]*[ *])$ENV{NAME}(\([^;{]*\))\n\{/
$1$ENV{NAME}$2;\n$1soft_$ENV{NAME}$2;\n$1soft_$ENV{NAME}$2\n{/m' "${objects[@]}"
	grep -q "soft_$name(" "${objects[@]}" || die "the rxe of Linux $(kernel_release "$headers") has no $name()."
done < <(sed -n 's/^typeof(.*) soft_\(.*\);$/\1/p' "$own/strict.h")
for kind in dev cq qp mr; do
	sed -i "/^struct rxe_$kind {/,/^};/s/^};/\tstruct strict_$kind strict;\n&/" rxe_verbs.h
done

cp "$own"/* .
mkdir -p "$out"
for file in *; do
	cmp -s "$file" "$out/$file" || cp "$file" "$out"
done
compiler=()
[ "$(kernel_config "$headers" CC_IS_CLANG)" != y ] || compiler=(LLVM="-$LLVM_VERSION")
PATH=$kernel/bin:$PATH make -s -j"$(nproc)" -C "$headers" M="$out" "${compiler[@]}" KCFLAGS=-Werror \
	RXE="${objects[*]/%.c/.o}" modules >&2
