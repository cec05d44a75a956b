#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Builds $O/ko2iblnd.ko for the kernel in $KDIR, with that kernel's compilers.
# The host is Lustre's built tree or installed headers in $LUSTRE, or else
# $O/minilnet/minilnet.ko, which is built first. Arguments go to Kbuild, as in
# TEST_HOOKS=1 or CLIPPY=1.
#
# CC, RUSTC and BINDGEN name tools that are not found by their usual names.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
PATH=$CACHE/tools/bin:$PATH

config() {
	kernel_config "$kernel" "$1"
}

choose_arch() {
	if [ "$(config X86_64)" = y ]; then
		arguments+=(ARCH=x86_64)
	elif [ "$(config ARM64)" = y ]; then
		arguments+=(ARCH=arm64)
	fi
}

# Prints "clang 19" or "gcc 12". The command may have a wrapper, like ccache.
identify_cc() {
	local command

	read -ra command <<<"$1"
	"${command[@]}" -E -P -x c - 2>/dev/null <<-END | grep .
		#ifdef __clang__
		clang __clang_major__
		#else
		gcc __GNUC__
		#endif
	END
}

choose_cc() {
	local family=gcc major text candidate candidates

	[ "$(config CC_IS_CLANG)" != y ] || family=clang
	major=$(config "${family^^}_VERSION")
	major=$((major / 10000))
	text=$(config CC_VERSION_TEXT)
	candidates=("$family-$major" "$family")
	[ $family = clang ] || candidates=("${text%% *}" "${candidates[@]}")
	[ -z "${CC:-}" ] || candidates=("$CC")

	for candidate in "${candidates[@]}"; do
		[ "$(identify_cc "$candidate")" = "$family $major" ] || continue
		arguments+=(CC="$candidate")
		if [ "$(config LD_IS_LLD)" = y ]; then
			if have "ld.lld-$major"; then
				arguments+=(LLVM="-$major")
			else
				arguments+=(LLVM=1)
			fi
		fi
		return
	done
	die "the kernel was compiled by $family $major, and no such compiler was found${CC:+ in CC=$CC}: install $family-$major, or set CC to it."
}

choose_rustc() {
	local wanted found

	wanted=$(config RUSTC_VERSION_TEXT)
	found=$("${RUSTC:-rustc}" --version 2>/dev/null) || found="no rustc"
	[ "$found" = "$wanted" ] ||
		die "the kernel was compiled by $wanted, but $found was found: install the kernel's rustc, and put it on PATH or in RUSTC."
	arguments+=(RUSTC="${RUSTC:-rustc}")
}

choose_bindgen() {
	have "${BINDGEN:-bindgen}" ||
		die "bindgen is missing: run 'cargo install --locked --version $BINDGEN_VERSION bindgen-cli', or set BINDGEN to it."
	arguments+=(BINDGEN="${BINDGEN:-bindgen}")
}

# Lustre's package has a directory for each architecture and kernel flavour.
choose_headers() {
	local flavours flavour release

	release=$(kernel_release "$kernel")
	flavours=("$lustre"/*/*/Module.symvers)
	for flavour in "${flavours[@]%/*}"; do
		[[ ${#flavours[@]} != 1 && $release != *-"${flavour##*/}" ]] || configuration=$flavour
	done
	[ -f "$configuration/config.h" ] ||
		die "LUSTRE=$lustre has no headers for Linux $release: install those of its flavour, or name a built Lustre tree."
	[ -f "$lustre/linux/libcfs/libcfs.h" ] ||
		die "the headers in LUSTRE=$lustre lack libcfs, as those of Lustre 2.17.0 do: name a built Lustre tree instead."
}

check_tree() {
	local module=$lustre/lnet/lnet/lnet.ko release theirs built_in
	local advice="configure it with --with-linux-obj=$kernel and build it again"

	if [ ! -f "$lustre/config.h" ] || [ ! -f "$module" ] ||
		! grep -qsw lnet_register_lnd "$lustre/Module.symvers"; then
		die "LUSTRE=$lustre is not a built Lustre tree, nor its installed headers: configure a tree with --with-linux-obj=$kernel and run make in it."
	fi

	release=$(kernel_release "$kernel")
	theirs=$(module_release "$module")
	[ "$theirs" = "$release" ] ||
		die "LUSTRE=$lustre was built for Linux $theirs, not $release: $advice."

	# Two configurations of one release lay out their structures differently.
	built_in=$(sed -n 's/^S\["LINUX_OBJ"\]="\(.*\)"$/\1/p' "$lustre/config.status" 2>/dev/null) || true
	if [ -f "$built_in/.config" ] && ! cmp -s "$built_in/.config" "$kernel/.config"; then
		die "LUSTRE=$lustre was built for another configuration of Linux $release, in $built_in: $advice."
	fi
}

# usage: kbuild DIRECTORY OUTPUT [VARIABLE=VALUE...]   (DIRECTORY is within the checkout)
kbuild() {
	local places=(M="$TOP$1" MO="$2")

	mkdir -p "$2"
	# Before Linux 6.13, Kbuild builds only beside the sources. So those are linked into place.
	if ! grep -qs KBUILD_EXTMOD_OUTPUT "$kernel/Makefile" "$kernel/source/Makefile"; then
		cp -rsf "$TOP"/{Kbuild,VERSION,include,rust,scripts} "$output"
		places=(M="$output$1")
		[ -z "$1" ] || ln -sft "$2" "$output$1"/{minilnet.ko,Module.symvers}
	fi
	make --no-print-directory -j"$(nproc)" -C "$kernel" "${places[@]}" "${arguments[@]}" "${@:3}" modules
}

kernel=$(realpath -m "${KDIR:?}")
output=$(realpath -m "${O:-$TOP/build}")
lustre=${LUSTRE:+$(realpath -m "$LUSTRE")}
arguments=("$@")

# Kbuild writes a Makefile into the output directory.
[ "$output" != "$TOP" ] || die "O=$O is the checkout itself: name another directory, or leave O out."
"$TOP/scripts/check-kernel.sh"
choose_arch
choose_cc
choose_rustc
choose_bindgen

if [ -n "$lustre" ]; then
	configuration=$lustre
	if [ ! -f "$lustre/configure.ac" ] && compgen -G "$lustre/*/*/Module.symvers" >/dev/null; then
		choose_headers
	else
		check_tree
	fi
	symbols=$configuration/Module.symvers
	arguments+=(LUSTRE_OBJ="$configuration")
else
	kbuild /rust/minilnet "$output/minilnet"
	symbols=$output/minilnet/Module.symvers
fi
kbuild '' "$output" LUSTRE="$lustre" KBUILD_EXTRA_SYMBOLS="$symbols"
say "Built $output/ko2iblnd.ko for ${lustre:-minilnet}"
