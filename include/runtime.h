/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What rust/runtime needs of a kernel that was built without Rust. bindgen reads
 * this, and rust/runtime/bindgen_parameters says what it keeps. Unless a comment
 * says otherwise, each runtime_x() has the contract of x().
 */
#ifndef _KO2IBLND_RUNTIME_H
#define _KO2IBLND_RUNTIME_H

#include <linux/bvec.h>
#include <linux/completion.h>
#include <linux/delay.h>
#include <linux/dma-direction.h>
#include <linux/if.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/random.h>
#include <linux/rbtree.h>
#include <linux/refcount.h>
#include <linux/scatterlist.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/socket.h>
#include <linux/spinlock.h>
#include <linux/timekeeping.h>
#include <linux/workqueue.h>

struct device;
struct net;

/* bindgen cannot work these macros out. */
enum {
	RUNTIME_GFP_KERNEL = (__force unsigned int)GFP_KERNEL,
	RUNTIME_GFP_NOWARN = (__force unsigned int)__GFP_NOWARN,
	RUNTIME_GFP_ZERO = (__force unsigned int)__GFP_ZERO,
	RUNTIME_PAGE_SHIFT = PAGE_SHIFT,
};

/* Rust's module!() defines these two. */
int runtime_module_init(void);
void runtime_module_exit(void);

struct module *runtime_this_module(void);
void runtime_bug(void);
/* Prints @len bytes as one line, behind the module's name. */
void runtime_log(unsigned int level, const u8 *text, size_t len);
/* Writes @errno as "%pe" does, and returns the length. */
size_t runtime_errname(u8 *text, size_t size, int errno);

void *runtime_kmalloc(size_t size, gfp_t flags);
void *runtime_kvmalloc(size_t size, gfp_t flags);
struct page *runtime_alloc_page(gfp_t flags);
void runtime_free_page(struct page *page);

/* Sets it to 1. */
void runtime_refcount_init(refcount_t *count);
/* Keeps a count that has overflowed from ever reaching zero. */
void runtime_refcount_saturate(refcount_t *count);

void runtime_mutex_init(struct mutex *lock, const char *name,
			struct lock_class_key *key);
void runtime_mutex_lock(struct mutex *lock);
bool runtime_mutex_trylock(struct mutex *lock);
void runtime_mutex_unlock(struct mutex *lock);
void runtime_spin_lock_init(spinlock_t *lock, const char *name,
			    struct lock_class_key *key);
void runtime_spin_lock(spinlock_t *lock);
void runtime_spin_unlock(spinlock_t *lock);

struct rb_node *runtime_rb_first(const struct rb_root *root);
/* rb_link_node() and rb_insert_color(). */
void runtime_rb_insert(struct rb_node *node, struct rb_node *parent,
		       struct rb_node **link, struct rb_root *root);

#endif /* _KO2IBLND_RUNTIME_H */
