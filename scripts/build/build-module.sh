#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Builds $O/ko2iblnd.ko for the kernel in $KDIR, with that kernel's C compiler.
# The host is Lustre's built tree or installed headers in $LUSTRE, or else
# $O/minilnet/minilnet.ko, which is built first unless $LUSTRE is such a directory.
# Arguments go to Kbuild, as in TEST_HOOKS=1 or CLIPPY=1.
#
# "make help" describes O2IB, RUNTIME and SIGN_KEY.
# CC, RUSTC, CARGO and BINDGEN name tools that
# are not found by their usual names. CRATES_DIR keeps core for several builds.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"
use_cached_tools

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
		[[ $candidate != aarch64-*-gcc* || $(uname -m) = aarch64 || -n ${CROSS_COMPILE:-} ]] ||
			arguments+=(CROSS_COMPILE="${candidate%gcc*}")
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

# Prints why the kernel's own crates cannot be used, if they cannot.
lack_of_rust() {
	local wanted

	wanted=$(config RUSTC_VERSION_TEXT)
	if [ "$(config RUST)" != y ]; then
		echo "has no Rust support"
	elif [ ! -f "$kernel/rust/libkernel.rmeta" ]; then
		echo "lacks its Rust metadata"
	elif ! grep -qa KVec "$kernel/rust/libkernel.rmeta"; then
		echo "has Rust support that is too old"
	elif [ "$("$rustc" --version)" != "$wanted" ]; then
		echo "was compiled by $wanted, not $("$rustc" --version)"
	fi
}

choose_runtime() {
	local lack

	"$rustc" --version &>/dev/null ||
		die "rustc is missing: install rustc $RUSTC_OLDEST or later and its library source, and put it on PATH or in RUSTC."
	arguments+=(RUSTC="$rustc")
	lack=$(lack_of_rust)
	case ${RUNTIME:-} in
	'') [ -n "$lack" ] && runtime=private || runtime=kernel ;;
	private) runtime=private ;;
	kernel)
		runtime=kernel
		[ -z "$lack" ] || die "the kernel in $kernel $lack: leave RUNTIME=kernel out, and the module brings its own."
		;;
	*) die "RUNTIME=$RUNTIME is unknown: use kernel or private, or leave it out." ;;
	esac
	[ "$runtime" = kernel ] || ! is_older "$(rustc_version)" "$RUSTC_OLDEST" ||
		die "rustc $(rustc_version) is too old: install $RUSTC_OLDEST or later, and put it on PATH or in RUSTC."
}

