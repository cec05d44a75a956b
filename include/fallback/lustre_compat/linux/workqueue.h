/* SPDX-License-Identifier: GPL-2.0 */
/* Lustre's installed headers include this one, and do not come with it. */
#include <linux/workqueue.h>

/* Only inline functions that this module never calls use these. */
#define compat_alloc_workqueue_attrs alloc_workqueue_attrs
#define compat_apply_workqueue_attrs apply_workqueue_attrs
#define compat_free_workqueue_attrs free_workqueue_attrs
