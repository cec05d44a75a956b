#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Tests plain "make" against fake kernel and Lustre trees: what it passes to
# Kbuild, and that each wrong input stops it with one sentence.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
kernel=$scratch/case/kernel
lustre=$scratch/case/lustre
output=$scratch/case/output
calls=$scratch/case/calls
unset CC RUSTC BINDGEN

# Makes a kernel and a Lustre that fit each other and this machine's tools. The
# kernel's Makefile only records how it was called.
make_trees() {
	rm -rf "$scratch/case"
	mkdir -p "$kernel"/{rust,include/generated} "$lustre/lnet/lnet"
	cat >"$kernel/.config" <<-END
		CONFIG_CC_VERSION_TEXT="clang version $LLVM_VERSION.1.0"
		CONFIG_CC_IS_CLANG=y
		CONFIG_CLANG_VERSION=${LLVM_VERSION}0100
		CONFIG_LD_IS_LLD=y
		CONFIG_RUST=y
		CONFIG_RUSTC_VERSION_TEXT="$(rustc --version)"
		CONFIG_INFINIBAND_ADDR_TRANS=y
	END
	touch "$kernel/rust/libkernel.rmeta" "$lustre/config.h"
	echo '#define UTS_RELEASE "7.0.1"' >"$kernel/include/generated/utsrelease.h"
	# shellcheck disable=SC2016 # make expands these.
	printf 'modules:\n\t@echo "%s" >>%s\n' \
		'M=$(M) MO=$(MO) O:$(findstring command,$(origin O)) CC=$(CC) LLVM=$(LLVM) LUSTRE=$(LUSTRE) $(KBUILD_EXTRA_SYMBOLS)' \
		"$calls" >"$kernel/Makefile"
	echo '# KBUILD_EXTMOD_OUTPUT' >>"$kernel/Makefile"
	printf '0x0\tlnet_register_lnd\tlnet\tEXPORT_SYMBOL\n' >"$lustre/Module.symvers"
	lustre_built_for 7.0.1 "$kernel"
}

# usage: lustre_built_for RELEASE DIRECTORY
lustre_built_for() {
	printf 'name=lnet\0vermagic=%s SMP\0' "$1" >"$lustre/lnet/lnet/lnet.ko"
	echo "S[\"LINUX_OBJ\"]=\"$2\"" >"$lustre/config.status"
}

edit_config() {
	sed -i "$1" "$kernel/.config"
}

build() {
	make -s -C "$TOP" KDIR="$kernel" LUSTRE="$lustre" O="$output" "$@" 2>&1
}

# usage: stops_with TEXT [VARIABLE=VALUE...]
stops_with() {
	local said

	if said=$(build "${@:2}"); then
		echo "make succeeded: $said"
		return 1
	fi
	said=$(grep -v '^make: \*\*\*' <<<"$said")
	echo "make said: $said"
	[[ $said = "error: "*"$1"*": "*. && $said != *$'\n'* && ! -e $calls && ! -e $output ]]
}

kbuild_was_called() {
	diff <(printf '%s\n' "$@") "$calls"
}

test_with_lustre() {
	build LUSTRE="$(realpath --relative-to="$TOP" "$lustre")" &&
		kbuild_was_called "M=$TOP MO=$output O: CC=clang-$LLVM_VERSION LLVM=-$LLVM_VERSION LUSTRE=$lustre $lustre/Module.symvers"
}

test_with_minilnet() {
	local tools="O: CC=clang-$LLVM_VERSION LLVM=-$LLVM_VERSION"

	build LUSTRE= &&
		kbuild_was_called "M=$TOP/rust/minilnet MO=$output/minilnet $tools LUSTRE= " \
			"M=$TOP MO=$output $tools LUSTRE= $output/minilnet/Module.symvers"
}

test_gcc_kernel() {
	edit_config '/CLANG\|LLD\|CC_VERSION/d'
	cat >>"$kernel/.config" <<-END
		CONFIG_CC_VERSION_TEXT="gcc (Debian)"
		CONFIG_GCC_VERSION=$(gcc -dumpversion | cut -d. -f1)0100
	END
	build && kbuild_was_called "M=$TOP MO=$output O: CC=gcc LLVM= LUSTRE=$lustre $lustre/Module.symvers"
}

