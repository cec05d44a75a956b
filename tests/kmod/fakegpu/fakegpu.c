// SPDX-License-Identifier: GPL-2.0
/*
 * For tests only: stands in for the GPU provider of Lustre's LNet, and moves
 * one verified buffer at a time. See Documentation/dev/test-modules.md.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt
#define DEBUG_SUBSYSTEM S_LNET

#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/prandom.h>
#include <linux/vmalloc.h>
#include <linux/xarray.h>

#include "has_fakegpu.h"
#include "lustre_headers.h"

#ifdef HAS_MD_PREFIX
#define MD(field) umd_##field
#else
#define MD(field) field
#endif

/* Without it, LNet asks the provider about a buffer's first page. */
#ifndef HAS_MD_GPU_ADDR
#define LNET_MD_GPU_ADDR 0
#endif

/* The most pages that LNet takes in a buffer, and a guard. */
#define ROOM (LNET_MTU + PAGE_SIZE)
#define GUARD 0xa5
#define POISON 0xde
/* Neither Lustre nor lst uses this one. */
#define PORTAL 60

/* Each has ROOM bytes. LNet is given @decoy for a GPU buffer, else @real. */
static u8 *decoy, *real, *expected;
/* From the frame number of a decoy to the address of its real page. */
static DEFINE_XARRAY(frames);

static atomic_t maps, unmaps;
static struct dentry *directory;

/* Serializes the commands. */
static DEFINE_MUTEX(command_lock);
static DECLARE_WAIT_QUEUE_HEAD(progress);

static struct {
	struct lnet_handle_md md;
	bool running;
	bool is_source;
	/* Written by the event handler. */
	bool unlinked;
	int status;
} transfer;

/* The one mapping that may exist. */
static DEFINE_SPINLOCK(mapping_lock);
static struct {
	struct scatterlist *list;
	int entries;
	enum dma_data_direction direction;
} mapping;

static u8 *real_page(struct page *page)
{
	return page ? xa_load(&frames, page_to_pfn(page)) : NULL;
}

/* Under test_dma_device, a software device stands in for its own DMA device. */
static bool is_software(const struct device *device)
{
	return !device ||
	       (device->class && !strcmp(device->class->name, "infiniband"));
}

static int provider_map(struct device *device, struct scatterlist *list,
			int entries, enum dma_data_direction direction,
			unsigned long attributes)
{
	enum dma_data_direction wrong;
	struct scatterlist *entry;
	int i;

	/* Only a software device takes kernel addresses for DMA addresses. */
	if (!is_software(device))
		return NVFS_IO_ERR;

	guard(spinlock_irqsave)(&mapping_lock);
	wrong = transfer.is_source ? DMA_FROM_DEVICE : DMA_TO_DEVICE;
	if (WARN(mapping.list, "GPU memory was mapped twice") ||
	    WARN(direction == wrong, "GPU memory was mapped the wrong way"))
		return NVFS_IO_ERR;

	for_each_sg(list, entry, entries, i) {
		u8 *page = real_page(sg_page(entry));

		if (WARN(!page, "other memory was mapped as a GPU's"))
			return NVFS_CPU_REQ;
		sg_dma_address(entry) = (uintptr_t)(page + entry->offset);
		sg_dma_len(entry) = entry->length;
	}
	mapping.list = list;
	mapping.entries = entries;
	mapping.direction = direction;
	atomic_inc(&maps);
	return entries;
}

static int provider_unmap(struct device *device, struct scatterlist *list,
			  int entries, enum dma_data_direction direction)
{
	guard(spinlock_irqsave)(&mapping_lock);
	if (WARN(!is_software(device) || list != mapping.list ||
		 entries != mapping.entries ||
		 direction != mapping.direction, "no such GPU mapping to undo"))
		return 0;
	mapping.list = NULL;
	atomic_inc(&unmaps);
	return entries;
}

static bool provider_owns(struct page *page)
{
	return real_page(page);
}

static unsigned int provider_index(struct page *page)
{
	return real_page(page) ? 0 : UINT_MAX;
}

static unsigned int provider_priority(struct device *device, unsigned int gpu)
{
	return 0;
}

static struct nvfs_dma_rw_ops provider = {
	.ft_bmap = nvfs_ft_prep_sglist | nvfs_ft_map_sglist |
		   nvfs_ft_is_gpu_page | nvfs_ft_device_priority,
	.nvfs_dma_map_sg_attrs = provider_map,
	.nvfs_dma_unmap_sg = provider_unmap,
	.nvfs_is_gpu_page = provider_owns,
	.nvfs_gpu_index = provider_index,
	.nvfs_device_priority = provider_priority,
};

static void on_event(struct lnet_event *event)
{
	if (event->status)
		cmpxchg(&transfer.status, 0, event->status);
	if (event->unlinked) {
		WARN(READ_ONCE(mapping.list), "GPU memory was returned mapped");
		/* Pairs with is_unlinked(), and publishes the status. */
		smp_store_release(&transfer.unlinked, true);
	}
	wake_up(&progress);
}

static bool is_unlinked(void)
{
	/* Pairs with on_event(). */
	return smp_load_acquire(&transfer.unlinked);
}

static void fill(u32 size, u32 offset, u32 seed)
{
	struct rnd_state random;

	memset(expected, GUARD, ROOM);
	prandom_seed_state(&random, seed);
	prandom_bytes_state(&random, expected + offset, size);
	if (transfer.is_source)
		memcpy(real, expected, ROOM);
	else
		memset(real, GUARD, ROOM);
}

