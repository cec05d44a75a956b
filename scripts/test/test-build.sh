#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Tests plain "make" against fake kernel and Lustre trees: what it passes to
# Kbuild, and that each wrong input stops it with one sentence.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
kernel=$scratch/case/kernel
lustre=$scratch/case/lustre
output=$scratch/case/output
calls=$scratch/case/calls
root=$scratch/case/root
PATH=$PATH:/usr/sbin:/sbin
unset CC RUSTC BINDGEN O2IB RUNTIME SIGN_KEY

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
		CONFIG_X86_64=y
		CONFIG_RUST=y
		CONFIG_RUSTC_VERSION_TEXT="$(rustc --version)"
		CONFIG_INFINIBAND_ADDR_TRANS=y
	END
	echo KVec >"$kernel/rust/libkernel.rmeta"
	touch "$lustre/config.h"
	echo '#define UTS_RELEASE "7.0.1"' >"$kernel/include/generated/utsrelease.h"
	# shellcheck disable=SC2016 # make expands these.
	printf 'modules:\n\t@echo "%s" >>%s\n' \
		'M=$(M) MO=$(MO) O:$(findstring command,$(origin O)) CC=$(CC) LLVM=$(LLVM) LUSTRE=$(LUSTRE)$(LUSTRE_OBJ:%=,%)$(CRATES:%= private) $(KBUILD_EXTRA_SYMBOLS)' \
		"$calls" >"$kernel/Makefile"
	echo '# KBUILD_EXTMOD_OUTPUT' >>"$kernel/Makefile"
	printf '0x0\tlnet_register_lnd\tlnet\tEXPORT_SYMBOL\n' >"$lustre/Module.symvers"
	lustre_built_for 7.0.1 "$kernel"
}

# usage: lustre_built_for RELEASE DIRECTORY
lustre_built_for() {
	printf 'name=lnet\0srcversion=AB12\0vermagic=%s SMP\0' "$1" >"$lustre/lnet/lnet/lnet.ko"
	echo "S[\"LINUX_OBJ\"]=\"$2\"" >"$lustre/config.status"
}

edit_config() {
	sed -i "$1" "$kernel/.config"
}

build() {
	make -s -C "$TOP" --old-file=tool KDIR="$kernel" LUSTRE="$lustre" O="$output" INSTALL_MOD_PATH="$root" CRATES_DIR="$CACHE/crates" "$@" 2>&1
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
		kbuild_was_called "M=$TOP MO=$output O: CC=clang-$LLVM_VERSION LLVM=-$LLVM_VERSION LUSTRE=$lustre,$lustre $lustre/Module.symvers"
}

test_with_minilnet() {
	local tools="O: CC=clang-$LLVM_VERSION LLVM=-$LLVM_VERSION"

	build LUSTRE= &&
		kbuild_was_called "M=$TOP/tests/kmod/minilnet MO=$output/minilnet $tools LUSTRE= " \
			"M=$TOP MO=$output $tools LUSTRE= $output/minilnet/Module.symvers"
}

test_gcc_kernel() {
	edit_config '/CLANG\|LLD\|CC_VERSION/d'
	cat >>"$kernel/.config" <<-END
		CONFIG_CC_VERSION_TEXT="gcc (Debian)"
		CONFIG_GCC_VERSION=$(gcc -dumpversion | cut -d. -f1)0100
	END
	build && kbuild_was_called "M=$TOP MO=$output O: CC=gcc LLVM= LUSTRE=$lustre,$lustre $lustre/Module.symvers"
}

test_kernel_that_builds_in_place() {
	sed -i /KBUILD_EXTMOD_OUTPUT/d "$kernel/Makefile"
	build && [ "$output/rust/ko2iblnd.rs" -ef "$TOP/rust/ko2iblnd.rs" ] &&
		kbuild_was_called "M=$output MO= O: CC=clang-$LLVM_VERSION LLVM=-$LLVM_VERSION LUSTRE=$lustre,$lustre $lustre/Module.symvers"
}

