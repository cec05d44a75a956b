// SPDX-License-Identifier: GPL-2.0
/* Regions that hold DMA addresses, which are translated at each access. */

#include <linux/iommu.h>
#include <linux/jhash.h>
#include <linux/swiotlb.h>

#include "strict.h"

#define SAMPLE_SIZE 128

/* Where the device's access to this address lands. */
static void *translate(struct device *dma, u64 address)
{
	struct iommu_domain *domain;
	phys_addr_t physical;

	if (!dma)
		return (void *)address;
	domain = iommu_get_domain_for_dev(dma);
	if (domain)
		physical = iommu_iova_to_phys(domain, address);
	else
		physical = swiotlb_find_pool(dma, address) ? address : 0;
	if (WARN(!physical, "strict: DMA to %#llx, which is not mapped", address))
		return NULL;
	return phys_to_virt(physical);
}

static int copy_dma(struct rxe_mr *mr, u64 address, u8 *bytes, u32 length,
		    enum rxe_mr_copy_dir direction)
{
	while (length) {
		u32 part = min_t(u32, length, PAGE_SIZE - offset_in_page(address));
		void *memory = translate(to_rdev(mr->ibmr.device)->strict.dma, address);

		if (!memory)
			return -EFAULT;
		if (direction == RXE_TO_MR_OBJ)
			memcpy(memory, bytes, part);
		else
			memcpy(bytes, memory, part);
		address += part;
		bytes += part;
		length -= part;
	}
	return 0;
}

int mr_check_range(struct rxe_mr *mr, u64 iova, size_t length)
{
	const struct strict_mr *strict = &mr->strict;
	u64 offset = iova - strict->iova;

	if (!strict->live)
		return soft_mr_check_range(mr, iova, length);
	return offset <= strict->length && length <= strict->length - offset ? 0 : -EINVAL;
}

int rxe_mr_copy(struct rxe_mr *mr, u64 iova, void *bytes, unsigned int length,
		enum rxe_mr_copy_dir direction)
{
	struct strict_segment *segment;
	struct strict_mr *strict;
	u64 offset;
	int err = 0;

	if (!length)
		return 0;
	strict = &mr->strict;
	if (mr->ibmr.type == IB_MR_TYPE_DMA)
		return copy_dma(mr, iova, bytes, length, direction);
	if (!strict->live)
		return soft_rxe_mr_copy(mr, iova, bytes, length, direction);

	guard(spinlock_irqsave)(&strict->lock);
	if (mr->state != RXE_MR_STATE_VALID || mr_check_range(mr, iova, length))
		return -EFAULT;
	segment = strict->live;
	offset = iova - strict->iova;
	if (!strict->gaps) {
		offset += strict->iova % strict->page_size;
		segment += offset / strict->page_size;
		offset %= strict->page_size;
	}
	for (; length && !err; segment++) {
		u32 part;

		if (WARN(segment >= strict->live + strict->capacity || !segment->length,
			 "strict: a region is longer than its pages"))
			return -EFAULT;
		if (offset >= segment->length) {
			offset -= segment->length;
			continue;
		}
		part = min_t(u64, length, segment->length - offset);
		err = copy_dma(mr, segment->address + offset, bytes, part, direction);
		bytes += part;
		length -= part;
		offset = 0;
	}
	return err;
}

/* Hashes the start of a source, as the device sees it now. */
int strict_mr_hash(struct rxe_qp *qp, const struct ib_sge *sge, u32 *hash)
{
	struct rxe_mr *mr = lookup_mr(qp->pd, 0, sge->lkey, RXE_LOOKUP_LOCAL);
	u32 length = min_t(u32, sge->length, SAMPLE_SIZE);
	u8 sample[SAMPLE_SIZE];
	int err;

	if (!mr)
		return -EINVAL;
	err = rxe_mr_copy(mr, sge->addr, sample, length, RXE_FROM_MR_OBJ);
	rxe_put(mr);
	if (!err)
		*hash = jhash(sample, length, 0);
	return err;
}

static void put(struct rxe_mr *mr)
{
	if (mr)
		rxe_put(mr);
}

DEFINE_FREE(mr, struct rxe_mr *, put(_T))

static struct rxe_mr *find(struct rxe_qp *qp, u32 key)
{
	return rxe_pool_get_index(&to_rdev(qp->ibqp.device)->mr_pool, key >> 8);
}

static bool is_usable(struct rxe_mr *mr, struct rxe_qp *qp)
{
	return mr && mr->strict.live && mr_pd(mr) == qp->pd;
}

int strict_mr_register(struct rxe_qp *qp, const struct strict_request *request)
{
	struct rxe_mr *mr __free(mr) = find(qp, request->key);
	struct strict_mr *strict;

	if (!is_usable(mr, qp))
		return -EINVAL;
	strict = &mr->strict;
	guard(spinlock_irqsave)(&strict->lock);
	if (WARN(mr->state == RXE_MR_STATE_VALID,
		 "strict: a region is registered again without an invalidation"))
		return -EINVAL;
	if (request->access & IB_ACCESS_REMOTE_WRITE && !(request->access & IB_ACCESS_LOCAL_WRITE))
		return -EINVAL;
	memcpy(strict->live, strict->staged, strict->count * sizeof(*strict->live));
	if (strict->count < strict->capacity)
		strict->live[strict->count].length = 0;
	strict->iova = request->iova;
	strict->length = request->length;
	strict->page_size = request->page_size;
	mr->access = request->access;
	mr->lkey = request->key;
	mr->rkey = request->key;
	mr->state = RXE_MR_STATE_VALID;
	if (strict->gaps)
		atomic_inc(&strict_controls.gap_registrations);
	return 0;
}

