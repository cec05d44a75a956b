/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _MINILNET_HELPERS_H
#define _MINILNET_HELPERS_H

#include <linux/scatterlist.h>
#include <linux/spinlock_types.h>

#include "lnet_host.h"

unsigned long minilnet_spin_lock_irqsave(spinlock_t *lock);
bool minilnet_spin_trylock_irqsave(spinlock_t *lock, unsigned long *flags);
void minilnet_spin_unlock_irqrestore(spinlock_t *lock, unsigned long flags);

bool minilnet_fatal_signal_pending(void);
bool minilnet_cpu_online(unsigned int cpu);

struct net *minilnet_get_current_net(void);
void minilnet_put_net(struct net *net);
bool minilnet_ipv4_address(struct net *net, const char *name, u32 *address);
bool minilnet_has_ipv6_address(struct net *net, const char *name);

u64 minilnet_page_dma_address(struct page *page);
struct page *minilnet_sg_page(struct scatterlist *entry);
void minilnet_sg_set_dma(struct scatterlist *entry, u64 address);

#endif /* _MINILNET_HELPERS_H */
