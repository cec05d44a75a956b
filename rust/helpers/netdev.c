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

bool helper_netdev_by_address(struct net *net, __be32 address,
			      struct helper_netdev_state *state)
{
	bool found;

	rcu_read_lock();
	found = describe_rcu(__ip_dev_find(net, address, false), state);
	rcu_read_unlock();
	return found;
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

bool helper_netdev_arp_rival(struct net *net, __be32 address, char *name,
			     size_t size)
{
	struct net_device *dev, *own;
	bool found = false;

	rcu_read_lock();
	own = __ip_dev_find(net, address, false);
	for_each_netdev_rcu(net, dev) {
		found = dev != own && answers_for_rcu(dev, address);
		if (found) {
			strscpy(name, dev->name, size);
			break;
		}
	}
	rcu_read_unlock();
	return found;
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
