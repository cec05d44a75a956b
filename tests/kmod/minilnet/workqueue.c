// SPDX-License-Identifier: GPL-2.0
/*
 * Workqueues that keep to a partition. The kernel does not export the functions
 * for that, so a kprobe that is never armed finds each, much as in libcfs.
 */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/cpu.h>
#include <linux/kprobes.h>
#include <linux/workqueue.h>

#include "lnet_host.h"

/* Newer kernels wrap the function in a macro. */
#ifdef alloc_workqueue_attrs
#define ALLOC_ATTRS "alloc_workqueue_attrs_noprof"
#else
#define ALLOC_ATTRS "alloc_workqueue_attrs"
#endif

static DEFINE_MUTEX(finding);
static struct workqueue_attrs *(*alloc_attrs)(void);
static typeof(&apply_workqueue_attrs) apply_attrs;
static typeof(&free_workqueue_attrs) free_attrs;

static void *find(const char *name)
{
	struct kprobe probe = { .symbol_name = name, .flags = KPROBE_FLAG_DISABLED };
	void *address;

	if (register_kprobe(&probe))
		return NULL;
	address = probe.addr;
	unregister_kprobe(&probe);
	return address;
}

static bool find_all(void)
{
	bool found;

	mutex_lock(&finding);
	if (!alloc_attrs) {
		alloc_attrs = find(ALLOC_ATTRS);
		apply_attrs = find("apply_workqueue_attrs");
		free_attrs = find("free_workqueue_attrs");
	}
	found = alloc_attrs && apply_attrs && free_attrs;
	mutex_unlock(&finding);
	return found;
}

static int keep_to(struct workqueue_struct *queue, const struct cpumask *cpus)
{
	struct workqueue_attrs *attrs;
	int error;

	if (!find_all()) {
		pr_notice_once("without kprobes, work does not keep to its partition\n");
		return 0;
	}
	attrs = alloc_attrs();
	if (!attrs)
		return -ENOMEM;
	cpumask_copy(attrs->cpumask, cpus);
	cpus_read_lock();
	error = apply_attrs(queue, attrs);
	cpus_read_unlock();
	free_attrs(attrs);
	return error;
}

struct workqueue_struct *lnh_cpt_workqueue(u32 cpt, const char *name,
					   unsigned int flags, int max_active)
{
	struct workqueue_struct *queue;
	int error;

	if (strchr(name, '%'))
		return ERR_PTR(-EINVAL);
	queue = alloc_workqueue("%s", flags | WQ_UNBOUND, max_active, name);
	if (!queue)
		return ERR_PTR(-ENOMEM);
	error = keep_to(queue, lnh_cpt_cpus(cpt));
	if (error) {
		destroy_workqueue(queue);
		return ERR_PTR(error);
	}
	return queue;
}
EXPORT_SYMBOL_GPL(lnh_cpt_workqueue);
