// SPDX-License-Identifier: GPL-2.0
/* Counts wake-ups, and the verbs and events of any driver by standing in for the device's own. */

#include "yardstick.h"

#include <linux/hash.h>
#include <linux/tracepoint.h>
#include <rdma/ib_verbs.h>

static struct ib_device *watched;
static typeof(watched->ops) real;
static u64 crossings, requests, registrations, doorbells, completions, interrupts, wakeups;
/* The bytes that were registered, and the runs of adjacent memory that they lay in. */
static u64 registered, extents;
static struct tracepoint *wakeup;

#define QUEUE_BITS 12

/* The completion queues that were armed, and their own handlers. */
static struct queue {
	struct ib_cq *cq;
	ib_comp_handler handler;
} queues[1 << QUEUE_BITS];

/* Where to look for a completion queue, at each attempt. */
static struct queue *place(struct ib_cq *cq, int attempt)
{
	return &queues[(hash_ptr(cq, QUEUE_BITS) + attempt) % ARRAY_SIZE(queues)];
}

static int count_send(struct ib_qp *qp, const struct ib_send_wr *first,
		      const struct ib_send_wr **refused)
{
	doorbells++;
	for (const struct ib_send_wr *wr = first; wr; wr = wr->next) {
		requests++;
		registrations += wr->opcode == IB_WR_REG_MR;
		/* WRITEs cross with the send that follows them. */
		crossings += wr->opcode == IB_WR_SEND || wr->opcode == IB_WR_SEND_WITH_INV;
	}
	return real.post_send(qp, first, refused);
}

static int count_recv(struct ib_qp *qp, const struct ib_recv_wr *first,
		      const struct ib_recv_wr **refused)
{
	doorbells++;
	for (const struct ib_recv_wr *wr = first; wr; wr = wr->next)
		requests++;
	return real.post_recv(qp, first, refused);
}

static int count_map(struct ib_mr *mr, struct scatterlist *list, int entries, unsigned int *offset)
{
	struct scatterlist *entry;
	dma_addr_t end = 0;
	int i;

	for_each_sg(list, entry, entries, i) {
		extents += sg_dma_address(entry) != end;
		registered += sg_dma_len(entry);
		end = sg_dma_address(entry) + sg_dma_len(entry);
	}
	return real.map_mr_sg(mr, list, entries, offset);
}

static int count_poll(struct ib_cq *cq, int entries, struct ib_wc *wc)
{
	int found = real.poll_cq(cq, entries, wc);

	completions += max(found, 0);
	return found;
}

static void count_event(struct ib_cq *cq, void *context)
{
	interrupts++;
	for (int i = 0; i < ARRAY_SIZE(queues); i++)
		if (place(cq, i)->cq == cq)
			return place(cq, i)->handler(cq, context);
}

static int count_arm(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	doorbells++;
	for (int i = 0; cq->comp_handler != count_event && i < ARRAY_SIZE(queues); i++) {
		if (cmpxchg(&place(cq, i)->cq, NULL, cq))
			continue;
		place(cq, i)->handler = cq->comp_handler;
		/* The event must find the handler. */
		smp_store_release(&cq->comp_handler, count_event);
	}
	return real.req_notify_cq(cq, flags);
}

/* With NULL it gives every queue its own handler again. */
static void forget(struct ib_cq *cq)
{
	for (int i = 0; i < ARRAY_SIZE(queues); i++) {
		if (!queues[i].cq || (cq && queues[i].cq != cq))
			continue;
		WRITE_ONCE(queues[i].cq->comp_handler, queues[i].handler);
		WRITE_ONCE(queues[i].cq, NULL);
	}
}

static int forget_and_destroy(struct ib_cq *cq, struct ib_udata *udata)
{
	forget(cq);
	return real.destroy_cq(cq, udata);
}

static void count_wakeup(void *unused, struct task_struct *task)
{
	wakeups++;
}

static void find_wakeup(struct tracepoint *point, void *unused)
{
	if (!strcmp(point->name, "sched_wakeup"))
		wakeup = point;
}

static int watch(struct ib_device *device)
{
	if (watched)
		return -EOPNOTSUPP;
	watched = device;
	real = device->ops;
	device->ops.post_send = count_send;
	device->ops.post_recv = count_recv;
	device->ops.map_mr_sg = count_map;
	device->ops.poll_cq = count_poll;
	device->ops.req_notify_cq = count_arm;
	device->ops.destroy_cq = forget_and_destroy;
	return 0;
}

static void leave(struct ib_device *device, void *unused)
{
	device->ops.post_send = real.post_send;
	device->ops.post_recv = real.post_recv;
	device->ops.map_mr_sg = real.map_mr_sg;
	device->ops.poll_cq = real.poll_cq;
	device->ops.req_notify_cq = real.req_notify_cq;
	forget(NULL);
	device->ops.destroy_cq = real.destroy_cq;
	synchronize_rcu();
	watched = NULL;
}

static struct ib_client client = {
	.name = "yardstick",
	.add = watch,
	.remove = leave,
};

static int counts_show(struct seq_file *file, void *unused)
{
	seq_printf(file, "crossings: %llu\nrequests: %llu\nregistrations: %llu\ndoorbells: %llu\n",
		   crossings, requests, registrations, doorbells);
	seq_printf(file, "completions: %llu\ninterrupts: %llu\nwakeups: %llu\n",
		   completions, interrupts, wakeups);
	seq_printf(file, "pages: %llu\nextents: %llu\n", registered >> PAGE_SHIFT, extents);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(counts);

static void stop_wakeups(void)
{
	tracepoint_probe_unregister(wakeup, count_wakeup, NULL);
	tracepoint_synchronize_unregister();
}

int counts_start(struct dentry *directory)
{
	int err;

	for_each_kernel_tracepoint(find_wakeup, NULL);
	err = wakeup ? tracepoint_probe_register(wakeup, count_wakeup, NULL) : -ENOENT;
	if (err)
		return err;
	debugfs_create_file("counts", 0400, directory, NULL, &counts_fops);
	err = ib_register_client(&client);
	if (err)
		stop_wakeups();
	return err;
}

void counts_stop(void)
{
	ib_unregister_client(&client);
	stop_wakeups();
}
