// SPDX-License-Identifier: GPL-2.0
/* lnet_host.h on Lustre's LNet: what lnetctl and lctl read and write. */

#include <net/netlink.h>

#include "lustre.h"

#define TUNABLES_VERSION 1

/* The netlink attributes of "lnd tunables". lnetctl learns them by name. */
enum {
	KEY_HIW = 1,
	KEY_CONCURRENT_SENDS,
	KEY_MAP_ON_DEMAND,
	KEY_POOL_SIZE,
	KEY_FLUSH_TRIGGER,
	KEY_CACHE,
	KEY_NTX,
	KEY_CONNS_PER_PEER,
	KEY_TIMEOUT,
	KEY_TOS,
};

#define KEY(name, type) { .lkp_value = name, .lkp_data_type = type }

const struct ln_key_list glue_keys = {
	.lkl_maxattr = KEY_TOS,
	.lkl_list = {
		[KEY_HIW] = KEY("peercredits_hiw", NLA_U32),
		[KEY_CONCURRENT_SENDS] = KEY("concurrent_sends", NLA_U32),
		[KEY_MAP_ON_DEMAND] = KEY("map_on_demand", NLA_FLAG),
		[KEY_POOL_SIZE] = KEY("fmr_pool_size", NLA_U32),
		[KEY_FLUSH_TRIGGER] = KEY("fmr_flush_trigger", NLA_U32),
		[KEY_CACHE] = KEY("fmr_cache", NLA_U32),
		[KEY_NTX] = KEY("ntx", NLA_U16),
		[KEY_CONNS_PER_PEER] = KEY("conns_per_peer", NLA_U16),
		[KEY_TIMEOUT] = KEY("timeout", NLA_U32),
		[KEY_TOS] = KEY("tos", NLA_S16),
	},
};

static struct lnet_ioctl_config_o2iblnd_tunables *
own_part(struct lnet_lnd_tunables *tunables)
{
	return &tunables->lnd_tun_u.lnd_o2ib;
}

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
		.lnd_timeout = from->timeout,
		.lnd_tos = from->tos,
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
	to->tos = own->lnd_tos;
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

int glue_show(int cmd, struct sk_buff *skb, int type, void *data, bool backup)
{
	struct lnet_ioctl_config_o2iblnd_tunables *own;
	struct lnet_ni *ni = data;

	if (cmd != LNET_CMD_NETS || type != LNET_NET_LOCAL_NI_ATTR_LND_TUNABLES)
		return -EOPNOTSUPP;

	/* lnetctl prints them in this order. */
	own = own_part(&ni->ni_lnd_tunables);
	if (nla_put_u32(skb, KEY_HIW, own->lnd_peercredits_hiw) ||
	    nla_put_flag(skb, KEY_MAP_ON_DEMAND) ||
	    nla_put_u32(skb, KEY_CONCURRENT_SENDS, own->lnd_concurrent_sends) ||
	    nla_put_u32(skb, KEY_POOL_SIZE, own->lnd_fmr_pool_size) ||
	    nla_put_u32(skb, KEY_FLUSH_TRIGGER, own->lnd_fmr_flush_trigger) ||
	    nla_put_u32(skb, KEY_CACHE, own->lnd_fmr_cache) ||
	    nla_put_u16(skb, KEY_NTX, own->lnd_ntx) ||
	    nla_put_u16(skb, KEY_CONNS_PER_PEER, own->lnd_conns_per_peer) ||
	    (!backup && nla_put_u32(skb, KEY_TIMEOUT, glue_ops->timeout())) ||
	    nla_put_s16(skb, KEY_TOS, own->lnd_tos))
		return -EMSGSIZE;
	return 0;
}

/* Stores a value if its field can hold it. The driver judges the rest. */
#define STORE(field, value) ({						\
	typeof(field) narrowed;						\
	bool lost = check_add_overflow(value, 0, &narrowed);		\
									\
	if (!lost)							\
		WRITE_ONCE(field, narrowed);				\
	lost ? -ERANGE : 0;						\
})

int glue_store(int cmd, struct nlattr *attr, int key, void *tunables)
{
	struct lnet_ioctl_config_o2iblnd_tunables *own = own_part(tunables);
	s64 value;

	if (cmd != LNET_CMD_NETS)
		return -EOPNOTSUPP;
	if (!attr || nla_type(attr) != LN_SCALAR_ATTR_INT_VALUE)
		return -EINVAL;

	value = nla_get_s64(attr);
	switch (key) {
	case KEY_HIW:
		return STORE(own->lnd_peercredits_hiw, value);
	case KEY_CONCURRENT_SENDS:
		return STORE(own->lnd_concurrent_sends, value);
	case KEY_POOL_SIZE:
		return STORE(own->lnd_fmr_pool_size, value);
	case KEY_FLUSH_TRIGGER:
		return STORE(own->lnd_fmr_flush_trigger, value);
	case KEY_CACHE:
		return STORE(own->lnd_fmr_cache, value);
	case KEY_NTX:
		return STORE(own->lnd_ntx, value);
	case KEY_CONNS_PER_PEER:
		/* The range that lnetctl documents. */
		if (value > S8_MAX)
			return -ERANGE;
		return STORE(own->lnd_conns_per_peer, value);
	case KEY_TOS:
		return STORE(own->lnd_tos, value);
	default:
		return 0;
	}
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
