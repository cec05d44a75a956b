#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Translates a kernel's .config into rustc's options, one to a line, for the
# private runtime. It names each option that Rust code cannot follow, and stops
# unless the kernel's own Rust goes without it too.
#
# usage: rust-flags.sh KDIR
#
# The first line names the built-in target, and the second the LLVM features to
# add to it. rustc takes those without a warning only from a target's own file.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"
export RUSTC_BOOTSTRAP=1

kernel=$1
features=
flags=(
	-Cpanic=abort -Copt-level=2 -Ccodegen-units=1 -Coverflow-checks=y -Cdebug-assertions=n
	-Crelocation-model=static -Csymbol-mangling-version=v0 -Zfunction-sections=n -Zplt=y
)

# Prints the first of these options that is set.
enabled() {
	local option

	for option; do
		[ "$(kernel_config "$kernel" "$option")" != y ] || { echo "CONFIG_$option" && return; }
	done
	return 1
}

# usage: refuse WHY OPTION...
refuse() {
	local option

	! option=$(enabled "${@:2}") ||
		die "the kernel in $kernel has $option, $1: use a kernel without it, or keep Lustre's C driver."
}

# Adds the first of the spellings that this rustc knows, if one of the options is set.
#
# usage: follow 'OPTION...' SPELLING...
follow() {
	local options option flag

	read -ra options <<<"$1"
	option=$(enabled "${options[@]}") || return 0
	for flag in "${@:2}"; do
		if "${RUSTC:-rustc}" --target "$target" "${flags[@]}" "$flag" --print sysroot &>/dev/null; then
			flags+=("$flag")
			return
		fi
	done
	die "the kernel in $kernel has $option, and this rustc has no $2: use rustc $RUSTC_OLDEST or later."
}

x86_64() {
	local padding

	target=x86_64-unknown-none
	flags+=(-Ccode-model=kernel -Cno-redzone=y -Cforce-unwind-tables=n)
	# An old objtool cannot follow LLVM's jump tables, and with IBT they lack landing pads.
	follow X86_64 -Cjump-tables=n -Zno-jump-tables
	! enabled {,MITIGATION_}RETPOLINE >/dev/null ||
		features+=,+retpoline-external-thunk,+retpoline-indirect-branches,+retpoline-indirect-calls
	follow 'RETPOLINE MITIGATION_RETPOLINE' \
		-Zindirect-branch-cs-prefix -Zllvm-module-flag=indirect_branch_cs_prefix:u32:1:override
	follow 'RETHUNK MITIGATION_RETHUNK' -Zfunction-return=thunk-extern
	! enabled {,MITIGATION_}SLS >/dev/null || features+=,+harden-sls-ijmp,+harden-sls-ret
	follow X86_KERNEL_IBT -Zcf-protection=branch
	padding=$(kernel_config "$kernel" FUNCTION_PADDING_BYTES)
	follow 'CALL_PADDING CALL_THUNKS' "-Zpatchable-function-entry=$padding,$padding"
}

arm64() {
	target=aarch64-unknown-none-softfloat
	refuse "and this driver is built little-endian only" CPU_BIG_ENDIAN
	if enabled ARM64_BTI_KERNEL >/dev/null; then
		follow ARM64_BTI_KERNEL -Zbranch-protection=bti,pac-ret
	elif grep -q ARM64_PTR_AUTH_KERNEL "$kernel/.config"; then
		follow ARM64_PTR_AUTH_KERNEL -Zbranch-protection=pac-ret
	else
		follow ARM64_PTR_AUTH -Zbranch-protection=pac-ret
	fi
	follow SHADOW_CALL_STACK -Zfixed-x18
	enabled DYNAMIC_SCS >/dev/null || follow SHADOW_CALL_STACK -Zsanitizer=shadow-call-stack
	# With DYNAMIC_SCS, the kernel finds the instructions to patch in these tables.
	if enabled UNWIND_TABLES >/dev/null; then
		flags+=(-Cforce-unwind-tables=y -Zuse-sync-unwind=n -Zllvm-module-flag=uwtable:u32:2:max)
	else
		flags+=(-Cforce-unwind-tables=n)
	fi
}

refuse "whose type checks Rust code can pass only with the kernel's own Rust support" CFI CFI_CLANG
refuse "whose layouts bindgen cannot see" RANDSTRUCT GCC_PLUGIN_RANDSTRUCT
refuse "which would not erase the stack that Rust code has used" KSTACK_ERASE GCC_PLUGIN_STACKLEAK
case $(enabled X86_64 ARM64) in
CONFIG_X86_64) x86_64 ;;
CONFIG_ARM64) arm64 ;;
*) die "the kernel in $kernel has neither CONFIG_X86_64 nor CONFIG_ARM64: use one that was built with Rust, or keep Lustre's C driver." ;;
esac
follow FRAME_POINTER -Cforce-frame-pointers=y
follow STACKPROTECTOR -{C,Z}stack-protector=strong
for option in INIT_STACK_ALL_ZERO INIT_STACK_ALL_PATTERN ZERO_CALL_USED_REGS; do
	! option=$(enabled $option) ||
		say "$option covers only the module's C: rustc has no such option, for the kernel's own Rust either"
done

alignment=$(kernel_config "$kernel" FUNCTION_ALIGNMENT)
for ((shift = 0; 1 << shift < ${alignment:-0}; shift++)); do :; done
[ $shift = 0 ] || flags+=("-Cllvm-args=-align-all-functions=$shift")

printf '%s\n' "$target" "$features" "${flags[@]}"
