#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Fails with the cause if the module cannot be built for the kernel in $KDIR.
# INSTALL_MOD_PATH is the root of the system that has that kernel's modules.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

kernel=$(realpath -m "${KDIR:?}")

[ -f "$kernel/.config" ] ||
	die "KDIR=$kernel is not a configured kernel: set KDIR to a kernel's build directory, or try 'make demo'."
[ "$(kernel_config "$kernel" RUST)" = y ] ||
	die "the kernel in $kernel has no Rust support: use one that was built with CONFIG_RUST=y."
[ -f "$kernel/rust/libkernel.rmeta" ] ||
	die "the kernel in $kernel lacks its Rust metadata (rust/libkernel.rmeta): set KDIR to the directory that it was built in, not to a headers package."
[ "$(kernel_config "$kernel" INFINIBAND_ADDR_TRANS)" = y ] ||
	die "the kernel in $kernel has no RDMA connection manager: use one that was built with CONFIG_INFINIBAND_ADDR_TRANS=y."
refuse_ofed "$(kernel_release "$kernel")"
