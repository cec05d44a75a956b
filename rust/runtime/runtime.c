// SPDX-License-Identifier: GPL-2.0
/* The module's entry points, and wrappers for inline functions and macros. */

#include "runtime.h"

/* The Rust code's stack canary. rustc cannot address the kernel's own. */
unsigned long runtime_stack_guard __ro_after_init;

static int __init runtime_init(void)
{
	runtime_stack_guard = get_random_long();
	return runtime_module_init();
}
module_init(runtime_init);

static void __exit runtime_exit(void)
{
	runtime_module_exit();
}
module_exit(runtime_exit);

struct module *runtime_this_module(void)
{
	return THIS_MODULE;
}

void runtime_bug(void)
{
	/* With a way back, objtool agrees with Rust, which expects one. */
	BUG_ON(READ_ONCE(THIS_MODULE->name[0]));
}

void runtime_log(unsigned int level, const u8 *text, size_t len)
{
	int width = len;

	switch (level) {
	case LOGLEVEL_INFO:
		pr_info(KBUILD_MODNAME ": %.*s\n", width, text);
		break;
	case LOGLEVEL_WARNING:
		pr_warn(KBUILD_MODNAME ": %.*s\n", width, text);
		break;
	case LOGLEVEL_ERR:
		pr_err(KBUILD_MODNAME ": %.*s\n", width, text);
		break;
	default:
		pr_emerg(KBUILD_MODNAME ": %.*s\n", width, text);
	}
}

size_t runtime_errname(u8 *text, size_t size, int errno)
{
	if (!IS_ENABLED(CONFIG_SYMBOLIC_ERRNAME))
		return 0;
	return scnprintf(text, size, "%pe", ERR_PTR(errno));
}

void *runtime_kmalloc(size_t size, gfp_t flags)
{
	return kmalloc(size, flags);
}

void *runtime_kvmalloc(size_t size, gfp_t flags)
{
	return kvmalloc(size, flags);
}

struct page *runtime_alloc_page(gfp_t flags)
{
	return alloc_page(flags);
}

void runtime_free_page(struct page *page)
{
	__free_page(page);
}

void runtime_refcount_init(refcount_t *count)
{
	refcount_set(count, 1);
}

void runtime_refcount_saturate(refcount_t *count)
{
	refcount_set(count, INT_MIN / 2);
	WARN_ONCE(1, "a reference count has saturated; leaking memory\n");
}

void runtime_mutex_init(struct mutex *lock, const char *name,
			struct lock_class_key *key)
{
	mutex_init(lock);
	lockdep_set_class_and_name(lock, key, name);
}

void runtime_mutex_lock(struct mutex *lock)
{
	mutex_lock(lock);
}

bool runtime_mutex_trylock(struct mutex *lock)
{
	return mutex_trylock(lock);
}

void runtime_mutex_unlock(struct mutex *lock)
{
	mutex_unlock(lock);
}

void runtime_spin_lock_init(spinlock_t *lock, const char *name,
			    struct lock_class_key *key)
{
	spin_lock_init(lock);
	lockdep_set_class_and_name(lock, key, name);
}

void runtime_spin_lock(spinlock_t *lock)
{
	spin_lock(lock);
}

void runtime_spin_unlock(spinlock_t *lock)
{
	spin_unlock(lock);
}

struct rb_node *runtime_rb_first(const struct rb_root *root)
{
	return rb_first(root);
}

void runtime_rb_insert(struct rb_node *node, struct rb_node *parent,
		       struct rb_node **link, struct rb_root *root)
{
	rb_link_node(node, parent, link);
	rb_insert_color(node, root);
}
