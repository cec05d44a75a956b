// SPDX-License-Identifier: GPL-2.0
/* The C that the rdma layer needs, and the sample's parameters. */

#include <linux/module.h>

#include "kept_pds.c"
#include "kernel.c"
#include "netdev.c"
#include "rdma.c"
#include "threads.c"

char *rdma_ping_local = "";
module_param_named(local, rdma_ping_local, charp, 0444);
MODULE_PARM_DESC(local, "IPv4 address to answer pings on");

char *rdma_ping_peer = "";
module_param_named(peer, rdma_ping_peer, charp, 0444);
MODULE_PARM_DESC(peer, "IPv4 address to ping");
