// SPDX-License-Identifier: GPL-2.0
/*
 * Writing a number to "scatter" leaves so many free pages whose neighbours are taken for good.
 * The kernel hands those out before it splits a larger block.
 */

#include "yardstick.h"

#include <linux/mm.h>

static int scatter(void *unused, u64 count)
{
	struct page *page, *next;
	LIST_HEAD(holes);

	while (count) {
		page = alloc_page(GFP_KERNEL | __GFP_NORETRY | __GFP_NOWARN);
		if (!page)
			break;
		if (page_to_pfn(page) % 2) {
			list_add(&page->lru, &holes);
			count--;
		}
		cond_resched();
	}
	list_for_each_entry_safe(page, next, &holes, lru)
		__free_page(page);
	return count ? -ENOMEM : 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(scatter_fops, NULL, scatter, "%llu\n");

void scatter_start(struct dentry *directory)
{
	debugfs_create_file_unsafe("scatter", 0200, directory, NULL, &scatter_fops);
}
