#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Installs the last commit in each way that an administrator can, outside the
# checkout, and has a guest load each result by name and move verified data.
#
# An upgrade goes from an "old" stock kernel with minilnet to the "new" one that
# KERNEL names, with LUSTRE if that is set. The scratch directory has:
#
#	old, new	a kernel's release, its LNet, and the packages for it
#	lustre-*	stand-ins for the packages of several versions of Lustre
#	compiler	the packages of Debian 12's rustc
#	key.*		a key that the guest's firmware trusts
#	settings	for DKMS
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"
# shellcheck source=scripts/package/formats.sh
. "$TOP/scripts/package/formats.sh"
use_cached_tools

FIRMWARE=/usr/share/OVMF
# Debian publishes this key, with its password, for tests.
FIRMWARE_KEY=/usr/share/ovmf/PkKek-1-snakeoil

declare -A choices kernels releases hosts
choices=([old]=debian-6.1 [new]=$(chosen_kernel))
[[ ${choices[new]} = debian-* ]] || die "the packages are tested on stock kernels: leave KERNEL and LINUX out."
[ "${choices[new]}" != debian-6.1 ] || choices[old]=debian-6.12
lustre=${LUSTRE:+$(realpath -m "$LUSTRE")}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
skipped=0
export O2IB=no TOOL_BUILD_DIR=$scratch/cargo CRATES_DIR=$CACHE/crates SIGN_CERT=$scratch/key.der

# The files of LNet that a guest of the new kernel loads from its tree.
lnet_modules() {
	if [ -n "$lustre" ]; then
		find "$lustre" -name libcfs.ko -o -name lnet.ko -o -name lnet_selftest.ko
	else
		realpath "${hosts[new]}/minilnet.ko"
	fi
}

# Stands for the packages of a kernel, of its headers and of Lustre's modules.
make_kernel_packages() {
	local release=${releases[$1]} root=$scratch/$1/root output=$scratch/$1
	local modules=$root/lib/modules/$release
	local name=kernel-$1 version=1 variant='' architecture=all description=$'A kernel\nFor tests.'
	local installed="depmod $release" depends='' recommends='' conflicts='' removing='' removed='' watched=()
	# Without Lustre, another module holds the C driver's place.
	local c_driver=${kernels[$1]}/fs/overlayfs/overlay.ko

	if [ "${hosts[$1]}" = "$lustre" ]; then
		c_driver=$(find "$lustre/lnet/klnds" -name ko2iblnd.ko -print -quit)
		lnet_modules | xargs install -D -m 644 -t "$modules/updates/dkms"
	fi
	install -D -m 644 "$c_driver" "$modules/updates/dkms/ko2iblnd.ko"
	touch "$modules"/modules.{order,builtin,builtin.modinfo}
	ln -s "$(kernel_headers "${kernels[$1]}")" "$modules/build"
	cp -a "$root" "$root-rhel"
	make_deb
	root=$root-rhel
	mkdir "$root/lib/modules/$release/extra"
	mv "$root/lib/modules/$release"/{updates/dkms,extra/lustre-client}
	make_rpm
}

