/* SPDX-License-Identifier: GPL-2.0 */
/* What rxe's own files are compiled with. Each of its objects gets a member "strict". */
#ifndef _STRICT_STATE_H
#define _STRICT_STATE_H

#include <linux/llist.h>
#include <rdma/ib_verbs.h>

struct strict_dev {
	struct list_head link;
	/* The PCI function, unless DMA is virtual. */
	struct device *dma;
	int slot;
	bool dead;
	/* Regions that it has failed to destroy, under strict_mutex. */
	struct list_head kept;
	/* On InfiniBand: the wire's IPv4 address, whose low half is the LID. */
	u32 address;
	u32 multicast_qpn;
};

/* Only the kernel's queues have a ring. All but the last two are under rxe's lock. */
struct strict_cq {
	struct ib_wc *ring;
	u64 head, tail;
	bool armed, overflowed;
	struct list_head senders, receivers;
	unsigned int vector;
	struct llist_node raised;
	atomic_t causes, handlers;
};

/* Only the kernel's RC queue pairs have rings. Posting moves a head, and polling a tail. */
struct strict_qp {
	struct strict_request *sends;
	u64 *receives;
	struct ib_qp_cap cap;
	/* Orders the posts. */
	spinlock_t lock;
	u64 send_head, send_tail, receive_head, receive_tail;
	/* The request after the last one that was polled with success. */
	u64 succeeded;
	/* Registrations and invalidations that wait for their turn. */
	atomic_t deferred;
	/* The device has died, so rxe's completions do not count. */
	bool cut_off;
	/* Polling makes up a flush. */
	bool flushing;
	struct list_head link, send_link, receive_link;
};

struct strict_segment {
	u64 address;
	u32 length;
};

/* Only the kernel's regions for fast registration have segments. */
struct strict_mr {
	/* What ib_map_mr_sg() wrote, and what the last registration took of that. */
	struct strict_segment *staged, *live;
	u32 capacity, count;
	bool gaps;
	/* An access must not overlap an invalidation. */
	spinlock_t lock;
	u64 iova, length;
	u32 page_size;
	struct list_head kept;
};

enum rdma_driver_id strict_driver_id(void);
int strict_register(struct ib_device *device, const char *name);

#define ib_device_get_by_netdev(netdev, ...) ib_device_get_by_netdev(netdev, strict_driver_id())
#define ib_unregister_driver(...) ib_unregister_driver(strict_driver_id())
#define ib_register_device(device, name, ...) strict_register(device, name)

#endif /* _STRICT_STATE_H */