# usage: make_headers FLAVOUR...
make_headers() {
	local flavour

	install -D "$lustre/lnet/lnet/lnet.ko" "$root/lib/modules/7.0.1-default/extra/lnet.ko"
	echo extra/lnet.ko: >"$root/lib/modules/7.0.1-default/modules.dep"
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
	build && grep ",$lustre/x86_64/default " "$calls"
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
	mkdir -p "$root/lib/modules/7.0.1"
	echo "$1: other/dependency.ko" >"$root/lib/modules/7.0.1/modules.dep"
}

# usage: make_ofed DIRECTORY RELEASE
make_ofed() {
	install -D /dev/null "$1/include/rdma/rdma_cm.h"
	touch "$1/Module.symvers"
	echo "KVERSION=$2" >"$1/configure.mk.kernel"
}

test_ofed_is_found() {
	local ofed

	ofed=$root/usr/src/ofa_kernel/$(uname -m)/7.0.1
	rdma_core_is updates/dkms/ib_core.ko
	install -D "$lustre/lnet/lnet/lnet.ko" "$root/lib/modules/7.0.1/updates/dkms/ib_core.ko"
	make_ofed "$root/usr/src/ofa_kernel/default" 6.12.0
	make_ofed "$ofed" 7.0.1
	build && grep " $ofed/Module.symvers" "$calls"
}

test_ofed_without_headers() {
	rdma_core_is updates/dkms/ib_core.ko.xz
	stops_with "uses an external OFED (updates/dkms/ib_core.ko.xz)"
}

test_ofed_for_other_release() {
	make_ofed "$scratch/case/ofed" 6.12.0
	stops_with "is not an OFED that was built for Linux 7.0.1" O2IB="$scratch/case/ofed"
}

# An OFED for Linux 7.0.0 whose modules serve 7.0.1, and headers that give this version to one of their symbols.
#
# usage: make_weak_ofed CRC
make_weak_ofed() {
	local modules=$root/lib/modules/7.0.1

	ofed=$root/usr/src/ofa_kernel/$(uname -m)/7.0.0
	make_ofed "$ofed" 7.0.0
	printf '%s\t%s\tib_core\tEXPORT_SYMBOL\n' 0x00000011 ib_create_qp "$1" ib_modify_qp >"$ofed/Module.symvers"
	install -D "$lustre/lnet/lnet/lnet.ko" "$modules/weak-updates/ib_core.ko"
	gcc -c -x c -o "$modules/weak-updates/rdma_cm.ko" - <<-END
		const struct { long crc; char name[56]; } versions[] __attribute__((section("__versions"))) = {
			{ 0x11, "ib_create_qp" }, { 0x22, "ib_modify_qp" }, { 0x33, "kfree" } };
	END
	printf 'weak-updates/%s.ko:\n' ib_core rdma_cm >"$modules/modules.dep"
}

test_ofed_through_weak_updates() {
	make_weak_ofed 0x00000022
	build && build O2IB="$ofed" && [ "$(grep -c " $ofed/Module.symvers" "$calls")" = 2 ]
}

test_ofed_with_other_symbol_versions() {
	make_weak_ofed 0x00000023
	stops_with "uses an external OFED" && stops_with "is not an OFED that was built" O2IB="$ofed"
}

test_dkms_module_is_found_in_each_layout() {
	local modules=$root/lib/modules/7.0.1 file

	for file in updates/dkms/$PACKAGE.ko extra/$PACKAGE.ko.xz updates/$PACKAGE.ko.zst; do
		rm -rf "$modules"
		install -D /dev/null "$modules/$file"
		INSTALL_MOD_PATH=$root "$TOP/scripts/dkms.sh" link 7.0.1 &&
			[ "$modules/$PACKAGE/ko2iblnd.ko${file##*.ko}" -ef "$modules/$file" ] || return
	done
}

test_install_is_on_the_path_of_sudo() {
	local shortcut=$root/usr/sbin/ko2iblndctl

	install -D "$lustre/lnet/lnet/lnet.ko" "$output/ko2iblnd.ko"
	mkdir "$output/share" && (cd "$output" && touch ko2iblndctl && cd share && touch "${TOOL_FILES[@]##*/}") || return
	build install && [ -x "$root$(readlink "$shortcut")" ] && build uninstall && [ ! -L "$shortcut" ] || return
	# A package's link stays.
	ln -s /etc/alternatives/ko2iblndctl "$shortcut"
	build install && build uninstall && [ "$(readlink "$shortcut")" = /etc/alternatives/ko2iblndctl ]
}

