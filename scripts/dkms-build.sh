#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# The build that DKMS runs, with the administrator's settings.
#
# usage: dkms-build.sh RELEASE KDIR
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

settings=/etc/default/$PACKAGE
release=$1
# DKMS passes on a CC that need not be the kernel's.
unset CC LD LUSTRE

set -a
# shellcheck source=scripts/debian/files/etc/default/ko2iblnd-rust
. "$settings"
set +a
[ -n "${LUSTRE:-}" ] || die "$settings names no Lustre for Linux $release: set LUSTRE in it."
[ "$LUSTRE" != minilnet ] || LUSTRE=

KDIR=$2 O=$TOP/build exec "$TOP/scripts/build-module.sh"
