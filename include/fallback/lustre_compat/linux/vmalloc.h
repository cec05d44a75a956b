/* SPDX-License-Identifier: GPL-2.0 */
/* Lustre's installed headers include this one, and do not come with it. */
#include <linux/vmalloc.h>

/* Only inline functions that this module never calls use this. */
#define compat_vfree_atomic vfree_atomic
