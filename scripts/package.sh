#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Makes the source archive of the last commit in $O, and from it the DKMS package.
#
# usage: package.sh dist|deb
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

output=$(realpath -m "${O:-$TOP/build}")

[ "$(git -C "$TOP" rev-parse --show-toplevel 2>/dev/null)" = "$(realpath "$TOP")" ] ||
	die "$TOP is not a git checkout: make packages from a clone."
git -C "$TOP" diff --quiet HEAD || say "Changes that are not committed are left out"
version=$(git -C "$TOP" show HEAD:VERSION)
name=$PACKAGE-$version

mkdir -p "$output"
git -C "$TOP" archive --prefix="$name/" -o "$output/$name.tar.gz" HEAD
say "Made $output/$name.tar.gz"
[ "$1" = deb ] || exit 0

have dh || die "debhelper is missing: run 'apt-get install build-essential debhelper'."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tar -xf "$output/$name.tar.gz" -C "$work"
cd "$work/$name"
cp -r scripts/debian .
cat >debian/changelog <<-END
	$PACKAGE ($version) unstable; urgency=medium

	  * Version $version.

	 -- $(sed -n 's/^Maintainer: //p' debian/control)  $(git -C "$TOP" log -1 --format=%cD)
END
dpkg-buildpackage --build=all --no-sign >"$work/log" 2>&1 || {
	cat "$work/log" >&2
	die "dpkg-buildpackage failed: correct what it reports above and try again."
}
mv "$work/$PACKAGE-dkms_${version}_all.deb" "$output"
say "Made $output/$PACKAGE-dkms_${version}_all.deb"
