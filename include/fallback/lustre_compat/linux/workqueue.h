/* SPDX-License-Identifier: GPL-2.0 */
/* Lustre's installed headers include this one, and do not come with it. */
#include <linux/workqueue.h>

/* libcfs exports these in place of the kernel's own, which a module cannot call. */
struct workqueue_attrs *compat_alloc_workqueue_attrs(void);
extern typeof(apply_workqueue_attrs) compat_apply_workqueue_attrs;
extern typeof(free_workqueue_attrs) compat_free_workqueue_attrs;
