// SPDX-License-Identifier: GPL-2.0
/* build.h, and what modinfo shows of it. */

#include <linux/kobject.h>
#include <linux/module.h>
#include <linux/string.h>

#include "build.h"

/* Rust's module!() has no key for these. */
MODULE_VERSION(KO2IBLND_VERSION);
MODULE_INFO(commit, KO2IBLND_COMMIT);
MODULE_INFO(runtime, KO2IBLND_RUNTIME);
#ifdef KO2IBLND_OFED
MODULE_INFO(ofed, KO2IBLND_OFED);
MODULE_INFO(ib_core_srcversion, KO2IBLND_IB_CORE_SRCVERSION);
#endif
#ifdef KO2IBLND_LUSTRE
MODULE_INFO(lustre, KO2IBLND_LUSTRE);
MODULE_INFO(lnet_srcversion, KO2IBLND_LNET_SRCVERSION);
#else
#define KO2IBLND_LUSTRE ""
#define KO2IBLND_LNET_SRCVERSION ""
#endif

const struct ko2iblnd_build ko2iblnd_build = {
	.version = KO2IBLND_VERSION,
	.commit = KO2IBLND_COMMIT,
	.lustre = KO2IBLND_LUSTRE,
	.lnet_srcversion = KO2IBLND_LNET_SRCVERSION,
};

/* Takes a reference to a loaded module, or returns NULL. */
static struct module *get_module(const char *name)
{
	struct kset *modules = THIS_MODULE->mkobj.kobj.kset;
	struct kobject *entry = kset_find_obj(modules, name);
	struct module *module;

	if (!entry)
		return NULL;
	module = container_of(entry, struct module_kobject, kobj)->mod;
	if (!try_module_get(module))
		module = NULL;
	kobject_put(entry);
	return module;
}

bool helper_module_info(const char *name, struct helper_module_info *info)
{
	struct module *module = get_module(name);

	if (!module)
		return false;
	strscpy(info->version, module->version ?: "", sizeof(info->version));
	strscpy(info->srcversion, module->srcversion ?: "",
		sizeof(info->srcversion));
	module_put(module);
	return true;
}
