// SPDX-License-Identifier: GPL-2.0
/*
 * Fault points. Distributions leave the kernel's fault-injection framework out,
 * so each has a directory of its own making, with a file for each field.
 */

#include <linux/debugfs.h>
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/random.h>
#include <linux/seq_file.h>

#include "hooks.h"

static struct point {
	/* It strikes only while this is set. */
	u32 armed;
	/* It first lets this many chances pass. */
	atomic_t skip;
	/* Of the others, it takes one in so many. */
	u32 interval;
	/* How often it may still strike. */
	atomic_t times;
	u32 value;
	atomic_t hits;
	atomic_t chances;
	/* Where it last struck. Its last byte stays 0. */
	char site[96];
} points[KO2IBLND_FAULT_POINTS];

static struct dentry *root;

void ko2iblnd_faults_init(void)
{
	root = debugfs_create_dir(KBUILD_MODNAME "-faults", NULL);
}

void ko2iblnd_faults_exit(void)
{
	debugfs_remove_recursive(root);
}

static int site_show(struct seq_file *out, void *unused)
{
	seq_printf(out, "%s\n", (const char *)out->private);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(site);

void ko2iblnd_fault_add(unsigned int number, const char *name)
{
	struct dentry *dir = debugfs_create_dir(name, root);
	struct point *point = &points[number];

	debugfs_create_u32("armed", 0600, dir, &point->armed);
	debugfs_create_atomic_t("skip", 0600, dir, &point->skip);
	debugfs_create_u32("interval", 0600, dir, &point->interval);
	debugfs_create_u32("times", 0600, dir, (u32 *)&point->times.counter);
	debugfs_create_u32("value", 0600, dir, &point->value);
	debugfs_create_atomic_t("hits", 0600, dir, &point->hits);
	debugfs_create_file("site", 0400, dir, point->site, &site_fops);
}

bool ko2iblnd_fault_strikes(unsigned int number, const char *file, int len,
			    u32 line)
{
	struct point *point = &points[number];
	u32 interval = READ_ONCE(point->interval) ?: 1;
	const char *top;

	if (!READ_ONCE(point->armed) || atomic_add_unless(&point->skip, -1, 0) ||
	    atomic_inc_return(&point->chances) % interval ||
	    !atomic_add_unless(&point->times, -1, 0))
		return false;
	while ((top = strnstr(file, "rust/", len))) {
		top += strlen("rust/");
		len -= top - file;
		file = top;
	}
	snprintf(point->site, sizeof(point->site) - 1, "%.*s:%u", len, file,
		 line);
	atomic_inc(&point->hits);
	return true;
}

u32 ko2iblnd_fault_value(unsigned int number)
{
	return READ_ONCE(points[number].value);
}

/* It counts no chances, which would order the CPUs, and notes no site. */
void ko2iblnd_fault_spin(unsigned int number)
{
	struct point *point = &points[number];
	u32 longest = min(READ_ONCE(point->value), 1000U);

	if (!READ_ONCE(point->armed) || !longest ||
	    get_random_u32() % (READ_ONCE(point->interval) ?: 1))
		return;
	udelay(1 + get_random_u32() % longest);
	atomic_inc(&point->hits);
}

void ko2iblnd_fault_start_jitter(unsigned int number)
{
	struct point *point = &points[number];

	point->value = ko2iblnd_test_params.jitter;
	point->interval = 8;
	point->armed = point->value != 0;
}
