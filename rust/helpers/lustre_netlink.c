// SPDX-License-Identifier: GPL-2.0
/* The "lnd tunables" of an lnetctl that speaks netlink. An older one knows their structure. */

#include "lustre.h"

#ifdef HAS_LND_NETLINK
#include <net/netlink.h>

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

static int show(int cmd, struct sk_buff *skb, int type, struct lnet_ni *ni,
		bool backup)
{
	struct lnet_ioctl_config_o2iblnd_tunables *own;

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

#ifdef HAS_LND_NL_GET_BACKUP
int glue_show(int cmd, struct sk_buff *skb, int type, void *ni, bool backup)
{
	return show(cmd, skb, type, ni, backup);
}
#else
int glue_show(int cmd, struct sk_buff *skb, int type, void *ni)
{
	return show(cmd, skb, type, ni, false);
}
#endif

/* Stores a value if its field can hold it. The driver judges the rest. */
#define STORE(field, value) ({						\
	typeof(field) narrowed = (value);				\
	bool lost = narrowed != (value);				\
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
	if (attr && nla_type(attr) != LN_SCALAR_ATTR_INT_VALUE)
		return -EINVAL;

	/* An LNet without lnd_tun_defaults asks for each default so: it is unset. */
	value = attr ? nla_get_s64(attr) : key == KEY_TOS ? -1 : 0;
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
		/* The lnetctl of Lustre 2.16 prints its -1 as unsigned. */
		if (value == U32_MAX)
			value = -1;
		return STORE(own->lnd_tos, value);
	default:
		return 0;
	}
}
#endif
