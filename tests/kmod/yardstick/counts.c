// SPDX-License-Identifier: GPL-2.0
/* Counts the verbs of any driver, by standing in for the device's own. */

#include "yardstick.h"

#include <rdma/ib_verbs.h>

static struct ib_device *watched;
static typeof(watched->ops) real;
static u64 requests, posts, completions;

static int count_send(struct ib_qp *qp, const struct ib_send_wr *first,
		      const struct ib_send_wr **refused)
{
	posts++;
	for (const struct ib_send_wr *wr = first; wr; wr = wr->next)
		requests++;
	return real.post_send(qp, first, refused);
}

static int count_recv(struct ib_qp *qp, const struct ib_recv_wr *first,
		      const struct ib_recv_wr **refused)
{
	posts++;
	for (const struct ib_recv_wr *wr = first; wr; wr = wr->next)
		requests++;
	return real.post_recv(qp, first, refused);
}

static int count_poll(struct ib_cq *cq, int entries, struct ib_wc *wc)
{
	int found = real.poll_cq(cq, entries, wc);

	completions += max(found, 0);
	return found;
}

static int watch(struct ib_device *device)
{
	if (watched)
		return -EOPNOTSUPP;
	watched = device;
	real = device->ops;
	device->ops.post_send = count_send;
	device->ops.post_recv = count_recv;
	device->ops.poll_cq = count_poll;
	return 0;
}

static void leave(struct ib_device *device, void *unused)
{
	device->ops.post_send = real.post_send;
	device->ops.post_recv = real.post_recv;
	device->ops.poll_cq = real.poll_cq;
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
	seq_printf(file, "requests: %llu\nposts: %llu\ncompletions: %llu\n",
		   requests, posts, completions);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(counts);

int counts_start(struct dentry *directory)
{
	debugfs_create_file("counts", 0400, directory, NULL, &counts_fops);
	return ib_register_client(&client);
}

void counts_stop(void)
{
	ib_unregister_client(&client);
}