# Stands for the packages of Lustre's modules in the version that is tested, and in others.
make_lustre_packages() {
	local output root name version own kind
	local variant='' architecture=all description=$'Lustre\nFor tests.'
	local installed='' depends='' recommends='' conflicts='' removing='' removed='' watched=()

	own=$(sed -n 's/^#define LUSTRE_VERSION_STRING "\(.*\)"/\1/p' "$lustre/config.h")
	for kind in older:2.1.0 own:"$own" newer:"$own"_ddn1; do
		output=$scratch/lustre-${kind%:*} root=$scratch/lustre-${kind%:*}/root
		install -D /dev/null "$root/usr/share/lustre-for-tests"
		name=kmod-lustre-client version=${kind#*:} make_rpm
		version=${kind#*:}
		name=lustre-client-modules-${releases[new]} version=${version//_/-}-1 make_deb
	done
}

prepare() {
	local age file

	for age in old new; do
		kernels[$age]=$(KERNEL=${choices[$age]} "$TOP/scripts/guests/guest-kernel.sh")
		releases[$age]=$(kernel_release "${kernels[$age]}/build")
		mkdir "$scratch/$age"
		echo "${releases[$age]}" >"$scratch/$age/release"
		echo "${kernels[$age]}" >"$scratch/kernel-${releases[$age]}"
		hosts[$age]=$lustre
		if [[ $age = old || -z $lustre ]]; then
			hosts[$age]=$TOP/build/guest/${kernels[$age]##*/}/minilnet/minilnet
			LUSTRE='' O=${hosts[$age]%/*} build_for "${kernels[$age]}" -s
		fi
		make_kernel_packages $age >/dev/null
		# shellcheck disable=SC2016 # dkms.sh expands it.
		printf '[ $release != %q ] || LUSTRE=%q PATH=%q:$PATH\n' \
			"${releases[$age]}" "${hosts[$age]}" "${kernels[$age]}/bin" >>"$scratch/settings"
	done

	[ -z "$lustre" ] || make_lustre_packages >/dev/null
	mkdir "$scratch"/{compiler,layers,signed}
	use_suites "$scratch/apt" bookworm
	(cd "$scratch/compiler" && suite_apt apt-get download rustc-web rust-web-src libstd-rust-web-dev \
		"$(suite_apt apt-cache depends rustc-web libstd-rust-web-dev | grep -om1 'libstd-rust-web-[0-9.]\+')")

	# Secure Boot is switched off, since the kernel's lockdown would close debugfs. The key stays.
	perl -0777 -pe '$name = "SecureBootEnable\0" =~ s/./$&\0/gsr; s/\Q$name\E\K\x01/\0/g' \
		$FIRMWARE/OVMF_VARS_4M.snakeoil.fd >"$scratch/variables.fd"
	openssl pkey -in $FIRMWARE_KEY.key -passin pass:snakeoil -out "$scratch/key.pem"
	openssl x509 -in $FIRMWARE_KEY.pem -outform der -out "$SIGN_CERT"
	for file in $(lnet_modules); do
		cp "$file" "$scratch/signed"
		SIGN_KEY=$scratch/key.pem sign_module "${kernels[new]}/build" "$scratch/signed/${file##*/}"
	done
}

# usage: moves_data old|new COMMAND [RIG_OPTION...]
moves_data() {
	local host=

	[ "$1" = old ] || host=$lustre
	KERNEL=${choices[$1]} LUSTRE=$host "$TOP/scripts/test/rig.sh" demo --patience 5 --install "$2" "${@:3}"
}

# The guest refuses LNet as it was built, and then gets a signed copy in its place.
moves_data_signed() {
	local file command=$1

	for file in $(lnet_modules); do
		command+="; /sbin/insmod $file 2>&1 | grep -q 'Key was rejected'"
		command+="; mount --bind $scratch/signed/${file##*/} /run/host$file"
	done
	moves_data new "$command" --firmware $FIRMWARE/OVMF_CODE_4M.fd "$scratch/variables.fd"
}

# usage: try_command FORMAT STEP...
try_command() {
	echo "$TOP/scripts/test/try-package.sh $scratch $*"
}

# usage: check_with_lustre NAME COMMAND...
check_with_lustre() {
	if [ -n "$lustre" ]; then
		check "$@"
	else
		echo "skipped  $1: needs Lustre, and LUSTRE is not set"
		skipped=$((skipped + 1))
	fi
}

# usage: check_c_driver NAME COMMAND
check_c_driver() {
	BASELINE=1 check_with_lustre "package/$1-leaves-c-driver" moves_data new "$2"
}

# usage: try_here FORMAT STEP...   (on this machine, with no network)
try_here() {
	as_root unshare --mount --net "$TOP/scripts/test/try-package.sh" "$scratch" "$@"
}

# usage: make_in SOURCE old|new ARGUMENT...
make_in() {
	PATH=${kernels[$2]}/bin:$PATH make -C "$1" KDIR="${kernels[$2]}/build" LUSTRE="${hosts[$2]}" "${@:3}"
}

describes_itself() {
	diff <(modinfo -F version "$1") <(git -C "$TOP" show HEAD:VERSION) &&
		diff <(modinfo -F commit "$1") <(git -C "$TOP" rev-parse --short=12 HEAD) &&
		[ "$(modinfo -F license "$1")" = GPL ] &&
		diff <(module_field "$1" parmtype | cut -d: -f1 | sort) \
			<(module_field "$1" parm | grep ':.' | cut -d: -f1 | sort) &&
		module_field "$1" parm | grep -q '^peer_credits:'
}

get_clone() {
	git clone "file://$TOP" "$1"
}

get_archive() {
	make -C "$TOP" O="$scratch" dist && mkdir "$1" && tar -xf "$scratch"/*.tar.gz -C "$1" --strip-components=1
}

# usage: install_source clone|archive
install_source() {
	local source=$scratch/$1 root=$scratch/$1-root

	mkdir "$root" && cp -a "$scratch/new/root/lib" "$root" && "get_$1" "$source" &&
		make_in "$source" new O=build && make_in "$source" new O=build INSTALL_MOD_PATH="$root" install &&
		describes_itself "$(modinfo -b "$root" -k "${releases[new]}" -n ko2iblnd)" &&
		cp -a "$root/lib/modules" "$scratch/deb-$1"
}

# modprobe must load LNet first, although the module's imports are weak.
depends_on_lnet() {
	modprobe -d "$scratch/$1-root" -S "${releases[new]}" --show-depends ko2iblnd | grep /lnet.ko
}

uninstall_source() {
	make_in "$scratch/$1" new INSTALL_MOD_PATH="$scratch/$1-root" uninstall &&
		modinfo -b "$scratch/$1-root" -k "${releases[new]}" -n ko2iblnd | grep /updates/dkms/
}

make_packages() {
	make_in "$TOP" old O="$scratch/old" "$1" &&
		make_in "$TOP" new O="$scratch/new" SIGN_KEY="$scratch/key.pem" "$1"
}

holds_product_only() {
	local files

	case $1 in
	deb) files=$(find "$scratch/new" -maxdepth 1 -name "*$PACKAGE*.deb" -exec dpkg-deb --contents {} \;) ;;
	rpm) files=$(rpm --dbpath "$scratch/rpm" -qlp "$scratch/new"/*"$PACKAGE"*.rpm) ;;
	esac
	grep -q '/ko2iblnd\.rs$' <<<"$files" && grep -q '/ko2iblnd\.ko$' <<<"$files" &&
		grep -v /vendor/ <<<"$files" | finds_nothing -P 'minilnet|fakegpu|yardstick|fuzz|/rig|(?<!/lnd)/peer/|test|hooks|forgery'
}

prepare
for way in clone archive; do
	check package/$way-installs install_source $way
	check package/$way-moves-data moves_data new "$(try_command deb kept-$way)"
	check_with_lustre package/$way-depends-on-lnet depends_on_lnet $way
	check package/$way-uninstalls uninstall_source $way
done

for format in deb rpm; do
	check package/$format-builds make_packages $format
	check package/$format-holds-product-only holds_product_only $format

	check package/$format-binary-installs moves_data old "$(try_command $format binary-install)"
	check package/$format-binary-upgrades-signed moves_data_signed "$(try_command $format binary-{install,upgrade})"
	check_c_driver $format-binary "$(try_command $format binary-{install,upgrade,remove})"

	check_with_lustre package/$format-binary-holds-lustre try_here $format binary-{install,upgrade,holds-lustre}

	# An emulated guest would compile for most of an hour.
	check package/$format-dkms-builds-offline try_here $format dkms-{install,upgrade,remove}
	check package/$format-dkms-installs moves_data old "$(try_command $format kept-installed)"
	check package/$format-dkms-upgrades-signed moves_data_signed "$(try_command $format kept-upgraded)"
	check_c_driver $format-dkms "$(try_command $format kept-removed)"
done
totals "$passed" "$failed" "$skipped"
