#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Builds the guests' kernel unless it is cached, and prints its build directory.
#
# usage: build-kernel.sh [--prepare] FRAGMENT...   (names from scripts/guests/kernel-config)
#
# --prepare builds only what modules are compiled against, the Rust crates among it.
# The first fragment's name starts with the architecture.
# LINUX names the series, and LINUX_SRC a source tree to use in place of the download.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"
use_cached_tools

choose_release() {
	local release

	for release in "${LINUX_RELEASES[@]}"; do
		read -r version checksum <<<"$release"
		[ "${version%.*}" != "$series" ] || return 0
	done
	die "LINUX=$series is unknown: choose from ${LINUX_SERIES[*]}, or set LINUX_SRC to a source tree."
}

fetch_source() {
	local name=linux_$version.orig.tar.xz
	local archive=$CACHE/downloads/$name mirror unpacked

	mkdir -p "$CACHE/downloads"
	if [ ! -f "$archive" ]; then
		mirror=$(debian_mirror)
		[ -n "$mirror" ] ||
			die "apt knows no Debian mirror: run 'apt-get update', or set LINUX_SRC to a Linux $version tree."
		say "Downloading Linux $version"
		curl --fail --location --retry 3 --progress-bar -o "$archive.part" \
			"${mirror%/}/pool/main/l/linux/$name" ||
			die "the Debian mirror did not deliver $name: set LINUX_SRC to a Linux $version tree."
		mv "$archive.part" "$archive"
	fi
	if ! sha256sum --check --status <<<"$checksum  $archive"; then
		rm "$archive"
		die "$name did not match its checksum and was deleted: run the command again."
	fi
	say "Unpacking Linux $version"
	unpacked=$(mktemp -d "$CACHE/unpack.XXXXXX")
	tar -xf "$archive" -C "$unpacked" --strip-components=1
	# This release is older than rustc 1.95, which wants a bound that it lacks.
	[ "$version" != 6.18.15 ] ||
		sed -Ei "s/(_callback<T: \w*Handler)>/\1 + 'static>/" "$unpacked/rust/kernel/irq/request.rs"
	chmod 755 "$unpacked"
	mv "$unpacked" "$source"
}

# rustc 1.95 takes a target's JSON file only with that option, which Linux 6.18.15 does not pass.
kmake() {
	make -C "$source" O="$build" ARCH="$arch" LLVM="-$LLVM_VERSION" KRUSTFLAGS=-Zunstable-options "$@"
}

configure() {
	local line

	kmake tinyconfig
	"$source/scripts/kconfig/merge_config.sh" -m -O "$build" "$build/.config" "${fragments[@]}"
	kmake olddefconfig
	while read -r line; do
		grep -qxF "$line" "$build/.config" ||
			grep -qxF "# ${line%=*} is not set" "${fragments[@]}" || missing+=("$line")
	done < <(grep -h '^CONFIG_' "${fragments[@]}")
}

# DMA_API_DEBUG forgets a mapping only after its address is free. If another thread is given that
# address in between, its next sync is reported.
mend_dma_debug() {
	perl -0pi -e 's/(\nvoid dma_unmap_phys\(.*?\n\n)(\tBUG_ON.*?\n)(\tdebug_dma_unmap_phys.*?\n)\}/$1$3$2}/s' \
		"$source/kernel/dma/mapping.c"
}

# The MAD layer destroys a port's queue pairs while a completion handler may still be using them.
# Only a handler that starts later notices that the port is closing.
mend_mad_close() {
	perl -0pi -e 's/(\n\n)(\tdestroy_workqueue\(port_priv->wq\);\n\tdestroy_mad_qp)/$1\tflush_work(&port_priv->cq->work);\n$2/' \
		"$source/drivers/infiniband/core/mad.c"
}

# If a queue pair fails while rxe completes a receive, rxe handles the last packet again, and has
# no buffer for it.
mend_rxe_completion() {
	perl -0pi -e 's/(\nfinish:\n[^}]*?return )RESPST_CHK_RESOURCE;/$1RESPST_CLEANUP;/' \
		"$source/drivers/infiniband/sw/rxe/rxe_resp.c"
}

# Turns Kbuild's output into a line every 200 objects.
show_progress() {
	local line count=0

	while read -r line; do
		echo "$line" >>"$log"
		if ((++count % 200 == 0)); then
			printf '    %4d steps, %2d min: %s\n' "$count" $((SECONDS / 60)) "${line##* }" >&2
		fi
	done
}

goal=all
stamp=.complete
effort="about 2,600 steps; 11 to 30 minutes on two cores"
if [ "$1" = --prepare ]; then
	shift
	goal=modules_prepare
	stamp=.prepared
	effort="only its headers and Rust crates"
fi
series=${LINUX:-$LINUX_DEFAULT}
choose_release
arch=${1%%-*}
names=(common lustre)
[[ -n ${LINUX_SRC:-} || " ${LINUX_WITHOUT_LUSTRE[*]} " != *" $series "* ]] || names=(common)
fragments=()
for name in "${names[@]}" "$@"; do
	fragments+=("$TOP/scripts/guests/kernel-config/$name.config")
done
source=$(realpath -m "${LINUX_SRC:-$CACHE/linux-$version}")
mends=()
if [ -z "${LINUX_SRC:-}" ]; then
	[[ " $* " != *" strict "* ]] || mends=(mend_dma_debug)
	[[ " $* " != *" debug "* ]] || mends=(mend_mad_close mend_rxe_completion)
fi
key=$({
	[ ${#mends[@]} = 0 ] || declare -f "${mends[@]}"
	grep -h CONFIG_ "${fragments[@]}"
	echo "$source"
	rustc --version
	"clang-$LLVM_VERSION" --version | sed -n 1p
} | sha256sum | cut -c1-12)
[ "$series" = "$LINUX_DEFAULT" ] || set -- "$series" "$@"
build=$CACHE/kernel-$(IFS=-; echo "$*")-$key
log=$build/build.log

mkdir -p "$build"
exec 9>"$build/.lock"
flock 9
if [ ! -f "$build/.complete" ] && [ ! -f "$build/$stamp" ]; then
	if [ -n "${LINUX_SRC:-}" ]; then
		[ -f "$source/Kbuild" ] || die "LINUX_SRC=$LINUX_SRC is not a Linux source tree."
	elif [ ! -d "$source" ]; then
		fetch_source
	fi
	for mend in "${mends[@]}"; do
		$mend
	done
	say "Building Linux $version once, in $build ($effort)"
	kmake rustavailable >"$log" 2>&1 || die "the Rust toolchain cannot build this kernel: see $log."
	missing=()
	configure >>"$log" 2>&1
	[ ${#missing[@]} = 0 ] || die "this kernel or toolchain does not offer ${missing[*]}."
	kmake -j"$(nproc)" $goal 2>&1 | show_progress || die "the kernel build failed: see $log."
	touch "$build/$stamp"
fi
echo "$build"
