// SPDX-License-Identifier: GPL-2.0
/* Wrappers for the RDMA core's inline functions and macros. */

#include "helpers.h"

bool helper_ib_device_try_get(struct ib_device *device)
{
	return ib_device_try_get(device);
}

bool helper_rdma_protocol_iwarp(const struct ib_device *device, u32 port)
{
	return rdma_protocol_iwarp(device, port);
}

bool helper_rdma_protocol_roce(const struct ib_device *device, u32 port)
{
	return rdma_protocol_roce(device, port);
}

size_t helper_rdma_max_mad_size(const struct ib_device *device, u32 port)
{
	return rdma_max_mad_size(device, port);
}

enum rdma_driver_id helper_ib_driver_id(const struct ib_device *device)
{
	return device->ops.driver_id;
}

int helper_ibdev_to_node(struct ib_device *device)
{
	return ibdev_to_node(device);
}

bool helper_ib_dma_bounces(struct ib_device *device)
{
	return !ib_uses_virt_dma(device) &&
	       dma_max_mapping_size(device->dma_device) != SIZE_MAX;
}

struct ib_pd *helper_ib_alloc_pd(struct ib_device *device)
{
	return ib_alloc_pd(device, 0);
}

struct ib_cq *helper_ib_create_cq(struct ib_device *device,
				  ib_comp_handler handler, void *context,
				  const struct ib_cq_init_attr *attr)
{
	return ib_create_cq(device, handler, NULL, context, attr);
}

struct rdma_cm_id *helper_rdma_create_id(struct net *net,
					 rdma_cm_event_handler handler,
					 void *context)
{
	return rdma_create_id(net, handler, context, RDMA_PS_TCP, IB_QPT_RC);
}

enum ib_mtu helper_ib_mtu_int_to_enum(int mtu)
{
	return ib_mtu_int_to_enum(mtu);
}

int helper_ib_mtu_enum_to_int(enum ib_mtu mtu)
{
	return ib_mtu_enum_to_int(mtu);
}

int helper_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *wr,
			const struct ib_send_wr **bad)
{
	return ib_post_send(qp, wr, bad);
}

int helper_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr,
			const struct ib_recv_wr **bad)
{
	return ib_post_recv(qp, wr, bad);
}

int helper_ib_poll_cq(struct ib_cq *cq, int entries, struct ib_wc *wc)
{
	return ib_poll_cq(cq, entries, wc);
}

int helper_ib_req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	return ib_req_notify_cq(cq, flags);
}

u64 helper_ib_dma_map_single(struct ib_device *device, void *address,
			     size_t size, enum dma_data_direction direction)
{
	return ib_dma_map_single(device, address, size, direction);
}

int helper_ib_dma_mapping_error(struct ib_device *device, u64 address)
{
	return ib_dma_mapping_error(device, address);
}

void helper_ib_dma_unmap_single(struct ib_device *device, u64 address,
				size_t size, enum dma_data_direction direction)
{
	ib_dma_unmap_single(device, address, size, direction);
}

void helper_ib_dma_sync_single_for_cpu(struct ib_device *device, u64 address,
				       size_t size,
				       enum dma_data_direction direction)
{
	ib_dma_sync_single_for_cpu(device, address, size, direction);
}

void helper_ib_dma_sync_single_for_device(struct ib_device *device, u64 address,
					  size_t size,
					  enum dma_data_direction direction)
{
	ib_dma_sync_single_for_device(device, address, size, direction);
}

int helper_ib_dma_map_sg(struct ib_device *device, struct scatterlist *sg,
			 int entries, enum dma_data_direction direction)
{
	return ib_dma_map_sg(device, sg, entries, direction);
}

void helper_ib_dma_unmap_sg(struct ib_device *device, struct scatterlist *sg,
			    int entries, enum dma_data_direction direction)
{
	ib_dma_unmap_sg(device, sg, entries, direction);
}