static int offer(struct lnet_md *md)
{
	struct lnet_processid anyone = {
		.nid = LNET_ANY_NID,
		.pid = LNET_PID_ANY,
	};
	struct lnet_me *me;

	me = LNetMEAttach(PORTAL, &anyone, 0, 0, LNET_UNLINK, LNET_INS_AFTER);
	if (IS_ERR(me))
		return PTR_ERR(me);
	md->MD(options) |= transfer.is_source ? LNET_MD_OP_GET : LNET_MD_OP_PUT;
	md->MD(threshold) = 1;
	return LNetMDAttach(me, md, LNET_UNLINK, &transfer.md);
}

static void withdraw(void)
{
	LNetMDUnlink(transfer.md);
	wait_event(progress, is_unlinked());
	transfer.running = false;
}

static int initiate(struct lnet_md *md, const char *nid)
{
	struct lnet_processid id = { .pid = LNET_PID_LUSTRE };
	int error = libcfs_strnid(&id.nid, nid);
#ifdef HAS_PUT_LARGE_NID
	struct lnet_processid *peer = &id;
	struct lnet_nid *self = NULL;
#else
	struct lnet_process_id peer = { lnet_nid_to_nid4(&id.nid), id.pid };
	lnet_nid_t self = LNET_NID_ANY;
#endif

	if (error)
		return -EINVAL;
	/* A GET has an event for its reply as well as for its send. */
	md->MD(threshold) = transfer.is_source ? 1 : 2;
	error = LNetMDBind(md, LNET_UNLINK, &transfer.md);
	if (error)
		return error;

	if (transfer.is_source)
		error = LNetPut(self, transfer.md, LNET_NOACK_REQ, peer,
				PORTAL, 0, 0, 0);
	else
		error = LNetGet(self, transfer.md, peer, PORTAL, 0, 0, false);
	if (error)
		withdraw();
	return error;
}

static int start(const char *line, bool is_source)
{
	struct lnet_md md = { .MD(handler) = on_event };
	u32 gpu, size, offset, seed;
	char nid[64];
	int words, error;

	words = sscanf(line, "%*s gpu=%u size=%u offset=%u seed=%u to=%63s",
		       &gpu, &size, &offset, &seed, nid);
	if (words < 4 || size > LNET_MTU || offset > LNET_MTU - size)
		return -EINVAL;
	if (transfer.running)
		return -EBUSY;

	transfer.is_source = is_source;
	transfer.unlinked = false;
	transfer.status = 0;
	fill(size, offset, seed);

	md.MD(start) = (gpu ? decoy : real) + offset;
	md.MD(length) = size;
	md.MD(options) = gpu ? LNET_MD_GPU_ADDR : 0;
	error = words == 5 ? initiate(&md, nid) : offer(&md);
	transfer.running = !error;
	return error;
}

static int finish(u16 seconds)
{
	long left;

	if (!transfer.running)
		return -ENOENT;
	left = wait_event_timeout(progress,
				  is_unlinked() || READ_ONCE(transfer.status),
				  seconds * HZ);
	withdraw();

	if (WARN(memchr_inv(decoy, POISON, ROOM), "a decoy was written to"))
		return -EFAULT;
	if (!left)
		return -ETIMEDOUT;
	if (transfer.status)
		return transfer.status;
	return memcmp(real, expected, ROOM) ? -EBADMSG : 0;
}

static ssize_t control_write(struct file *file, const char __user *text,
			     size_t length, loff_t *position)
{
	char line[160] = "";
	int error = -EINVAL;
	u16 seconds;

	if (length >= sizeof(line))
		return -EINVAL;
	if (copy_from_user(line, text, length))
		return -EFAULT;

	guard(mutex)(&command_lock);
	if (strstarts(line, "source "))
		error = start(line, true);
	else if (strstarts(line, "sink "))
		error = start(line, false);
	else if (strstarts(line, "finish ") &&
		 !kstrtou16(line + strlen("finish "), 10, &seconds))
		error = finish(seconds);

	if (error)
		pr_err("%s: error %d\n", strim(line), error);
	return error ?: length;
}

static const struct file_operations control_operations = {
	.owner = THIS_MODULE,
	.write = control_write,
};

static void free_memory(void)
{
	xa_destroy(&frames);
	vfree(decoy);
	vfree(real);
	vfree(expected);
}

static int make_memory(void)
{
	int error = 0;

	decoy = vmalloc(ROOM);
	real = vmalloc(ROOM);
	expected = vmalloc(ROOM);
	if (!decoy || !real || !expected)
		return -ENOMEM;

	memset(decoy, POISON, ROOM);
	for (size_t at = 0; at < ROOM && !error; at += PAGE_SIZE)
		error = xa_insert(&frames, vmalloc_to_pfn(decoy + at),
				  page_address(vmalloc_to_page(real + at)),
				  GFP_KERNEL);
	return error;
}

static int __init fakegpu_init(void)
{
	int error = make_memory();

	if (error)
		goto free;
	error = LNetNIInit(LNET_PID_LUSTRE);
	if (error < 0)
		goto free;
	error = REGISTER_FUNC(&provider);
	if (error)
		goto release_lnet;

	directory = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file("control", 0200, directory, NULL,
			    &control_operations);
	debugfs_create_atomic_t("maps", 0400, directory, &maps);
	debugfs_create_atomic_t("unmaps", 0400, directory, &unmaps);
	return 0;

release_lnet:
	LNetNIFini();
free:
	free_memory();
	return error;
}
module_init(fakegpu_init);

static void __exit fakegpu_exit(void)
{
	debugfs_remove(directory);
	if (transfer.running)
		withdraw();
	UNREGISTER_FUNC();
	LNetNIFini();
	free_memory();
}
module_exit(fakegpu_exit);

MODULE_DESCRIPTION("A stand-in for LNet's GPU provider, for tests");
MODULE_LICENSE("GPL");
