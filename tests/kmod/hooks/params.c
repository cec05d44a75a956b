// SPDX-License-Identifier: GPL-2.0
/* The module parameters that only tests use. */

#include <linux/module.h>

#include "hooks.h"
#include "rdma_helpers.h"

struct ko2iblnd_test_params ko2iblnd_test_params = { .profile = "" };

#define PARAM(name, type, mode, text)					\
	module_param_named(test_##name, ko2iblnd_test_params.name, type, mode); \
	MODULE_PARM_DESC(test_##name, text)

PARAM(swap_bytes, int, 0444, "Send in the other byte order");
PARAM(stale_key, int, 0644, "Write to the previous transfer's sink");
PARAM(fmr_fragments, uint, 0444, "Describe sinks zero-based, in pieces");
PARAM(profile, charp, 0444, "Impose the limits of mlx4, mlx5 or hfi1");
PARAM(dma, int, 0444, "Check DMA: 1 plain, 2 as an IOMMU, 3 as swiotlb");
PARAM(dma_device, int, 0444, "Let a GPU map its memory for a software device");
PARAM(qp_limit, uint, 0644, "Refuse a queue pair of more work requests");
PARAM(region_limit, int, 0644, "Refuse more memory regions than this");
PARAM(checked_mappings, uint, 0444, "Counts the mappings that test_dma made");
PARAM(merged_fragments, uint, 0444, "Counts the fragments that it merged");

struct device *ko2iblnd_test_class_device(struct ib_device *device)
{
	return &device->dev;
}

static struct ib_pd *kept_pd;

void ko2iblnd_test_keep_pd(struct ib_pd *pd)
{
	WRITE_ONCE(kept_pd, pd);
}

/* Write to it only once the driver has nothing left in that PD. */
static int free_kept_pd(const char *value, const struct kernel_param *param)
{
	struct ib_pd *pd = xchg(&kept_pd, NULL);

	if (!pd)
		return -ENOENT;
	helper_ib_dealloc_pd(pd);
	return 0;
}

module_param_call(test_free_kept_pd, free_kept_pd, NULL, NULL, 0200);
MODULE_PARM_DESC(test_free_kept_pd, "Free the PD that the driver left to the device");