# usage: make_module FILE RELEASE MODINFO [CRC]   (it imports kfree with that version)
make_module() {
	mkdir -p "${1%/*}"
	gcc -c -x c -o "$1" - <<-END
		const char info[] __attribute__((section(".modinfo"))) = "vermagic=$2 SMP\\0$3";
		const struct { long crc; char name[56]; } versions[] __attribute__((section("__versions"))) = {
			{ ${4:-0x33}, "kfree" } };
		extern char kfree[];
		void *use = kfree;
	END
}

# A later kernel, to which weak-modules has linked the Lustre of Linux 7.0.1.
#
# usage: update_kernel RELEASE CRC [LNET_SRCVERSION]
update_kernel() {
	local modules=$root/lib/modules/$1

	mkdir -p "$root"/{etc,lib}/depmod.d
	echo 'search updates extra built-in weak-updates' >"$root/etc/depmod.d/dist.conf"
	echo "override ko2iblnd * weak-updates/$PACKAGE" >"$root/lib/depmod.d/$PACKAGE.conf"
	make_module "$root/lib/modules/7.0.1/$PACKAGE/ko2iblnd.ko" 7.0.1 lnet_srcversion=AB12
	make_module "$modules/weak-updates/lustre/lnet.ko" 7.0.1 "srcversion=${3:-AB12}"
	make_module "$modules/weak-updates/lustre/ko2iblnd.ko" 7.0.1 ''
	touch "$modules"/modules.{order,builtin,builtin.modinfo}
	printf '%s\tkfree\tvmlinux\tEXPORT_SYMBOL\n' "$2" | gzip >"$modules/symvers.gz"
	INSTALL_MOD_PATH=$root run_depmod "$1"
}