int rxe_invalidate_mr(struct rxe_qp *qp, u32 key)
{
	struct rxe_mr *mr __free(mr) = find(qp, key);

	if (!strict_owns(qp))
		return soft_rxe_invalidate_mr(qp, key);
	if (!is_usable(mr, qp))
		return -EINVAL;
	guard(spinlock_irqsave)(&mr->strict.lock);
	if (key != mr->rkey)
		return -EINVAL;
	mr->state = RXE_MR_STATE_FREE;
	return 0;
}

static int stage(struct strict_mr *strict, u64 address, u32 length)
{
	if (strict->count == strict->capacity)
		return -ENOMEM;
	strict->staged[strict->count++] = (struct strict_segment) { address, length };
	return 0;
}

static int stage_page(struct ib_mr *ibmr, u64 address)
{
	return stage(&to_rmr(ibmr)->strict, address, ibmr->page_size);
}

static int map_mr_sg(struct ib_mr *ibmr, struct scatterlist *list, int segments,
		     unsigned int *first_offset)
{
	struct strict_mr *strict = &to_rmr(ibmr)->strict;
	u32 offset = first_offset ? *first_offset : 0;
	struct scatterlist *sg;
	int i;

	if (!(ibmr->page_size & strict_profile->page_sizes))
		return -EINVAL;
	if (strict_strikes(&strict_controls.short_maps))
		segments--;
	for_each_sg(list, sg, segments, i)
		if (sg_dma_len(sg) > sg->length)
			atomic_inc(&strict_controls.merged_segments);
	strict->count = 0;
	if (!strict->gaps)
		return segments ? ib_sg_to_pages(ibmr, list, segments, first_offset, stage_page) : 0;

	ibmr->iova = sg_dma_address(list) + offset;
	ibmr->length = 0;
	for_each_sg(list, sg, segments, i) {
		if (stage(strict, sg_dma_address(sg) + offset, sg_dma_len(sg) - offset))
			break;
		ibmr->length += sg_dma_len(sg) - offset;
		offset = 0;
	}
	if (first_offset)
		*first_offset = offset;
	return i;
}

static struct ib_mr *alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 entries)
{
	bool gaps = type == IB_MR_TYPE_SG_GAPS && strict_profile->gaps;
	struct strict_segment *segments;
	struct strict_mr *strict;
	struct ib_mr *ibmr;
	int err;

	if (!entries || entries > strict_profile->region_pages)
		return ERR_PTR(-EINVAL);
	err = strict_command(pd->device, STRICT_ALLOC_MR);
	if (err)
		return ERR_PTR(err);
	segments = kvcalloc(entries, 2 * sizeof(*segments), GFP_KERNEL);
	if (!segments)
		return ERR_PTR(-ENOMEM);
	ibmr = strict_soft->alloc_mr(pd, gaps ? IB_MR_TYPE_MEM_REG : type, 1);
	if (IS_ERR(ibmr)) {
		kvfree(segments);
		return ibmr;
	}
	strict = &to_rmr(ibmr)->strict;
	spin_lock_init(&strict->lock);
	strict->capacity = entries;
	strict->gaps = gaps;
	strict->staged = segments;
	strict->live = segments + entries;
	return ibmr;
}

static int destroy(struct rxe_mr *mr, struct ib_udata *udata)
{
	struct strict_segment *segments = mr->strict.staged;
	int err = strict_soft->dereg_mr(&mr->ibmr, udata);

	if (!err)
		kvfree(segments);
	return err;
}

static int dereg_mr(struct ib_mr *ibmr, struct ib_udata *udata)
{
	struct rxe_mr *mr = to_rmr(ibmr);
	int err = mr->strict.live ? strict_command(ibmr->device, STRICT_DEREG_MR) : 0;

	if (strict_profile->dereg_waits_for_rcu)
		synchronize_rcu();
	if (!err)
		return destroy(mr, udata);
	guard(mutex)(&strict_mutex);
	list_add(&mr->strict.kept, &to_rdev(ibmr->device)->strict.kept);
	return err;
}

static int alloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	return strict_command(pd->device, STRICT_ALLOC_PD) ?: strict_soft->alloc_pd(pd, udata);
}

/* A real adapter would leak the regions that it has kept. rxe would wait for them. */
static int dealloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	struct rxe_mr *mr, *next;

	guard(mutex)(&strict_mutex);
	list_for_each_entry_safe(mr, next, &to_rdev(pd->device)->strict.kept, strict.kept) {
		if (mr->ibmr.pd == pd) {
			list_del(&mr->strict.kept);
			destroy(mr, NULL);
		}
	}
	return strict_soft->dealloc_pd(pd, udata);
}

void strict_mr_ops(struct ib_device *device)
{
	device->ops.alloc_pd = alloc_pd;
	device->ops.dealloc_pd = dealloc_pd;
	device->ops.alloc_mr = alloc_mr;
	device->ops.dereg_mr = dereg_mr;
	device->ops.map_mr_sg = map_mr_sg;
}
