#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Makes the source archive of the last commit in $O, and from it the DKMS package.
# With $LUSTRE it also makes a package of the module for the kernel in $KDIR.
#
# usage: package.sh dist|deb|rpm
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"
# shellcheck source=scripts/package/formats.sh
. "$TOP/scripts/package/formats.sh"
umask 022

SUMMARY="RDMA network driver for Lustre's LNet, in Rust
It takes the place of Lustre's ko2iblnd, with the same options and protocol."

format=$1
output=$(realpath -m "${O:-$TOP/build}")

make_archive() {
	git -C "$TOP" diff --quiet HEAD || say "Changes that are not committed are left out"
	version=$(git -C "$TOP" show HEAD:VERSION)
	source=$work/$PACKAGE-$version
	git -C "$TOP" archive --prefix="${source##*/}/" HEAD | tar -x -C "$work"
	git -C "$TOP" rev-parse --short=12 HEAD >"$source/COMMIT"
	vendor_crates "$source/rust/runtime/crates" "$source/vendor"
	vendor_crates "$source/tools/ctl" "$source/tools/ctl/vendor"
	tar -czf "$output/${source##*/}.tar.gz" -C "$work" --sort=name --owner=0 --group=0 --numeric-owner \
		--mode=go-w --mtime="@$(git -C "$TOP" log -1 --format=%ct)" "${source##*/}"
	say "Made $output/${source##*/}.tar.gz"
}

