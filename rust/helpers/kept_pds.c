// SPDX-License-Identifier: GPL-2.0
/* Protection domains that wait for their device's removal, without holding it up. */

#include <linux/module.h>

#include "has_rdma.h"
#include "rdma_helpers.h"

struct kept_pd {
	struct list_head link;
	struct ib_pd *pd;
	bool pins;
};

static DEFINE_MUTEX(kept_lock);
static LIST_HEAD(kept_pds);
/* A device has data for it until its removal begins. */
static struct ib_client kept_client;

#ifdef HAS_IB_CLIENT_ADD_RESULT
static int kept_add_device(struct ib_device *device)
{
	ib_set_client_data(device, &kept_client, device);
	return 0;
}
#else
static void kept_add_device(struct ib_device *device)
{
	ib_set_client_data(device, &kept_client, device);
}
#endif

static void kept_remove_device(struct ib_device *device, void *data)
{
	struct kept_pd *kept, *next;

	mutex_lock(&kept_lock);
	ib_set_client_data(device, &kept_client, NULL);
	list_for_each_entry_safe(kept, next, &kept_pds, link) {
		if (kept->pd->device == device) {
			ib_dealloc_pd(kept->pd);
			if (kept->pins)
				module_put(THIS_MODULE);
			list_del(&kept->link);
			kfree(kept);
		}
	}
	mutex_unlock(&kept_lock);
}

static struct ib_client kept_client = {
	.name = KBUILD_MODNAME,
	.add = kept_add_device,
	.remove = kept_remove_device,
};

bool helper_can_keep_pd(struct ib_device *device)
{
	return ib_get_client_data(device, &kept_client);
}

void helper_keep_pd(struct ib_pd *pd)
{
	struct kept_pd *kept = kmalloc(sizeof(*kept), GFP_NOIO | __GFP_NOFAIL);

	kept->pd = pd;
	mutex_lock(&kept_lock);
	if (helper_can_keep_pd(pd->device)) {
		/* Unloading waits for the callback that gives this back. */
		kept->pins = try_module_get(THIS_MODULE);
		list_add(&kept->link, &kept_pds);
	} else {
		ib_dealloc_pd(pd);
		kfree(kept);
	}
	mutex_unlock(&kept_lock);
}

int helper_kept_pds_init(void)
{
	return ib_register_client(&kept_client);
}

void helper_kept_pds_exit(void)
{
	ib_unregister_client(&kept_client);
}
