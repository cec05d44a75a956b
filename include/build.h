/* SPDX-License-Identifier: GPL-2.0 */
/* What this module was built from and for, and what is loaded now. */
#ifndef _KO2IBLND_BUILD_H
#define _KO2IBLND_BUILD_H

#include <linux/types.h>

struct ko2iblnd_build {
	const char *version;
	const char *commit;
	/* These two are empty for minilnet. */
	const char *lustre;
	const char *lnet_srcversion;
};

extern const struct ko2iblnd_build ko2iblnd_build;

/* As in /sys/module. Either may be empty. */
struct helper_module_info {
	char version[64];
	char srcversion[32];
};

/* Says whether a module of that name is loaded. */
bool helper_module_info(const char *name, struct helper_module_info *info);

#endif /* _KO2IBLND_BUILD_H */
