#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Puts $O/ko2iblnd.ko ahead of Lustre's module of that name and installs ko2iblndctl, or undoes that.
# Lustre's own files are never touched. It builds nothing, so root needs no Rust.
#
# usage: install.sh install|uninstall
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"
PATH=$PATH:/usr/sbin:/sbin

root=$(realpath -m "${INSTALL_MOD_PATH:-/}")
root=${root%/}
INSTALL_MOD_PATH=$root
output=${O:-$TOP/build}
built=$output/ko2iblnd.ko
tools=$root/usr/local/share/$PACKAGE
command=$root/usr/local/sbin/ko2iblndctl
loader=$root/etc/modprobe.d/00-$PACKAGE.conf
# On RHEL, sudo does not search /usr/local. A package has a link of its own here.
shortcut=$root/usr/sbin/ko2iblndctl
SHORTCUT_TARGET=/usr/local/sbin/ko2iblndctl

name_files() {
	module=$root/lib/modules/$release/$PACKAGE/ko2iblnd.ko
	rule=$root/etc/depmod.d/$PACKAGE-$release.conf
	# Version 0.2.0 installed these.
	obsolete=("${module%/*}/check-lustre.sh" "$root/etc/udev/rules.d/90-$PACKAGE-$release.rules")
}

index_modules() {
	run_depmod "$release" ||
		die "depmod failed: correct what it reports above, and run 'depmod $release'."
}

check_rdma() {
	local core

	core=$(external_rdma "$release")
	[[ -z $core || -n $(module_field "$built" ofed) ]] ||
		die "Linux $release uses an external OFED ($core), and $built was built without: run make again, with O2IB set to its headers."
}

install_module() {
	local file

	for file in "$built" "$output/ko2iblndctl" "${TOOL_FILES[@]/#*\//$output/share/}"; do
		[ -f "$file" ] || die "$file does not exist: run 'make KDIR=... LUSTRE=...' first."
	done
	[[ -n $root || -n $(module_field "$built" lustre) ]] ||
		die "$built was built for minilnet, and would leave LNet without a driver: run 'make KDIR=... LUSTRE=...' first."
	release=$(module_release "$built")
	check_rdma
	name_files

	mkdir -p "${module%/*}" "${rule%/*}" "${loader%/*}" "${command%/*}" "${shortcut%/*}" ||
		die "${root:-/} cannot be written to: use sudo, or set INSTALL_MOD_PATH."
	install -m 644 "$built" "$module"
	echo "override ko2iblnd * $PACKAGE" >"$rule"
	modprobe_rule "${SHORTCUT_TARGET%/*}" >"$loader"
	rm -rf "$tools" "$command" "${obsolete[@]}"
	install "$output/ko2iblndctl" "$command"
	install -D -m 644 -t "$tools/prometheus" "$TOP"/tools/prometheus/*
	for file in "${TOOL_FILES[@]}"; do
		install -D -m 644 "$output/share/${file##*/}" "$root/usr/local/$file"
	done
	[[ -e $shortcut || -L $shortcut ]] || ln -s $SHORTCUT_TARGET "$shortcut"
	index_modules
	say "Installed $module and $command"
}

uninstall_module() {
	release=${KERNELRELEASE:-}
	if [ -z "$release" ]; then
		release=$(kernel_release "${KDIR:-}")
		[[ -n $release || $KDIR = /lib/modules/$(uname -r)/build ]] ||
			die "KDIR=$KDIR is not a built kernel: name the kernel with KERNELRELEASE=... instead."
		release=${release:-$(uname -r)}
	fi
	name_files

	[[ -e $module || -e $rule ]] ||
		die "nothing is installed for Linux $release in ${root:-/}: name the kernel with KDIR=... or KERNELRELEASE=..., and the root with INSTALL_MOD_PATH=...."
	rm -f "$module" "$rule" "${obsolete[@]}" || die "${root:-/} cannot be written to: use sudo."
	[ ! -d "${module%/*}" ] || rmdir --ignore-fail-on-non-empty "${module%/*}"
	# They stay while another kernel has the module.
	if ! compgen -G "$root/etc/depmod.d/$PACKAGE-*.conf" >/dev/null; then
		rm -rf "$loader" "$tools" "$command" "${TOOL_FILES[@]/#/$root/usr/local/}"
		[ "$(readlink "$shortcut")" != $SHORTCUT_TARGET ] || rm "$shortcut"
	fi
	index_modules
	say "Removed $module"
}

have depmod || die "depmod is missing: install kmod."
"$1_module"
