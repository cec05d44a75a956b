// SPDX-License-Identifier: GPL-2.0
/*
 * The module parameters. Those up to tos have the same names, types and modes
 * as in Lustre's driver, and the same defaults except for
 * require_privileged_port. They are declared in C because parameters that are
 * declared in Rust would not show in sysfs.
 */

#include <linux/module.h>

#include "params.h"

struct ko2iblnd_params ko2iblnd_params = {
	.service = 987,
/* Before Lustre 2.17 the default is 0, and sites set LNet's transaction timeout instead. */
#if !defined(KO2IBLND_ON_LUSTRE) || defined(HAS_LND_GET_TIMEOUT)
	.timeout = 50,
#endif
	.conns_per_peer = 1,
	.ntx = 512,
	.credits = 256,
	.peer_credits = 8,
	.peer_timeout = 180,
	.ipif_name = "ib0",
	.retry_count = 5,
	.rnr_retry_count = 6,
	.keepalive = 100,
	.map_on_demand = 1,
	.fmr_pool_size = 512,
	.fmr_flush_trigger = 384,
	.fmr_cache = 1,
	.require_privileged_port = -1,
	.use_privileged_port = 1,
	.wrq_sge = 2,
	.tos = -1,
	.mr_policy = "fastreg",
	.max_conns_per_host = 256,
	.max_handshakes = 8192,
	.extensions = 1,
	.require_nid_address = 1,
};

#define PARAM(name, type, mode, text)					\
	module_param_named(name, ko2iblnd_params.name, type, mode);	\
	MODULE_PARM_DESC(name, text)

PARAM(service, int, 0444, "RDMA CM port that every node listens on");
PARAM(cksum, int, 0644, "Add a checksum to messages (not to RDMA data)");
PARAM(timeout, int, 0644, "Seconds a message may wait before its connection closes; 0 uses LNet's");
PARAM(nscheds, int, 0444, "Completion threads per CPU partition; 0 means one for each CPU");
PARAM(conns_per_peer, uint, 0444, "Connections to open to each peer");
PARAM(ntx, int, 0444, "No effect, but lnetctl shows it");
PARAM(credits, int, 0444, "Maximum number of concurrent sends on one NI");
PARAM(peer_credits, int, 0444, "Maximum concurrent sends to one peer (the queue depth)");
PARAM(peer_credits_hiw, int, 0444, "Send a message just to return credits when this many are owed");
PARAM(peer_buffer_credits, int, 0444, "Router buffers that one peer may use");
PARAM(peer_timeout, int, 0444, "Seconds until LNet counts a silent peer as dead; 0 is never");
PARAM(ipif_name, charp, 0444, "Interface to use if a net's configuration names none");
PARAM(retry_count, int, 0644, "How often to retransmit an unacknowledged packet, 0 to 7");
PARAM(rnr_retry_count, int, 0644, "Retransmissions when no receive is ready; 7 means no limit");
PARAM(keepalive, int, 0644, "Idle seconds before a keepalive message is sent; 0 sends none");
PARAM(ib_mtu, int, 0444, "Path MTU in bytes, 256 to 4096; 0 uses the MTU of the route");
PARAM(concurrent_sends, int, 0444, "No effect, but lnetctl shows it");
PARAM(use_fastreg_gaps, int, 0444, "Use SG_GAPS regions, not bounce pages, for buffers with gaps");
PARAM(map_on_demand, int, 0444, "No effect");
PARAM(fmr_pool_size, int, 0444, "Each NI keeps about 1/16 of this many memory regions ready");
PARAM(fmr_flush_trigger, int, 0444, "With mr_policy=fmr, flush when this many regions are dirty");
PARAM(fmr_cache, int, 0444, "With mr_policy=fmr, reuse a region that covers the same pages");
PARAM(dev_failover, int, 0444, "Let an NI follow its IP address to another RDMA device");
PARAM(require_privileged_port, int, 0644, "Refuse ports above 1023; -1 copies use_privileged_port");
PARAM(use_privileged_port, int, 0644, "Connect from a port below 1024");
PARAM(wrq_sge, uint, 0444, "Scatter/gather entries per RDMA WRITE; values below 8 mean 8");
PARAM(tos, int, 0444, "Type of service of outgoing connections, 0 to 255; -1 sets none");
PARAM(mr_policy, charp, 0444, "Register send buffers each time (fastreg) or reuse regions (fmr)");
PARAM(max_conns_per_host, uint, 0644, "Most connections to accept per address; 0 is no limit");
PARAM(max_handshakes, uint, 0644, "Most unfinished incoming handshakes; 0 is no limit");
PARAM(extensions, int, 0644, "Use faster messages with peers that also run this driver");
PARAM(require_nid_address, int, 0644, "Accept a peer only from the IP address in its NID");

const bool ko2iblnd_char_is_signed = (char)-1 < 0;
