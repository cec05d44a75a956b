#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Adds the source of the software providers to a kernel from stock-kernel.sh, and
# builds siw, which Debian leaves out. Any other kernel is left alone.
#
# usage: stock-providers.sh KERNEL
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"

kernel=$1
providers=drivers/infiniband/sw
siw=$providers/siw
[[ -f $kernel/suites && ! -d $kernel/source ]] || exit 0

release=$(kernel_release "$kernel/build")
package=linux-source-$(cut -d. -f1,2 <<<"$release")
say "Building siw for Linux $release once"
work=$(mktemp -d "$CACHE/unpack.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"

mapfile -t suites <"$kernel/suites"
use_suites "$work/apt" "${suites[@]}"
suite_apt apt-get download "$package" >&2 ||
	die "apt could not download $package: correct what it reports above and try again."
dpkg-deb --fsys-tarfile ./*.deb | tar -xO --wildcards "*/$package.tar.xz" | xz -d -T0 |
	tar -x "$package/$providers"
cp -r "$package/$siw" siw
PATH=$kernel/bin:$PATH make -s -j"$(nproc)" -C "$kernel/build/" M="$work/siw" CONFIG_RDMA_SIW=m modules >&2
install -D -m 644 siw/siw.ko "$kernel/$siw/siw.ko"
mv -T "$package" "$kernel/source"
