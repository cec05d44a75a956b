/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Inline functions and macros of the kernel's, as functions that Rust can call.
 * Each helper_x() has the contract of x().
 */
#ifndef _KO2IBLND_HELPERS_H
#define _KO2IBLND_HELPERS_H

#include <linux/notifier.h>
#include <linux/scatterlist.h>
#include <linux/seq_file.h>
#include <linux/timer.h>
#include <linux/workqueue.h>

/* WORK_CPU_UNBOUND, whose enumeration has a name only in some kernels. */
enum { HELPER_ANY_CPU = WORK_CPU_UNBOUND };

/* A per-CPU workqueue that makes progress during reclaim. */
struct workqueue_struct *helper_alloc_workqueue(unsigned int number);
/* An unbound one that does not, and whose work may therefore flush any other. */
struct workqueue_struct *helper_alloc_plain_workqueue(void);
void helper_warn_on(bool condition);
void helper_init_completion(struct completion *completion);
void helper_synchronize_rcu_tasks(void);
void helper_init_work(struct work_struct *work, work_func_t func);
/* queue_work(), on system_long_wq. */
void helper_queue_long_work(struct work_struct *work);
void helper_timer_setup(struct timer_list *timer,
			void (*func)(struct timer_list *));
/* timer_reduce(), for a time from now. */
void helper_timer_reduce(struct timer_list *timer, unsigned int msecs);
/* For a timer that nothing starts again. */
void helper_timer_shutdown_sync(struct timer_list *timer);
/* The least CPU of @mask from @from on, or -1. */
int helper_cpumask_next(int from, const struct cpumask *mask);
unsigned int helper_memalloc_noio_save(void);
void helper_memalloc_noio_restore(unsigned int flags);
void *helper_page_address(struct page *page);
void helper_memcpy_from_page(u8 *to, struct page *page, size_t offset,
			     size_t len);
void helper_memcpy_to_page(struct page *page, size_t offset, const u8 *from,
			   size_t len);
/* Also clears what an earlier mapping left in the entry. */
void helper_sg_set_page(struct scatterlist *sg, struct page *page,
			unsigned int len, unsigned int offset);
struct scatterlist *helper_sg_next(struct scatterlist *sg);
u64 helper_sg_dma_address(const struct scatterlist *sg);
unsigned int helper_sg_dma_len(const struct scatterlist *sg);
void helper_sg_mark_end(struct scatterlist *sg);
void helper_sg_unmark_end(struct scatterlist *sg);

/* A read-only file that pins this module while it is open. */
struct helper_debugfs_file {
	void (*show)(const struct helper_debugfs_file *file,
		     struct seq_file *out);
};

struct dentry *helper_debugfs_create_dir(const char *name);
void helper_debugfs_create_file(const char *name, struct dentry *parent,
				const struct helper_debugfs_file *file);
void helper_debugfs_remove(struct dentry *dentry);

struct helper_netdev_state {
	bool up;
	bool operational;
	bool carrier;
	/* It has an IPv4 address. */
	bool has_address;
};

/* These say whether there is such an interface. */
bool helper_netdev_by_name(struct net *net, const char *name,
			   struct helper_netdev_state *state);
bool helper_netdev_by_address(struct net *net, __be32 address,
			      struct helper_netdev_state *state);
/* Finds another interface on the subnet of @address that answers ARP for it. */
bool helper_netdev_arp_rival(struct net *net, __be32 address, char *name,
			     size_t size);

struct helper_netdev_watch {
	struct notifier_block link;
	struct notifier_block address;
	void (*changed)(void *context);
	void *context;
};

/* Has @changed called, under RTNL, when an interface or IPv4 address changes. */
int helper_netdev_watch(struct helper_netdev_watch *watch,
			void (*changed)(void *context), void *context);
void helper_netdev_unwatch(struct helper_netdev_watch *watch);

#endif /* _KO2IBLND_HELPERS_H */
