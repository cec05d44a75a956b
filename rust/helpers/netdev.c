// SPDX-License-Identifier: GPL-2.0
/* Looking at network interfaces, and hearing of their changes. */

#include <linux/inetdevice.h>
#include <linux/netdevice.h>

#include "helpers.h"

static bool describe_rcu(struct net_device *dev,
			 struct helper_netdev_state *state)
{
	struct in_device *inet;

	if (!dev)
		return false;

	inet = __in_dev_get_rcu(dev);
	state->index = dev->ifindex;
	state->mtu = READ_ONCE(dev->mtu);
	state->up = netif_running(dev);
	state->operational = netif_oper_up(dev);
	state->carrier = netif_carrier_ok(dev);
	state->has_address = inet && rcu_access_pointer(inet->ifa_list);
	return true;
}

bool helper_netdev_by_name(struct net *net, const char *name,
			   struct helper_netdev_state *state)
{
	bool found;

	rcu_read_lock();
	found = describe_rcu(dev_get_by_name_rcu(net, name), state);
	rcu_read_unlock();
	return found;
}

enum match { NO_MATCH, HAS_ADDRESS, MAY_CARRY_RDMA, HAS_LABEL };

static enum match match_rcu(struct net_device *dev, __be32 address,
			    const char *label)
{
	struct in_device *inet = __in_dev_get_rcu(dev);
	const struct in_ifaddr *ifa;

	for (ifa = inet ? rcu_dereference(inet->ifa_list) : NULL; ifa;
	     ifa = rcu_dereference(ifa->ifa_next)) {
		if (ifa->ifa_local != address)
			continue;
		if (!strncmp(ifa->ifa_label, label, IFNAMSIZ))
			return HAS_LABEL;
		if (dev->flags & (IFF_LOOPBACK | IFF_NOARP))
			return HAS_ADDRESS;
		return netif_running(dev) ? MAY_CARRY_RDMA : HAS_ADDRESS;
	}
	return NO_MATCH;
}

bool helper_netdev_by_address(struct net *net, __be32 address, const char *label,
			      struct helper_netdev_state *state)
{
	enum match match, best = NO_MATCH;
	struct net_device *dev;

	rcu_read_lock();
	for_each_netdev_rcu(net, dev) {
		match = match_rcu(dev, address, label);
		if (match > best && describe_rcu(dev, state))
			best = match;
		if (best == HAS_LABEL)
			break;
	}
	rcu_read_unlock();
	return best != NO_MATCH;
}

static bool answers_for_rcu(struct net_device *dev, __be32 address)
{
	struct in_device *inet = __in_dev_get_rcu(dev);
	const struct in_ifaddr *ifa;

	if (!inet || !netif_running(dev) ||
	    dev->flags & (IFF_LOOPBACK | IFF_NOARP) ||
	    IN_DEV_ARP_IGNORE(inet) || IN_DEV_ARPFILTER(inet))
		return false;

	for (ifa = rcu_dereference(inet->ifa_list); ifa;
	     ifa = rcu_dereference(ifa->ifa_next)) {
		if (inet_ifa_match(address, ifa))
			return true;
	}
	return false;
}

bool helper_netdev_arp_rival(struct net *net, __be32 address, int own,
			     char *name, size_t size)
{
	struct net_device *dev;
	bool found = false;

	rcu_read_lock();
	for_each_netdev_rcu(net, dev) {
		found = dev->ifindex != own && answers_for_rcu(dev, address);
		if (found) {
			strscpy(name, dev->name, size);
			break;
		}
	}
	rcu_read_unlock();
	return found;
}

struct net *helper_init_net(void)
{
	return &init_net;
}

static int link_changed(struct notifier_block *block, unsigned long event,
			void *info)
{
	struct helper_netdev_watch *watch =
		container_of(block, struct helper_netdev_watch, link);

	watch->changed(watch->context);
	return NOTIFY_DONE;
}

static int address_changed(struct notifier_block *block, unsigned long event,
			   void *info)
{
	struct helper_netdev_watch *watch =
		container_of(block, struct helper_netdev_watch, address);

	watch->changed(watch->context);
	return NOTIFY_DONE;
}

int helper_netdev_watch(struct helper_netdev_watch *watch,
			void (*changed)(void *context), void *context)
{
	int err;

	*watch = (struct helper_netdev_watch) {
		.link.notifier_call = link_changed,
		.address.notifier_call = address_changed,
		.changed = changed,
		.context = context,
	};
	err = register_netdevice_notifier(&watch->link);
	if (err)
		return err;

	err = register_inetaddr_notifier(&watch->address);
	if (err)
		unregister_netdevice_notifier(&watch->link);
	return err;
}

void helper_netdev_unwatch(struct helper_netdev_watch *watch)
{
	unregister_inetaddr_notifier(&watch->address);
	unregister_netdevice_notifier(&watch->link);
}
