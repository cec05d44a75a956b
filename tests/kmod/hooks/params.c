// SPDX-License-Identifier: GPL-2.0
/* The module parameters that only tests use. */

#include <linux/module.h>

#include "hooks.h"
#include "rdma_helpers.h"

struct ko2iblnd_test_params ko2iblnd_test_params;

#define PARAM(name, type, mode, text)					\
	module_param_named(test_##name, ko2iblnd_test_params.name, type, mode); \
	MODULE_PARM_DESC(test_##name, text)

PARAM(swap_bytes, int, 0444, "Send in the other byte order");
PARAM(stale_key, int, 0644, "Write to the previous transfer's sink");
PARAM(fmr_fragments, uint, 0444, "Describe sinks zero-based, in pieces");
PARAM(dma_device, int, 0444, "Let a GPU map its memory for a software device");
PARAM(qp_limit, uint, 0644, "Refuse a queue pair of more work requests");
PARAM(region_limit, int, 0644, "Refuse more memory regions than this");
PARAM(jitter, uint, 0444, "Arm the point jitter with this value");

struct device *ko2iblnd_test_class_device(struct ib_device *device)
{
	return &device->dev;
}
