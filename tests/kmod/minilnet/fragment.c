// SPDX-License-Identifier: GPL-2.0
/*
 * The parameter fragment. While it is set, minilnet holds every other page of
 * what was free, so that half of that stays free and none of it is adjacent.
 */

#include <linux/delay.h>
#include <linux/gfp.h>
#include <linux/mm.h>
#include <linux/module.h>

/* The kernel's lock of the module's parameters guards both. */
static bool fragmented;
static LIST_HEAD(held);

/* Returns whether there were any free pairs of pages. */
static bool split_pairs(void)
{
	struct page *pair;
	bool found = false;

	/* It takes the reserves too, even those for atomic allocations, and reclaims nothing. */
	while ((pair = alloc_pages(__GFP_HIGH | __GFP_MEMALLOC | __GFP_NOWARN, 1))) {
		split_page(pair, 1);
		list_add(&pair->lru, &held);
		__free_page(pair + 1);
		found = true;
		cond_resched();
	}
	return found;
}

static void fragment(void)
{
	/* A page that the kernel frees late can make a new pair with its neighbour. */
	while (split_pairs())
		ssleep(1);
}

static void mend(void)
{
	struct page *page, *next;

	list_for_each_entry_safe(page, next, &held, lru) {
		list_del(&page->lru);
		__free_page(page);
		cond_resched();
	}
}

static int set_fragmented(const char *text, const struct kernel_param *param)
{
	bool was = fragmented;
	int error = param_set_bool(text, param);

	if (error || fragmented == was)
		return error;
	if (fragmented) {
		__module_get(THIS_MODULE);
		fragment();
	} else {
		mend();
		module_put(THIS_MODULE);
	}
	return 0;
}

static const struct kernel_param_ops ops = {
	.set = set_fragmented,
	.get = param_get_bool,
};
module_param_cb(fragment, &ops, &fragmented, 0600);
MODULE_PARM_DESC(fragment, "Leave no two free pages adjacent");
