// SPDX-License-Identifier: GPL-2.0
/*
 * Names code addresses, in far less time than it takes to read all of the kernel's symbols.
 * Each write to "ask" adds an address, and 0 forgets them. "names" has a line for each.
 */

#include "yardstick.h"

#include <linux/seq_file.h>
#include <linux/sizes.h>

static unsigned long addresses[1 << 15];
static unsigned int asked;

static int ask(void *unused, u64 address)
{
	if (!address)
		asked = 0;
	else if (asked < ARRAY_SIZE(addresses))
		addresses[asked++] = address;
	else
		return -ENOSPC;
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(ask_fops, NULL, ask, "%llu\n");

static int names_show(struct seq_file *file, void *unused)
{
	for (unsigned int i = 0; i < asked; i++)
		seq_printf(file, "%ps\n", (void *)addresses[i]);
	return 0;
}

static int names_open(struct inode *inode, struct file *file)
{
	return single_open_size(file, names_show, NULL, SZ_4M);
}

static const struct file_operations names_fops = {
	.owner = THIS_MODULE,
	.open = names_open,
	.read = seq_read,
	.release = single_release,
};

void names_start(struct dentry *directory)
{
	debugfs_create_file_unsafe("ask", 0200, directory, NULL, &ask_fops);
	debugfs_create_file("names", 0400, directory, NULL, &names_fops);
}