# usage: driver_comes_from RELEASE DIRECTORY WARNINGS [ARGUMENT]
driver_comes_from() {
	local said

	said=$(INSTALL_MOD_PATH=$root "$TOP/scripts/package/weak-updates.sh" "${@:4}" 2>&1) || return
	echo "it said: $said"
	[ "$(grep -c "Linux $1 will run Lustre's C driver" <<<"$said")" = "$3" ] &&
		[ "$(INSTALL_MOD_PATH=$root installed_module "$1" ko2iblnd)" = "$2/ko2iblnd.ko" ]
}

test_weak_update_comes_and_goes() {
	update_kernel 7.0.2 0x00000033
	driver_comes_from 7.0.2 "weak-updates/$PACKAGE" 0 && driver_comes_from 7.0.2 "weak-updates/$PACKAGE" 0 &&
		driver_comes_from 7.0.2 weak-updates/lustre 0 7.0.1
}

test_weak_update_with_other_symbol_versions() {
	update_kernel 7.0.2 0x00000034
	driver_comes_from 7.0.2 weak-updates/lustre 1
}

test_weak_update_of_other_flavour() {
	update_kernel 7.0.2+64k 0x00000033
	driver_comes_from 7.0.2+64k weak-updates/lustre 1
}

test_weak_update_ends_with_its_lustre() {
	update_kernel 7.0.2 0x00000033
	driver_comes_from 7.0.2 "weak-updates/$PACKAGE" 0 || return
	update_kernel 7.0.2 0x00000033 CD34
	driver_comes_from 7.0.2 weak-updates/lustre 1
}

test_own_rdma_stack() {
	rdma_core_is kernel/drivers/infiniband/core/ib_core.ko
	make_ofed "$root/usr/src/ofa_kernel/default" 7.0.1
	build && finds_nothing ofa_kernel "$calls"
}

test_install_unbuilt() {
	stops_with "does not exist" install
}

test_uninstall_nothing() {
	stops_with "nothing is installed for Linux 7.0.1" uninstall
}

test_no_kernel() {
	stops_with "is not a configured kernel" KDIR="$scratch/nothing"
}

# usage: brings_runtime WHY
brings_runtime() {
	stops_with "$1" RUNTIME=kernel && build && grep ' private ' "$calls"
}

test_kernel_without_rust() {
	edit_config '/CONFIG_RUST=/d'
	brings_runtime "has no Rust support"
}

test_kernel_without_rust_metadata() {
	rm "$kernel/rust/libkernel.rmeta"
	brings_runtime "lacks its Rust metadata"
}

test_unknown_runtime() {
	stops_with "RUNTIME=c is unknown" RUNTIME=c
}

test_configuration_that_rust_cannot_follow() {
	local option

	for option in CFI_CLANG RANDSTRUCT GCC_PLUGIN_STACKLEAK; do
		make_trees
		edit_config "s/CONFIG_RUST=/CONFIG_$option=/"
		stops_with "has CONFIG_$option," || return
	done
}

# usage: translates 'OPTION...' TEXT...   (the flags have each text with those options, and none without)
translates() {
	local option text without with

	without=$("$TOP/scripts/build/rust-flags.sh" "$kernel") || return
	for option in $1; do
		echo "CONFIG_$option" >>"$kernel/.config"
	done
	with=$("$TOP/scripts/build/rust-flags.sh" "$kernel") || return
	echo "$with"
	for text in "${@:2}"; do
		[[ $with = *"$text"* && $without != *"$text"* ]] || return
	done
}

test_x86_mitigations() {
	translates MITIGATION_RETPOLINE=y +retpoline-external-thunk &&
		translates RETHUNK=y -Zfunction-return=thunk-extern &&
		translates MITIGATION_SLS=y +harden-sls-ijmp +harden-sls-ret &&
		translates X86_KERNEL_IBT=y -Zcf-protection=branch &&
		translates 'CALL_PADDING=y FUNCTION_PADDING_BYTES=16' -Zpatchable-function-entry=16,16 &&
		translates STACKPROTECTOR=y stack-protector=strong &&
		translates FRAME_POINTER=y -Cforce-frame-pointers=y
}

test_arm64_mitigations() {
	edit_config s/X86_64/ARM64/
	translates ARM64_PTR_AUTH_KERNEL=y pac-ret &&
		translates ARM64_BTI_KERNEL=y =bti,pac-ret &&
		translates SHADOW_CALL_STACK=y -Zfixed-x18 -Zsanitizer=shadow-call-stack
}

test_kernel_without_rdma() {
	edit_config '/INFINIBAND/d'
	stops_with "has no RDMA connection manager"
}

test_other_rustc() {
	edit_config 's/"rustc [^ ]*/"rustc 1.2.3/'
	brings_runtime "compiled by rustc 1.2.3"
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

# Runs one stage of "make qualify", with a shell command in the place of make, and looks for its row.
#
# usage: qualifies_as ROW COMMAND [LUSTRE]
qualifies_as() {
	local copy=$scratch/case/copy

	if [ ! -d "$copy" ]; then
		git init -q "$copy" && cp -a "$TOP/scripts" "$copy" &&
			git -C "$copy" -c user.name=test -c user.email=test@localhost commit -q --allow-empty -m Empty || return
	fi
	printf '#!/bin/sh\n%s\n' "$2" | install -D /dev/stdin "$root/make"
	(PATH=$root:$PATH O=$output ONLY=fuzz LUSTRE=${3:-} MATRIX='' setsid -w "$copy/scripts/test/qualify.sh" || true) | tee /dev/stderr | grep -cxF "| fuzz | $1 |"
}

test_qualify_resumes() {
	qualifies_as '- | 0 | - | unfinished' 'kill 0' &&
		qualifies_as '3 | 0 | 1 | passed' 'echo 3 passed, 0 failed, 1 skipped' &&
		AGAIN=1 qualifies_as '3 | 0 | 1 | passed' false
}

test_qualify_keeps_a_failure() {
	qualifies_as '- | 1 | - | FAILED' 'echo FAILED once; kill 0' &&
		qualifies_as '0 | 2 | 0 | FAILED' false &&
		AGAIN=1 qualifies_as '3 | 2 | 0 | FAILED' 'echo 3 passed, 0 failed, 0 skipped'
}

test_qualify_keeps_its_lustre() {
	qualifies_as '1 | 0 | 0 | passed' true /one &&
		{ qualifies_as '' true /another 2>&1 || true; } | grep 'the stage lustre was first given as .*/one' &&
		qualifies_as '1 | 0 | 0 | passed' true /one
}

for test in $(compgen -A function test_); do
	name=${test#test_}
	make_trees
	check "build/${name//_/-}" "$test"
done
totals "$passed" "$failed" 0
