#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Has dpkg or rpm install, upgrade and remove the packages, on overlays that
# vanish with a guest or with a mount namespace. test-package.sh runs it as root,
# and describes DIRECTORY. The machine passes for Ubuntu with dpkg, and for Rocky with rpm.
#
# usage: try-package.sh DIRECTORY deb|rpm STEP...
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"
PATH=/usr/sbin:/usr/bin:/sbin:/bin

cd "$1"
format=$2
old=$(<old/release)
new=$(<new/release)

if grep -q ' rootfstype=9p ' /proc/cmdline; then
	insmod "$(<"kernel-$(uname -r)")/fs/overlayfs/overlay.ko"
	mount -t tmpfs scratch /var/tmp
elif [ "$(readlink /proc/self/ns/mnt)" = "$(readlink "/proc/$PPID/ns/mnt")" ]; then
	die "this would change the machine: run 'make test-package' instead."
fi

mount -t tmpfs layers layers
for directory in etc usr var; do
	mkdir -p "layers/$directory"/{upper,work}
	mount -t overlay overlay "/$directory" \
		-o "lowerdir=/$directory,upperdir=$PWD/layers/$directory/upper,workdir=$PWD/layers/$directory/work"
done
# No kernel of the machine's own may be seen.
mkdir -p /lib/modules
mount -t tmpfs modules /lib/modules
mount -t tmpfs boot /boot

# DKMS chooses its layout by os-release.
rm /etc/os-release
mkdir -p /etc/depmod.d
if [ "$format" = deb ]; then
	printf 'ID=ubuntu\nID_LIKE=debian\n' >/etc/os-release
	echo 'search updates ubuntu built-in' >/etc/depmod.d/ubuntu.conf
	c_place=updates/dkms
else
	printf 'ID="rocky"\nID_LIKE="rhel centos fedora"\n' >/etc/os-release
	echo 'search updates extra built-in weak-updates' >/etc/depmod.d/dist.conf
	c_place=extra/lustre-client
fi

# rpm knows nothing of what dpkg has installed.
add() {
	if [ "$format" = deb ]; then
		dpkg --force-confold --install "$@"
	else
		rpm --dbpath /var/lib/rpm --nodeps --upgrade "$@"
	fi
}

remove() {
	if [ "$format" = deb ]; then
		dpkg --purge "$@"
	else
		rpm --dbpath /var/lib/rpm --erase "$@"
	fi
}

# usage: resolves RELEASE DIRECTORY   (from which modprobe would load the driver)
resolves() {
	[[ $(modinfo -k "$1" -n ko2iblnd) = */"$1/$2/ko2iblnd.ko" ]] ||
		die "Linux $1 has no ko2iblnd in $2, but $(modinfo -k "$1" -n ko2iblnd)."
}

has_tools() {
	local file

	ko2iblndctl status
	[[ $(modprobe -c | sed -n '/^install ko2iblnd /p') = *" /usr/sbin/ko2iblndctl load;"* ]] ||
		die "modprobe would not fall back to the C driver."
	finds_nothing -aF /ld-linux /usr/sbin/ko2iblndctl >/dev/null || die "ko2iblndctl is not static, so it may not run on RHEL 8."
	for file in "${TOOL_FILES[@]}"; do
		[ -s "/usr/$file" ] || die "/usr/$file is not installed."
	done
	[ -f "/usr/share/$PACKAGE/prometheus/alerts.yml" ] || die "the alert rules are not installed."
}

nothing_is_left() {
	[ ! -L /usr/sbin/ko2iblndctl ] || die "ko2iblndctl is still there."
	resolves "$old" "$c_place"
	resolves "$new" "$c_place"
	finds_nothing . <<<"$(find /lib/modules/ /lib/{depmod,modprobe}.d /usr/src /var/lib/dkms -maxdepth 4 -name "*$PACKAGE*"
		find /usr/{lib,share} -maxdepth 1 -name "*$PACKAGE*")"
}

# usage: keep NAME   (the modules as they are now, for a guest to boot with)
keep() {
	cp -a /lib/modules "$format-$1"
	chown -hR --reference=. "$format-$1"
}

binary_install() {
	add old/kernel*".$format" old/*"$PACKAGE"*"$old"*".$format"
	resolves "$old" "$PACKAGE"
	has_tools
}

binary_upgrade() {
	add new/kernel*".$format" 2>&1 | tee /dev/stderr | grep -cF "Linux $new will run Lustre's C driver"
	resolves "$new" "$c_place"
	add new/*"$PACKAGE"*"$new"*".$format"
	resolves "$new" "$PACKAGE"
	resolves "$old" "$PACKAGE"
}

# The package manager takes the Lustre that the module was built for, and no other.
binary_holds_lustre() {
	local try=(rpm --dbpath /var/lib/rpm --upgrade --test) kind said

	[ "$format" = rpm ] || try=(dpkg --install)
	for kind in older newer; do
		said=$("${try[@]}" "lustre-$kind"/*lustre*".$format" 2>&1) && die "the $kind Lustre was taken."
		grep conflicts <<<"$said"
	done
	"${try[@]}" lustre-own/*lustre*".$format"
}

binary_remove() {
	local name=$PACKAGE-modules

	[ "$format" = deb ] || name=kmod-$PACKAGE
	remove "$name-$old" "$name-$new"
	nothing_is_left
}

dkms_install() {
	dpkg --install compiler/*.deb
	[[ $(rustc --version) = "rustc 1.85."* ]] || die "this is not Debian 12's rustc: $(rustc --version)."
	[[ $(bindgen --version) = "bindgen $BINDGEN_OLDEST."* ]] || die "this is not the oldest bindgen: $(bindgen --version)."
	# shellcheck disable=SC2016 # DKMS expands it.
	echo 'sign_file=/lib/modules/$kernelver/build/scripts/sign-file' >>/etc/dkms/framework.conf
	printf 'mok_signing_key=%s\nmok_certificate=%s\n' "$PWD/key.pem" "$PWD/key.der" >>/etc/dkms/framework.conf

	# Until it has been told where Lustre is, it leaves the C driver.
	add old/kernel*".$format" "new/$PACKAGE-dkms"*".$format" 2>&1 | tee /dev/stderr | grep -c 'is not a built Lustre tree'
	resolves "$old" "$c_place"
	cp settings "/etc/default/$PACKAGE"
	bash "/usr/src/$PACKAGE"-*/scripts/dkms.sh offer
	resolves "$old" "$PACKAGE"
	has_tools
	keep installed
}

dkms_upgrade() {
	add new/kernel*".$format"
	resolves "$new" "$PACKAGE"
	keep upgraded
}

dkms_remove() {
	remove "$PACKAGE-dkms"
	nothing_is_left
	keep removed
}

# usage: kept-NAME   (what "keep" has left)
for step in "${@:3}"; do
	case $step in
	kept-*) cp -a "$format-${step#kept-}"/* /lib/modules ;;
	*) "${step//-/_}" ;;
	esac
done