test_kernel_that_builds_in_place() {
	sed -i /KBUILD_EXTMOD_OUTPUT/d "$kernel/Makefile"
	build && [ "$output/rust/ko2iblnd.rs" -ef "$TOP/rust/ko2iblnd.rs" ] &&
		kbuild_was_called "M=$output MO= O: CC=clang-$LLVM_VERSION LLVM=-$LLVM_VERSION LUSTRE=$lustre $lustre/Module.symvers"
}

# usage: make_headers FLAVOUR...
make_headers() {
	local flavour

	rm -r "$lustre"
	install -D /dev/null "$lustre/linux/libcfs/libcfs.h"
	for flavour; do
		mkdir -p "$lustre/x86_64/$flavour"
		touch "$lustre/x86_64/$flavour"/{config.h,Module.symvers}
	done
}

test_installed_headers() {
	make_headers default rt
	sed -i 's/7.0.1/&-default/' "$kernel/include/generated/utsrelease.h"
	build && grep " $lustre/x86_64/default/Module.symvers" "$calls"
}

test_headers_of_other_flavours() {
	make_headers default rt
	stops_with "has no headers for Linux 7.0.1"
}

test_incomplete_headers() {
	make_headers default
	rm -r "$lustre/linux"
	stops_with "lack libcfs"
}

# usage: rdma_core_is PATH
rdma_core_is() {
	mkdir -p "$scratch/case/root/lib/modules/7.0.1"
	echo "$1: other/dependency.ko" >"$scratch/case/root/lib/modules/7.0.1/modules.dep"
}

test_external_ofed() {
	rdma_core_is updates/dkms/ib_core.ko.xz
	stops_with "uses an external OFED stack (updates/dkms/ib_core.ko.xz)" INSTALL_MOD_PATH="$scratch/case/root"
}

test_own_rdma_stack() {
	rdma_core_is kernel/drivers/infiniband/core/ib_core.ko
	build INSTALL_MOD_PATH="$scratch/case/root"
}

test_install_unbuilt() {
	stops_with "does not exist" install INSTALL_MOD_PATH="$scratch/case/root"
}

test_uninstall_nothing() {
	stops_with "nothing is installed for Linux 7.0.1" uninstall INSTALL_MOD_PATH="$scratch/case/root"
}

test_no_kernel() {
	stops_with "is not a configured kernel" KDIR="$scratch/nothing"
}

test_kernel_without_rust() {
	edit_config '/CONFIG_RUST=/d'
	stops_with "has no Rust support"
}

test_kernel_without_rust_metadata() {
	rm "$kernel/rust/libkernel.rmeta"
	stops_with "lacks its Rust metadata"
}

test_kernel_without_rdma() {
	edit_config '/INFINIBAND/d'
	stops_with "has no RDMA connection manager"
}

test_other_rustc() {
	edit_config 's/"rustc [^ ]*/"rustc 1.2.3/'
	stops_with "compiled by rustc 1.2.3"
}

test_other_clang() {
	edit_config 's/CLANG_VERSION=.*/CLANG_VERSION=990100/'
	stops_with "compiled by clang 99"
}

test_wrong_cc() {
	stops_with "found in CC=gcc" CC=gcc
}

test_no_bindgen() {
	stops_with "bindgen is missing" BINDGEN="$scratch/nothing"
}

test_output_in_checkout() {
	stops_with "is the checkout itself" O=.
}

test_lustre_unbuilt() {
	rm "$lustre/Module.symvers" "$lustre/lnet/lnet/lnet.ko"
	stops_with "is not a built Lustre tree"
}

test_lustre_for_other_release() {
	lustre_built_for 6.12.0 "$scratch/nothing"
	stops_with "was built for Linux 6.12.0, not 7.0.1"
}

test_lustre_for_other_configuration() {
	cp -r "$kernel" "$kernel-debug"
	echo CONFIG_KASAN=y >>"$kernel-debug/.config"
	lustre_built_for 7.0.1 "$kernel-debug"
	stops_with "was built for another configuration"
}

for test in $(compgen -A function test_); do
	name=${test#test_}
	make_trees
	check "build/${name//_/-}" "$test"
done
totals "$passed" "$failed" 0
