/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _MINILNET_HELPERS_H
#define _MINILNET_HELPERS_H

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

#endif /* _MINILNET_HELPERS_H */
