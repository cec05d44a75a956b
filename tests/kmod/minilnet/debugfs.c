// SPDX-License-Identifier: GPL-2.0
/* The file operations behind files.rs. */

#include <linux/debugfs.h>
#include <linux/slab.h>
#include <linux/string.h>

#include "helpers.h"

static ssize_t control_write(struct file *file, const char __user *from,
			     size_t len, loff_t *position)
{
	const struct minilnet_files *files = file->private_data;
	size_t taken = min_t(size_t, len, PAGE_SIZE);
	u8 *line = memdup_user(from, taken);
	int err;

	if (IS_ERR(line))
		return PTR_ERR(line);
	err = files->control(line, taken);
	kfree(line);
	return err ?: (ssize_t)taken;
}

static const struct file_operations control_fops = {
	.owner = THIS_MODULE,
	.open = simple_open,
	.write = control_write,
};

static int stats_show(struct seq_file *out, void *unused)
{
	const struct minilnet_files *files = out->private;

	files->stats(out);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(stats);

static int nets_show(struct seq_file *out, void *unused)
{
	const struct minilnet_files *files = out->private;

	files->nets(out);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(nets);

struct dentry *minilnet_files_create(const struct minilnet_files *files)
{
	struct dentry *dir = debugfs_create_dir(KBUILD_MODNAME, NULL);

	debugfs_create_file("control", 0200, dir, (void *)files, &control_fops);
	debugfs_create_file("stats", 0400, dir, (void *)files, &stats_fops);
	debugfs_create_file("nets", 0400, dir, (void *)files, &nets_fops);
	return dir;
}

void minilnet_files_remove(struct dentry *dir)
{
	debugfs_remove(dir);
}
