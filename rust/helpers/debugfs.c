// SPDX-License-Identifier: GPL-2.0
/*
 * Read-only files that may stay open when the module is unloaded.
 *
 * Closing a file reads its operations, so these must be the kernel's own. The
 * only such operations that call a function of ours are those of a device's
 * file. So each file has a device, which is never registered.
 */

#include <linux/debugfs.h>
#include <linux/device.h>
#include <linux/slab.h>

#include "helpers.h"

struct dentry *helper_debugfs_create_dir(const char *name)
{
	/* An old kernel fails with NULL, which as a parent means the root. */
	return debugfs_create_dir(name, NULL) ?: ERR_PTR(-ENOMEM);
}

static int show_file(struct seq_file *out, void *unused)
{
	const struct helper_debugfs_file *file = dev_get_drvdata(out->private);

	file->show(file, out);
	return 0;
}

static void release_device(struct device *device)
{
	kfree(device);
}

void helper_debugfs_create_file(const char *name, struct dentry *parent,
				struct helper_debugfs_file *file)
{
	/* Older kernels have no kzalloc_obj(). */
	size_t size = sizeof(*file->device);

	file->device = kzalloc(size, GFP_KERNEL);
	if (!file->device)
		return;

	device_initialize(file->device);
	file->device->release = release_device;
	dev_set_drvdata(file->device, file);
	debugfs_create_devm_seqfile(file->device, name, parent, show_file);
}

void helper_debugfs_remove(struct dentry *dentry)
{
	debugfs_remove_recursive(dentry);
}

void helper_debugfs_release_file(struct helper_debugfs_file *file)
{
	put_device(file->device);
}