choose_bindgen() {
	local bindgen=${BINDGEN:-bindgen} version library

	version=$("$bindgen" --version 2>/dev/null) ||
		die "bindgen is missing: install your distribution's, or run 'cargo install --locked bindgen-cli', or set BINDGEN to it."
	version=${version#* }
	! is_older "$version" "$BINDGEN_OLDEST" ||
		die "bindgen $version is too old: install $BINDGEN_OLDEST or later, and put it on PATH or in BINDGEN."
	# It would take the newest libclang, whose names for anonymous types it cannot read.
	if is_older "$version" 0.62 && [ -z "${LIBCLANG_PATH:-}" ]; then
		for library in /usr/lib/llvm-1[1-5]/lib/libclang-*.so.1; do
			[ ! -f "$library" ] || export LIBCLANG_PATH=$library
		done
	fi
	arguments+=(BINDGEN="$bindgen")
}

# Lustre's package has a directory for each architecture and kernel flavour.
choose_headers() {
	local flavours flavour

	flavours=("$lustre"/*/*/Module.symvers)
	for flavour in "${flavours[@]%/*}"; do
		[[ ${#flavours[@]} != 1 && $release != *-"${flavour##*/}" ]] || configuration=$flavour
	done
	[ -f "$configuration/config.h" ] ||
		die "LUSTRE=$lustre has no headers for Linux $release: install those of its flavour, or name a built Lustre tree."
	[ -f "$lustre/linux/libcfs/libcfs.h" ] || [ -f "$lustre/libcfs/libcfs.h" ] ||
		die "the headers in LUSTRE=$lustre lack libcfs, as those of Lustre 2.17.0 do: name a built Lustre tree instead."
	lnet=$(installed_module "$release" lnet)
	[ -n "$lnet" ] ||
		die "Linux $release has no lnet.ko installed: install the modules that belong to the headers in LUSTRE=$lustre, or name a built Lustre tree."
	lnet=${INSTALL_MOD_PATH:-}/lib/modules/$release/$lnet
}

check_tree() {
	local theirs built_in
	local advice="configure it with --with-linux-obj=$kernel and build it again"

	lnet=$lustre/lnet/lnet/lnet.ko
	if [ ! -f "$lustre/config.h" ] || [ ! -f "$lnet" ] ||
		! grep -qsw lnet_register_lnd "$lustre/Module.symvers"; then
		die "LUSTRE=$lustre is not a built Lustre tree, nor its installed headers: configure a tree with --with-linux-obj=$kernel and run make in it."
	fi

	theirs=$(module_release "$lnet")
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
	if ! grep -qs KBUILD_EXTMOD_OUTPUT "$kernel"/{,source/}Makefile "$(sed -n 's/^include //p' "$kernel/Makefile")"; then
		cp -rsf "$TOP"/{Kbuild,VERSION,include,rust,scripts} "$output"
		mkdir -p "$output/tests"
		# A package has no test modules.
		[ ! -d "$TOP/tests/kmod" ] || cp -rsf "$TOP/tests/kmod" "$output/tests"
		find "$output"/{include,rust,scripts,tests} -xtype l -delete
		places=(M="$output$1")
	fi
	make --no-print-directory -j"$(nproc)" -C "$kernel" "${places[@]}" "${arguments[@]}" "${@:3}" modules
	[[ -z $1 || ${#places[@]} = 2 ]] || ln -sft "$2" "$output$1"/{"${1##*/}.ko",Module.symvers}
}

kernel=$(realpath -m "${KDIR:?}")
release=$(kernel_release "$kernel")
output=$(realpath -m "${O:-$TOP/build}")
lustre=${LUSTRE:+$(realpath -m "$LUSTRE")}
rustc=${RUSTC:-rustc}
arguments=("$@")
symbols=()

# Kbuild writes a Makefile into the output directory.
[ "$output" != "$TOP" ] || die "O=$O is the checkout itself: name another directory, or leave O out."
[ -f "$kernel/.config" ] ||
	die "KDIR=$kernel is not a configured kernel: install the kernel's header package and set KDIR to it, or try 'make demo'."
ofed=$("$TOP/scripts/build/find-rdma.sh" "$kernel")
if [ -n "$ofed" ]; then
	symbols+=("$ofed/Module.symvers")
	core=$(external_rdma "$release")
	[ -z "$core" ] ||
		arguments+=(IB_CORE_SRCVERSION="$(module_field "${INSTALL_MOD_PATH:-}/lib/modules/$release/$core" srcversion)")
fi
choose_arch
choose_cc
choose_runtime
choose_bindgen

minilnet=
if [ -f "$lustre/minilnet.ko" ]; then
	minilnet=$lustre
	lustre=
elif [ -n "$lustre" ]; then
	configuration=$lustre
	if [ ! -f "$lustre/configure.ac" ] && compgen -G "$lustre/*/*/Module.symvers" >/dev/null; then
		choose_headers
	else
		check_tree
	fi
	srcversion=$(module_field "$lnet" srcversion)
	[ -n "$srcversion" ] || die "$lnet has no srcversion, by which the driver would know it: build Lustre again."
	arguments+=(LUSTRE_OBJ="$configuration" LNET_SRCVERSION="$srcversion")
	symbols+=("$configuration/Module.symvers")
fi

crates=
[ "$runtime" = kernel ] || crates=$("$TOP/scripts/build/build-crates.sh" "$kernel" "${CRATES_DIR:-$output/crates}")
arguments+=(CRATES="$crates")
if [ -z "$lustre$minilnet" ]; then
	minilnet=$output/minilnet
	kbuild /tests/kmod/minilnet "$minilnet"
	[[ " $* " != *' TEST_HOOKS=1 '* ]] ||
		kbuild /tests/kmod/rdma_ping "$output/rdma_ping" O2IB="$ofed" KBUILD_EXTRA_SYMBOLS="${symbols[*]}"
fi
[ -z "$minilnet" ] || symbols+=("$minilnet/Module.symvers")
# Kbuild would keep a module that has a signature already.
rm -f "$output/ko2iblnd.ko"
kbuild '' "$output" LUSTRE="$lustre" O2IB="$ofed" COMMIT="$(source_commit)" KBUILD_EXTRA_SYMBOLS="${symbols[*]}"
[ -z "${SIGN_KEY:-}" ] || sign_module "$kernel" "$output/ko2iblnd.ko" || {
	rm "$output/ko2iblnd.ko"
	die "the module could not be signed: set SIGN_KEY to a private key, and SIGN_CERT to its certificate."
}
say "Built $output/ko2iblnd.ko for ${lustre:-minilnet} and ${ofed:-"the kernel's RDMA stack"}, on the $runtime runtime"
