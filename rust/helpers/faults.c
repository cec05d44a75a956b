// SPDX-License-Identifier: GPL-2.0
/*
 * Fault points on the kernel's fault-injection framework. Each directory has
 * the framework's files, and also "value", "hits" and "site".
 */

#include <linux/debugfs.h>
#include <linux/fault-inject.h>

#include "faults.h"

static struct point {
	struct fault_attr attr;
	u32 value;
	atomic_t hits;
	/* Where it last struck. Its last byte stays 0. */
	char text[96];
	char *site;
} points[KO2IBLND_FAULT_POINTS];

static struct dentry *root;

void ko2iblnd_faults_init(void)
{
	root = debugfs_create_dir(KBUILD_MODNAME "-faults", NULL);
}

void ko2iblnd_faults_exit(void)
{
	size_t number;

	for (number = 0; number < ARRAY_SIZE(points); number++)
		dput(points[number].attr.dname);
	debugfs_remove(root);
}

void ko2iblnd_fault_add(unsigned int number, const char *name)
{
	struct point *point = &points[number];
	struct dentry *dir;

	point->attr = (struct fault_attr)FAULT_ATTR_INITIALIZER;
	point->attr.verbose = 0;
	point->site = point->text;
	dir = fault_create_debugfs_attr(name, root, &point->attr);
	debugfs_create_u32("value", 0600, dir, &point->value);
	debugfs_create_atomic_t("hits", 0600, dir, &point->hits);
	debugfs_create_str("site", 0400, dir, &point->site);
}

bool ko2iblnd_fault_strikes(unsigned int number, const char *file, int len,
			    u32 line)
{
	struct point *point = &points[number];

	if (!should_fail(&point->attr, 1))
		return false;
	snprintf(point->text, sizeof(point->text) - 1, "%.*s:%u", len, file,
		 line);
	atomic_inc(&point->hits);
	return true;
}

u32 ko2iblnd_fault_value(unsigned int number)
{
	return READ_ONCE(points[number].value);
}
