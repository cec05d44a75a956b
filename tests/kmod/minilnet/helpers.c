// SPDX-License-Identifier: GPL-2.0
/* Wrappers for the macros and inline functions that Rust cannot call. */

#include <linux/dma-mapping.h>
#include <linux/inetdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/netdevice.h>
#include <linux/nsproxy.h>
#include <linux/sched/signal.h>
#include <linux/spinlock.h>
#include <net/addrconf.h>
#include <net/net_namespace.h>

#include "helpers.h"

static unsigned int cpts = 1;
module_param(cpts, uint, 0);
MODULE_PARM_DESC(cpts, "Number of CPU partitions (1 to 64)");

void helper_warn_on(bool condition)
{
	WARN_ON(condition);
}

void helper_init_completion(struct completion *completion)
{
	init_completion(completion);
}

void minilnet_spin_lock_init(spinlock_t *lock)
{
	spin_lock_init(lock);
}

unsigned long minilnet_spin_lock_irqsave(spinlock_t *lock)
{
	unsigned long flags;

	spin_lock_irqsave(lock, flags);
	return flags;
}

void minilnet_spin_unlock_irqrestore(spinlock_t *lock, unsigned long flags)
{
	spin_unlock_irqrestore(lock, flags);
}

void minilnet_might_sleep(void)
{
	might_sleep();
}

bool minilnet_fatal_signal_pending(void)
{
	return fatal_signal_pending(current);
}

pid_t minilnet_pid(void)
{
	return task_pid_nr(current);
}

unsigned long minilnet_msecs_to_jiffies(unsigned int msecs)
{
	return msecs_to_jiffies(msecs);
}

unsigned int minilnet_cpt_count(void)
{
	return cpts;
}

void minilnet_cpumask_fill(struct cpumask *mask, unsigned int first,
			   unsigned int step)
{
	unsigned int cpu;

	for (cpu = first; cpu < nr_cpu_ids; cpu += step) {
		if (cpu_online(cpu))
			cpumask_set_cpu(cpu, mask);
	}
}

struct net *minilnet_get_current_net(void)
{
	return get_net(current->nsproxy->net_ns);
}

void minilnet_put_net(struct net *net)
{
	put_net(net);
}

/* Like LNet, this sees only interfaces that are up and are not loopback. */
static struct net_device *usable_device(struct net *net, const char *name)
{
	struct net_device *dev = dev_get_by_name_rcu(net, name);

	if (!dev || (READ_ONCE(dev->flags) & (IFF_UP | IFF_LOOPBACK)) != IFF_UP)
		return NULL;
	return dev;
}

/* Stores the interface's first address, in host byte order. */
bool minilnet_ipv4_address(struct net *net, const char *name, u32 *address)
{
	const struct in_ifaddr *ifa;
	struct in_device *in_dev;
	struct net_device *dev;

	rcu_read_lock();
	dev = usable_device(net, name);
	in_dev = dev ? __in_dev_get_rcu(dev) : NULL;
	ifa = in_dev ? rcu_dereference(in_dev->ifa_list) : NULL;
	if (ifa)
		*address = ntohl(ifa->ifa_local);
	rcu_read_unlock();
	return ifa;
}

bool minilnet_has_ipv6_address(struct net *net, const char *name)
{
	const struct inet6_ifaddr *ifa;
	struct inet6_dev *in6_dev;
	struct net_device *dev;
	bool found = false;

	rcu_read_lock();
	dev = usable_device(net, name);
	in6_dev = dev ? rcu_dereference(dev->ip6_ptr) : NULL;
	if (in6_dev) {
		list_for_each_entry_rcu(ifa, &in6_dev->addr_list, if_list)
			found |= ifa->scope != IFA_LINK;
	}
	rcu_read_unlock();
	return found;
}

size_t minilnet_alloc_run(size_t count)
{
	return (size_t)alloc_pages_exact(count * PAGE_SIZE, GFP_KERNEL | __GFP_NOWARN);
}

void minilnet_free_page(size_t address)
{
	free_pages_exact((void *)address, PAGE_SIZE);
}

struct page *minilnet_page_at(size_t address)
{
	return virt_to_page((void *)address);
}

struct scatterlist *minilnet_sg_next(struct scatterlist *entry)
{
	return sg_next(entry);
}

struct page *minilnet_sg_page(struct scatterlist *entry)
{
	return sg_page(entry);
}

void minilnet_sg_set_dma(struct scatterlist *entry, u64 address)
{
	sg_dma_address(entry) = address;
	sg_dma_len(entry) = entry->length;
}

int minilnet_sg_map(struct device *device, struct scatterlist *list, int entries, int direction)
{
	struct scatterlist *entry;
	int i;

	for_each_sg(list, entry, entries, i) {
		sg_dma_address(entry) = dma_map_single(device, (void *)sg_dma_address(entry),
						       entry->length, direction);
		if (dma_mapping_error(device, sg_dma_address(entry))) {
			minilnet_sg_unmap(device, list, i, direction);
			return -ENOMEM;
		}
	}
	return 0;
}

void minilnet_sg_unmap(struct device *device, struct scatterlist *list, int entries, int direction)
{
	struct scatterlist *entry;
	int i;

	for_each_sg(list, entry, entries, i)
		dma_unmap_single(device, sg_dma_address(entry), entry->length, direction);
}
