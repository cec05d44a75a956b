/* SPDX-License-Identifier: GPL-2.0 */
/* The benchmark's instruments. See Documentation/performance.md. */
#ifndef YARDSTICK_H
#define YARDSTICK_H

#include <linux/debugfs.h>

int counts_start(struct dentry *directory);
void counts_stop(void);

void floor_start(struct dentry *directory);
void floor_stop(void);

void names_start(struct dentry *directory);
void scatter_start(struct dentry *directory);

#endif
