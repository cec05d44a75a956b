// SPDX-License-Identifier: GPL-2.0
/* A module for the benchmark's guests, which have one CPU and one device. */

#include "yardstick.h"

#include <linux/module.h>

static struct dentry *directory;

static int __init yardstick_init(void)
{
	int err;

	directory = debugfs_create_dir("yardstick", NULL);
	err = counts_start(directory);
	if (err) {
		debugfs_remove(directory);
		return err;
	}
	floor_start(directory);
	names_start(directory);
	scatter_start(directory);
	return 0;
}

static void __exit yardstick_exit(void)
{
	debugfs_remove(directory);
	floor_stop();
	counts_stop();
}

module_init(yardstick_init);
module_exit(yardstick_exit);
MODULE_DESCRIPTION("Instruments for ko2iblnd's benchmark");
MODULE_LICENSE("GPL");
