// SPDX-License-Identifier: GPL-2.0
/* lnet_host.h on Lustre's LNet: an NI's tunables, and what lctl asks. */

#include "lustre.h"

#define TUNABLES_VERSION 1

static void read_common(struct lnh_tunables *to,
			const struct lnet_ioctl_config_lnd_cmn_tunables *common)
{
	to->peer_timeout = common->lct_peer_timeout;
	to->peer_credits = common->lct_peer_tx_credits;
	to->peer_buffer_credits = common->lct_peer_rtr_credits;
	to->credits = common->lct_max_tx_credits;
}

static void write_all(const struct lnh_tunables *from,
		      struct lnet_lnd_tunables *tunables,
		      struct lnet_ioctl_config_lnd_cmn_tunables *common)
{
	common->lct_peer_timeout = from->peer_timeout;
	common->lct_peer_tx_credits = from->peer_credits;
	common->lct_peer_rtr_credits = from->peer_buffer_credits;
	common->lct_max_tx_credits = from->credits;

	*own_part(tunables) = (struct lnet_ioctl_config_o2iblnd_tunables) {
		.lnd_version = TUNABLES_VERSION,
		.lnd_peercredits_hiw = from->peer_credits_hiw,
		.lnd_map_on_demand = 1,
		.lnd_concurrent_sends = from->concurrent_sends,
		.lnd_fmr_pool_size = from->fmr_pool_size,
		.lnd_fmr_flush_trigger = from->fmr_flush_trigger,
		.lnd_fmr_cache = from->fmr_cache,
		.lnd_conns_per_peer = from->conns_per_peer,
		.lnd_ntx = from->ntx,
#ifdef HAS_TUNABLE_TIMEOUT
		.lnd_timeout = from->timeout,
#endif
#ifdef HAS_TUNABLE_TOS
		.lnd_tos = from->tos,
#endif
	};
}

void lnh_ni_get_tunables(struct lnh_ni *handle, struct lnh_tunables *to)
{
	struct lnet_ni *ni = to_ni(handle);
	struct lnet_ioctl_config_o2iblnd_tunables *own;

	*to = (struct lnh_tunables) { .tos = -1 };
	read_common(to, &ni->ni_net->net_tunables);
	if (!ni->ni_lnd_tunables_set)
		return;

	own = own_part(&ni->ni_lnd_tunables);
#ifdef HAS_TUNABLE_TOS
	to->tos = own->lnd_tos;
#endif
	to->peer_credits_hiw = own->lnd_peercredits_hiw;
	to->concurrent_sends = own->lnd_concurrent_sends;
	to->fmr_pool_size = own->lnd_fmr_pool_size;
	to->fmr_flush_trigger = own->lnd_fmr_flush_trigger;
	to->fmr_cache = own->lnd_fmr_cache;
	to->ntx = own->lnd_ntx;
	to->conns_per_peer = own->lnd_conns_per_peer;
}

void lnh_ni_set_tunables(struct lnh_ni *handle, const struct lnh_tunables *from)
{
	struct lnet_ni *ni = to_ni(handle);

	write_all(from, &ni->ni_lnd_tunables, &ni->ni_net->net_tunables);
}

u32 lnh_ni_conns_per_peer(struct lnh_ni *ni)
{
	struct lnet_lnd_tunables *tunables = &to_ni(ni)->ni_lnd_tunables;

	return READ_ONCE(own_part(tunables)->lnd_conns_per_peer);
}

int glue_defaults(struct lnet_lnd_tunables *own,
		  struct lnet_ioctl_config_lnd_cmn_tunables *common)
{
	struct lnh_tunables values = { .tos = -1 };

	read_common(&values, common);
	glue_ops->defaults(&values);
	write_all(&values, own, common);
	return 0;
}

int glue_ioctl(struct lnet_ni *ni, unsigned int cmd, void *arg)
{
	struct libcfs_ioctl_data *io = arg;
	struct lnh_entry entry = {};
	int err;

	switch (cmd) {
	case IOC_LIBCFS_GET_PEER:
		/* "lnetctl debug peer" names one; "lctl peer_list" does not. */
		if (io->ioc_nid && !io->ioc_count)
			glue_ops->log_peer(ni->ni_data, io->ioc_nid);
		err = glue_ops->peer_at(ni->ni_data, io->ioc_count, &entry);
		io->ioc_count = entry.value;
		break;
	case IOC_LIBCFS_GET_CONN:
		err = glue_ops->conn_at(ni->ni_data, io->ioc_count, &entry);
		io->ioc_u32[0] = entry.value;
		break;
	case IOC_LIBCFS_CLOSE_CONNECTION:
	case IOC_LIBCFS_DEL_PEER:
		return glue_ops->disconnect(ni->ni_data, io->ioc_nid,
					    cmd == IOC_LIBCFS_DEL_PEER);
	default:
		return -EINVAL;
	}
	io->ioc_nid = entry.nid;
	return err;
}
