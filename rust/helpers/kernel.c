// SPDX-License-Identifier: GPL-2.0
/* Wrappers for the core kernel's inline functions and macros. */

#include <linux/delay.h>
#include <linux/highmem.h>
#include <linux/module.h>
#include <linux/random.h>
#include <linux/sched/mm.h>
#include <linux/vmalloc.h>

#include "has_kernel.h"
#include "helpers.h"

struct workqueue_struct *helper_alloc_workqueue(void)
{
	return alloc_workqueue(KBUILD_MODNAME, WQ_UNBOUND, 0);
}

void helper_queue_work(struct workqueue_struct *queue, struct work_struct *work)
{
	queue_work(queue, work);
}

void helper_warn_on(bool condition)
{
	WARN_ON(condition);
}

void helper_init_completion(struct completion *completion)
{
	init_completion(completion);
}

void helper_synchronize_rcu_tasks(void)
{
	synchronize_rcu_tasks();
}

void helper_init_work(struct work_struct *work, work_func_t func)
{
	INIT_WORK(work, func);
}

void helper_queue_long_work(struct work_struct *work)
{
	queue_work(system_long_wq, work);
}

void helper_timer_setup(struct timer_list *timer,
			void (*func)(struct timer_list *))
{
	timer_setup(timer, func, 0);
}

void helper_timer_reduce(struct timer_list *timer, unsigned int msecs)
{
	timer_reduce(timer, jiffies + msecs_to_jiffies(msecs));
}

void helper_timer_delete(struct timer_list *timer)
{
#ifdef HAS_TIMER_DELETE
	timer_delete(timer);
#else
	del_timer(timer);
#endif
}

void helper_timer_shutdown_sync(struct timer_list *timer)
{
#ifdef HAS_TIMER_SHUTDOWN_SYNC
	timer_shutdown_sync(timer);
#else
	del_timer_sync(timer);
#endif
}

int helper_cpumask_next(int from, const struct cpumask *mask)
{
	unsigned int cpu = find_next_bit(cpumask_bits(mask), nr_cpu_ids, from);

	return cpu < nr_cpu_ids ? cpu : -1;
}

unsigned int helper_memalloc_noio_save(void)
{
	return memalloc_noio_save();
}

void helper_memalloc_noio_restore(unsigned int flags)
{
	memalloc_noio_restore(flags);
}

void *helper_page_address(struct page *page)
{
	return page_address(page);
}

void helper_memcpy_from_page(u8 *to, struct page *page, size_t offset,
			     size_t len)
{
#ifdef HAS_MEMCPY_TO_PAGE
	memcpy_from_page(to, page, offset, len);
#else
	BUILD_BUG_ON(IS_ENABLED(CONFIG_HIGHMEM));
	memcpy(to, page_address(page) + offset, len);
#endif
}

void helper_memcpy_to_page(struct page *page, size_t offset, const u8 *from,
			   size_t len)
{
#ifdef HAS_MEMCPY_TO_PAGE
	memcpy_to_page(page, offset, from, len);
#else
	memcpy(page_address(page) + offset, from, len);
	flush_dcache_page(page);
#endif
}

void *helper_linear_address(void *address)
{
	if (!is_vmalloc_addr(address))
		return address;
	return page_address(vmalloc_to_page(address)) + offset_in_page(address);
}

size_t helper_page_stride(void)
{
	bool linear = IS_ENABLED(CONFIG_SPARSEMEM_VMEMMAP) || IS_ENABLED(CONFIG_FLATMEM);

	return linear && !IS_ENABLED(CONFIG_KMSAN) ? sizeof(struct page) : 0;
}

u32 helper_get_random_u32(void)
{
	return get_random_u32();
}

void helper_usleep_range(unsigned long min, unsigned long max)
{
	usleep_range(min, max);
}

void helper_pin_module(void)
{
	__module_get(THIS_MODULE);
}
