/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _MINILNET_HELPERS_H
#define _MINILNET_HELPERS_H

#include <linux/completion.h>
#include <linux/scatterlist.h>
#include <linux/seq_file.h>
#include <linux/spinlock_types.h>

#include "lnet_host.h"

/* What the debugfs files call. */
struct minilnet_files {
	int (*control)(const u8 *line, size_t len);
	void (*stats)(struct seq_file *out);
	void (*nets)(struct seq_file *out);
};

struct dentry *minilnet_files_create(const struct minilnet_files *files);
void minilnet_files_remove(struct dentry *dir);

void helper_warn_on(bool condition);
void helper_init_completion(struct completion *completion);
void minilnet_spin_lock_init(spinlock_t *lock);
unsigned long minilnet_spin_lock_irqsave(spinlock_t *lock);
void minilnet_spin_unlock_irqrestore(spinlock_t *lock, unsigned long flags);

void minilnet_might_sleep(void);
bool minilnet_fatal_signal_pending(void);
pid_t minilnet_pid(void);
unsigned long minilnet_msecs_to_jiffies(unsigned int msecs);
/* The module parameter cpts. */
unsigned int minilnet_cpt_count(void);
/* Adds every online CPU of @first, @first + @step and so on. */
void minilnet_cpumask_fill(struct cpumask *mask, unsigned int first,
			   unsigned int step);

struct net *minilnet_get_current_net(void);
void minilnet_put_net(struct net *net);
bool minilnet_ipv4_address(struct net *net, const char *name, u32 *address);
bool minilnet_has_ipv6_address(struct net *net, const char *name);

/* The address of @count adjacent pages, each of which is freed by itself, or 0. */
size_t minilnet_alloc_run(size_t count);
void minilnet_free_page(size_t address);
struct page *minilnet_page_at(size_t address);

struct scatterlist *minilnet_sg_next(struct scatterlist *entry);
struct page *minilnet_sg_page(struct scatterlist *entry);
void minilnet_sg_set_dma(struct scatterlist *entry, u64 address);
/* Turns the kernel addresses that the entries have for DMA into the device's. */
int minilnet_sg_map(struct device *device, struct scatterlist *list, int entries, int direction);
void minilnet_sg_unmap(struct device *device, struct scatterlist *list, int entries, int direction);

#endif /* _MINILNET_HELPERS_H */
