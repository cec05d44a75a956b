/* SPDX-License-Identifier: GPL-2.0 */
/* The values of the module parameters. sysfs can change some at any time. */
#ifndef _KO2IBLND_PARAMS_H
#define _KO2IBLND_PARAMS_H

struct ko2iblnd_params {
	int service;
	int cksum;
	int timeout;
	int nscheds;
	unsigned int conns_per_peer;
	int ntx;
	int credits;
	int peer_credits;
	int peer_credits_hiw;
	int peer_buffer_credits;
	int peer_timeout;
	char *ipif_name;
	int retry_count;
	int rnr_retry_count;
	int keepalive;
	int ib_mtu;
	int concurrent_sends;
	int use_fastreg_gaps;
	int map_on_demand;
	int fmr_pool_size;
	int fmr_flush_trigger;
	int fmr_cache;
	int dev_failover;
	int require_privileged_port;
	int use_privileged_port;
	unsigned int wrq_sge;
	int tos;
	char *mr_policy;
	unsigned int max_conns_per_host;
	unsigned int max_handshakes;
	int extensions;
	int require_nid_address;
};

extern struct ko2iblnd_params ko2iblnd_params;

extern const bool ko2iblnd_char_is_signed;

#endif /* _KO2IBLND_PARAMS_H */