# Starts a package with what both kinds have.
#
# usage: begin NAME DEPMOD_RULE
begin() {
	local file

	name=$1
	root=$work/$name
	variant='' depends='' recommends='' conflicts='' removed='' watched=()
	# Those for several kernels can be installed together, so each has its own tools.
	install -D -t "$root/usr/lib/$name" "$work/build/ko2iblndctl"
	install -D -m 644 -t "$root/usr/share/$name" "$work"/build/share/*
	install -D -m 644 -t "$root/usr/share/$name/prometheus" "$source"/tools/prometheus/*
	installed="mkdir -p $(dirname "${TOOL_FILES[@]/#//usr/}" | xargs)"
	installed+="; update-alternatives --install /usr/sbin/ko2iblndctl ko2iblndctl /usr/lib/$name/ko2iblndctl"
	installed+=" $(awk -F '[^0-9]+' '{ print $1 * 10000 + $2 * 100 + $3 }' <<<"$version")"
	installed+=" --slave /usr/share/$PACKAGE $PACKAGE /usr/share/$name"
	for file in "${TOOL_FILES[@]}"; do
		installed+=" --slave /usr/$file ${file##*/} /usr/share/$name/${file##*/}"
	done
	removing="update-alternatives --remove ko2iblndctl /usr/lib/$name/ko2iblndctl"
	install -D -m 644 -t "$root/usr/share/doc/$name" "$source"/{README.md,COPYING,scripts/package/copyright}
	install -D -m 644 -t "$root/usr/share/doc/$name/Documentation" "$source"/Documentation/*.md
	install -D -m 644 /dev/stdin "$root/lib/depmod.d/$2.conf" <<<"override ko2iblnd * $PACKAGE"
	modprobe_rule /usr/sbin | install -D -m 644 /dev/stdin "$root/lib/modprobe.d/00-$2.conf"
}

finish() {
	local file

	[ "$format" = deb ] || depends+=", /usr/sbin/update-alternatives"
	file=$("make_$format")
	say "Made $file"
}

make_dkms_package() {
	local sources=/usr/src/$PACKAGE-$version list

	begin "$PACKAGE-dkms" "$PACKAGE"
	mkdir -p "$root$sources"
	list=$(grep -v '^#' "$source/scripts/package/product" | xargs -n 1)
	tar -c -C "$source" -T - <<<"$list" | tar -x -C "$root$sources"
	chmod -R go-w "$root"
	sed "s/@VERSION@/$version/" "$source/scripts/package/dkms.conf" >"$root$sources/dkms.conf"
	install -D -m 644 "$source/scripts/package/settings" "$root/etc/default/$PACKAGE"

	description="$SUMMARY
DKMS builds it for each kernel. /etc/default/$PACKAGE says where Lustre is."
	installed+="; $sources/scripts/dkms.sh offer"
	removing+="; $sources/scripts/dkms.sh withdraw"
	watched=(/lib/modules /usr/lib/modules /usr/src/kernels)
	if [ "$format" = deb ]; then
		depends='dkms (>= 3.0)'
		recommends="rustc (>= $RUSTC_OLDEST) | rustc-web | rustc-1.85, rust-src (>= $RUSTC_OLDEST) | rust-web-src | rust-1.85-src, bindgen, libclang1"
		# Version 0.1.0 had these in place of the trigger.
		printf 'remove-on-upgrade /etc/kernel/%s.d/%s\n' postinst "$PACKAGE" header_postinst "$PACKAGE" |
			install -D -m 644 /dev/stdin "$root/DEBIAN/conffiles"
	else
		depends='dkms >= 3.0'
		recommends="rust >= $RUSTC_OLDEST, rust-src, bindgen-cli, clang-libs"
	fi
	finish
}

# Prints a conflict with every other version of the packages that can have Lustre's modules. A
# dependency would shut out a Lustre that was installed from source.
#
# usage: other_lustres VERSION RELEASE
other_lustres() {
	local names=(kmod-lustre{,-client} lustre-{client,ldiskfs,zfs,all}-dkms) other

	[ "$format" = rpm ] || names=(lustre-{client,server}-modules-{"$2",dkms})
	[ -z "${LUSTRE_PACKAGES:-}" ] || read -ra names <<<"${LUSTRE_PACKAGES//,/ }"
	for other in "${names[@]}"; do
		if [ "$format" = deb ]; then
			printf ', %s (<< %s-0), %s (>= %s+-0)' "$other" "${1//_/-}" "$other" "${1//_/-}"
		else
			printf ', %s < %s, %s > %s' "$other" "$1" "$other" "$1"
		fi
	done
}

make_binary_package() {
	local release in_deb lustre module=$work/build/ko2iblnd.ko

	O=$work/build "$source/scripts/build/build-module.sh" -s
	release=$(module_release "$module")
	lustre=$(module_field "$module" lustre)
	in_deb=$(tr 'A-Z_' 'a-z-' <<<"$release")
	if [ "$format" = deb ]; then
		begin "$PACKAGE-modules-$in_deb" "$PACKAGE-$release"
	else
		begin "kmod-$PACKAGE-$release" "$PACKAGE-$release"
	fi
	install -D -m 644 -t "$root/lib/modules/$release/$PACKAGE" "$module"
	install -t "$root/usr/share/$name" "$source"/scripts/package/{modules,weak-updates}.sh
	echo "override ko2iblnd * weak-updates/$PACKAGE" >>"$root/lib/depmod.d/$PACKAGE-$release.conf"

	description="$SUMMARY
It is built for Linux $release and Lustre $lustre."
	variant=${lustre:+lustre${lustre//[^[:alnum:]]/.}}
	depends=kmod
	conflicts=$PACKAGE-dkms${lustre:+$(other_lustres "$lustre" "$in_deb")}
	# The kernel that it was built for need not be installed.
	installed+="; [ ! -f /lib/modules/$release/modules.order ] || depmod $release; /usr/share/$name/weak-updates.sh"
	removing+="; /usr/share/$name/weak-updates.sh $release"
	watched=(/lib/modules /usr/lib/modules)
	removed="[ ! -f /lib/modules/$release/modules.order ] || depmod $release"
	finish
}

case $format in
deb) have dpkg-deb || die "dpkg-deb is missing: install dpkg." ;;
rpm) have rpmbuild || die "rpmbuild is missing: install rpm-build, or on Debian rpm." ;;
esac
mkdir -p "$output"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if [ "$(git -C "$TOP" rev-parse --show-toplevel 2>/dev/null)" = "$(realpath "$TOP")" ]; then
	make_archive
elif [[ $format != dist && -f $TOP/COMMIT && -d $TOP/vendor ]]; then
	source=$TOP
	version=$(<"$TOP/VERSION")
else
	die "$TOP is not a git checkout: run 'make $format' in a clone."
fi
[ "$format" != dist ] || exit 0
architecture=$(target_arch)
architecture=${architecture/aarch64/arm64}
O=$work/build PORTABLE=1 COMMIT=$(<"$source/COMMIT") "$source/scripts/build/build-tool.sh"
make_dkms_package
if [ -n "${LUSTRE:-}" ]; then
	make_binary_package
else
	say "For a package that needs no compiler, add KDIR=... LUSTRE=..."
fi
