// SPDX-License-Identifier: GPL-2.0
/*
 * The module parameters. Up to tos, they have the names, types and modes of
 * Lustre's driver, and its defaults but for require_privileged_port. Declared
 * in Rust, they would not show in sysfs.
 */

#include <linux/module.h>

#include "params.h"

struct ko2iblnd_params ko2iblnd_params = {
	.service = 987,
/* Before Lustre 2.17 it is 0, and sites set LNet's transaction timeout instead. */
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
PARAM(timeout, int, 0644, "Seconds that a message may wait; 0 takes LNet's");
PARAM(nscheds, int, 0444, "CPUs per partition that run connections; 0 is all");
PARAM(conns_per_peer, uint, 0444, "Connections to open to each peer");
PARAM(ntx, int, 0444, "Shown only: connections have their own descriptors");
PARAM(credits, int, 0444, "Sends that LNet may have under way on an NI");
PARAM(peer_credits, int, 0444, "Sends under way to one peer: the queue depth");
PARAM(peer_credits_hiw, int, 0444, "Owed credits that are worth a NOOP");
PARAM(peer_buffer_credits, int, 0444, "Router buffers that one peer may use");
PARAM(peer_timeout, int, 0444, "Seconds of silence until LNet drops a peer");
PARAM(ipif_name, charp, 0444, "Interface for a net that names none");
PARAM(retry_count, int, 0644, "Retransmissions of an unacknowledged packet");
PARAM(rnr_retry_count, int, 0644, "Retransmissions when no receive is ready");
PARAM(keepalive, int, 0644, "Idle seconds until a NOOP is sent; 0 is never");
PARAM(ib_mtu, int, 0444, "Path MTU in bytes, 256 to 4096; 0 takes the path's");
PARAM(concurrent_sends, int, 0444, "Shown only: the queue depth sizes queues");
PARAM(use_fastreg_gaps, int, 0444, "1: use SG_GAPS regions, not bounce pages");
PARAM(map_on_demand, int, 0444, "No effect");
PARAM(fmr_pool_size, int, 0444, "Sizes an NI's reserve of memory regions");
PARAM(fmr_flush_trigger, int, 0444, "mr_policy=fmr: dirty regions per flush");
PARAM(fmr_cache, int, 0444, "mr_policy=fmr: reuse a region of the same pages");
PARAM(dev_failover, int, 0444, "Follow an address to another RDMA device");
PARAM(require_privileged_port, int, 0644, "Accept only ports below 1024; -1 follows use_privileged_port");
PARAM(use_privileged_port, int, 0644, "Connect from a port below 1024");
PARAM(wrq_sge, uint, 0444, "Segments per WRITE to ask for, if more than 8");
PARAM(tos, int, 0444, "Type of service of connections, 0 to 255; -1 is none");
PARAM(mr_policy, charp, 0444, "Register each source (fastreg) or reuse some (fmr)");
PARAM(max_conns_per_host, uint, 0644, "Connections to accept from one address");
PARAM(max_handshakes, uint, 0644, "Accepted connections that are not open yet");
PARAM(extensions, int, 0644, "Use faster messages with peers that have them");
PARAM(require_nid_address, int, 0644, "Accept a NID only from its own address");

const bool ko2iblnd_char_is_signed = (char)-1 < 0;
