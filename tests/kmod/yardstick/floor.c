// SPDX-License-Identifier: GPL-2.0
/*
 * The messages of an lst operation as bare verbs: no LNet, no credits and no
 * checks. The file "floor" takes these commands:
 *
 *   listen ADDRESS
 *   connect ADDRESS
 *   ping|write|read BYTES CONCURRENCY COUNT
 */

#include "yardstick.h"

#include <linux/inet.h>
#include <rdma/rdma_cm.h>

#define PORT 1987
#define STREAMS 8
#define RECEIVES (4 * STREAMS)
#define SEND_SLOTS 256
/* One chain in so many is signalled, which frees the slots of the others. */
#define SIGNAL_EVERY 16
#define PATIENCE (300 * HZ)

/* The lengths of o2iblnd's messages. An RPC's request and reply are alike. */
enum { RPC = 280, PUT_REQ = 128, PUT_ACK = 84, GET_REQ = 148, DONE = 60 };

enum script { PING, BULK_WRITE, BULK_READ, SCRIPTS };
enum action { NOTHING, REGISTER, DELIVER, INVALIDATE };

static const char * const names[SCRIPTS] = { "ping", "write", "read" };

/* The ends take turns: each does the action, and sends up to two messages. */
static const struct step {
	enum action action;
	u32 lengths[2];
} scripts[SCRIPTS][5] = {
	[PING] = { { NOTHING, { RPC } }, { NOTHING, { RPC } } },
	[BULK_WRITE] = { { NOTHING, { RPC } }, { REGISTER, { GET_REQ } },
			 { DELIVER, { DONE } }, { INVALIDATE, { RPC } } },
	[BULK_READ] = { { INVALIDATE, { RPC } }, { NOTHING, { PUT_REQ } },
			{ REGISTER, { PUT_ACK } }, { DELIVER, { DONE, RPC } } },
};

struct message {
	u8 script, step, stream;
	/* Only the last message of a step asks for the next. */
	bool last;
	u32 bytes, key;
	u64 address;
};

union buffer {
	struct message message;
	u8 bytes[RPC];
};

struct stream {
	union buffer out[2];
	struct ib_mr *region;
	bool registered;
	struct scatterlist pages;
};

struct receive {
	union buffer in;
	struct ib_cqe cqe;
};

static struct rdma_cm_id *listener, *id;
static struct ib_pd *pd;
static struct ib_cq *cq;
static struct stream *streams;
static struct receive *receives;
static DECLARE_COMPLETION(progress);
static DEFINE_MUTEX(lock);
static unsigned int unstarted, unfinished, chains;
static int failure;

static void check(int err)
{
	if (err) {
		failure = err;
		complete(&progress);
	}
}

/* The software providers take kernel addresses for DMA. */
static struct ib_sge entry(void *bytes, u32 length)
{
	return (struct ib_sge){ (uintptr_t)bytes, length, pd->local_dma_lkey };
}

static void sent(struct ib_cq *unused, struct ib_wc *wc)
{
	check(wc->status ? -EIO : 0);
}

static struct ib_cqe send_cqe = { .done = sent };

static void play(struct message cue)
{
	const struct step *step = &scripts[cue.script][cue.step];
	struct stream *stream = &streams[cue.stream];
	struct ib_send_wr sends[2] = {}, invalidation = {}, *first = sends;
	struct ib_reg_wr registration = {};
	struct ib_rdma_wr write = {};
	struct ib_sge sges[3];
	int count = step->lengths[1] ? 2 : 1;

	if (step->action == REGISTER) {
		stream->pages.length = cue.bytes;
		sg_dma_len(&stream->pages) = cue.bytes;
		ib_update_fast_reg_key(stream->region, ib_inc_rkey(stream->region->rkey));
		if (ib_map_mr_sg(stream->region, &stream->pages, 1, NULL, PAGE_SIZE) != 1)
			return check(-EINVAL);
		cue.key = stream->region->rkey;
		cue.address = stream->region->iova;
		registration.mr = stream->region;
		registration.key = cue.key;
		registration.access = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE;
		first = &registration.wr;
		first->opcode = IB_WR_REG_MR;
		stream->registered = true;
	} else if (step->action == DELIVER) {
		sges[2] = entry(sg_virt(&stream->pages), cue.bytes);
		write.remote_addr = cue.address;
		write.rkey = cue.key;
		first = &write.wr;
		first->opcode = IB_WR_RDMA_WRITE;
		first->sg_list = &sges[2];
		first->num_sge = 1;
	} else if (step->action == INVALIDATE && stream->registered) {
		first = &invalidation;
		first->opcode = IB_WR_LOCAL_INV;
		first->ex.invalidate_rkey = stream->region->rkey;
		stream->registered = false;
	}
	first->wr_cqe = &send_cqe;
	if (first != sends)
		first->next = sends;

	for (int i = 0; i < count; i++) {
		cue.last = i == count - 1;
		stream->out[i].message = cue;
		sges[i] = entry(&stream->out[i], step->lengths[i]);
		sends[i].wr_cqe = &send_cqe;
		sends[i].opcode = IB_WR_SEND;
		sends[i].sg_list = &sges[i];
		sends[i].num_sge = 1;
		sends[i].next = cue.last ? NULL : &sends[i + 1];
	}
	if (++chains % SIGNAL_EVERY == 0)
		sends[count - 1].send_flags = IB_SEND_SIGNALED;
	check(ib_post_send(id->qp, first, NULL));
}

static int post_receive(struct receive *receive)
{
	struct ib_sge sge = entry(&receive->in, RPC);
	struct ib_recv_wr wr = { .wr_cqe = &receive->cqe, .sg_list = &sge, .num_sge = 1 };

	return ib_post_recv(id->qp, &wr, NULL);
}

static void received(struct ib_cq *unused, struct ib_wc *wc)
{
	struct receive *receive = container_of(wc->wr_cqe, struct receive, cqe);
	struct message cue = receive->in.message;

	check(wc->status ? -EIO : post_receive(receive));
	if (failure || !cue.last)
		return;

	guard(mutex)(&lock);
	if (scripts[cue.script][++cue.step].lengths[0]) {
		play(cue);
	} else if (--unfinished == 0) {
		complete(&progress);
	} else if (unstarted) {
		unstarted--;
		cue.step = 0;
		play(cue);
	}
}

static int make_stream(struct stream *stream)
{
	void *bytes = kzalloc(SZ_1M, GFP_KERNEL);
	struct ib_mr *region;

	if (!bytes)
		return -ENOMEM;
	sg_init_one(&stream->pages, bytes, SZ_1M);
	sg_dma_address(&stream->pages) = (uintptr_t)bytes;
	region = ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, SZ_1M / PAGE_SIZE);
	stream->region = IS_ERR(region) ? NULL : region;
	return PTR_ERR_OR_ZERO(region);
}

static int make_queues(void)
{
	struct ib_qp_init_attr attr = {
		.cap = { SEND_SLOTS, RECEIVES + 1, 1, 1 },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_RC,
	};
	int err;

	streams = kcalloc(STREAMS, sizeof(*streams), GFP_KERNEL);
	receives = kcalloc(RECEIVES, sizeof(*receives), GFP_KERNEL);
	if (!streams || !receives || !ib_uses_virt_dma(id->device))
		return -EINVAL;
	pd = ib_alloc_pd(id->device, 0);
	if (IS_ERR(pd))
		return PTR_ERR(pd);
	cq = ib_alloc_cq(id->device, NULL, SEND_SLOTS + RECEIVES + 1, 0, IB_POLL_WORKQUEUE);
	if (IS_ERR(cq))
		return PTR_ERR(cq);
	attr.send_cq = cq;
	attr.recv_cq = cq;
	err = rdma_create_qp(id, pd, &attr);
	for (int i = 0; !err && i < STREAMS; i++)
		err = make_stream(&streams[i]);
	for (int i = 0; !err && i < RECEIVES; i++) {
		receives[i].cqe.done = received;
		err = post_receive(&receives[i]);
	}
	return err;
}

static int on_event(struct rdma_cm_id *from, struct rdma_cm_event *event)
{
	struct rdma_conn_param param = { .retry_count = 7, .rnr_retry_count = 7 };

	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		check(rdma_resolve_route(id, 5000));
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		check(make_queues() ?: rdma_connect_locked(id, &param));
		break;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		if (id)
			return -EBUSY;
		id = from;
		check(make_queues() ?: rdma_accept(id, &param));
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		complete(&progress);
		break;
	default:
		check(-ECONNRESET);
	}
	return 0;
}

static int wait(void)
{
	return wait_for_completion_killable_timeout(&progress, PATIENCE) > 0 ? failure : -ETIMEDOUT;
}

static int join(bool listen, const char *text)
{
	struct sockaddr_in in = {
		.sin_family = AF_INET,
		.sin_port = htons(PORT),
		.sin_addr.s_addr = in_aton(text),
	};
	struct sockaddr *address = (struct sockaddr *)&in;
	struct rdma_cm_id *new;

	if (id || listener)
		return -EBUSY;
	new = rdma_create_id(&init_net, on_event, NULL, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(new))
		return PTR_ERR(new);
	if (listen) {
		listener = new;
		return rdma_bind_addr(listener, address) ?: rdma_listen(listener, 1);
	}
	id = new;
	return rdma_resolve_addr(id, NULL, address, 5000) ?: wait();
}

static int run(struct message cue, unsigned int concurrency, unsigned int count)
{
	if (!id || !id->qp || failure)
		return -ENOTCONN;
	if (cue.bytes > SZ_1M || !concurrency || concurrency > min(count, STREAMS))
		return -EINVAL;

	scoped_guard(mutex, &lock) {
		unstarted = count - concurrency;
		unfinished = count;
		for (; cue.stream < concurrency; cue.stream++)
			play(cue);
	}
	return wait();
}

static ssize_t command(struct file *file, const char __user *user, size_t len, loff_t *offset)
{
	char *text __free(kfree) = memdup_user_nul(user, len);
	unsigned int concurrency, count;
	struct message cue = {};
	char word[16];
	int script;

	if (IS_ERR(text))
		return PTR_ERR(text);
	if (sscanf(text, "listen %15s", word) == 1)
		return join(true, word) ?: len;
	if (sscanf(text, "connect %15s", word) == 1)
		return join(false, word) ?: len;
	if (sscanf(text, "%15s %u %u %u", word, &cue.bytes, &concurrency, &count) != 4)
		return -EINVAL;
	script = match_string(names, SCRIPTS, word);
	if (script < 0)
		return script;
	cue.script = script;
	return run(cue, concurrency, count) ?: len;
}

static const struct file_operations floor_fops = {
	.owner = THIS_MODULE,
	.write = command,
};

void floor_start(struct dentry *directory)
{
	debugfs_create_file("floor", 0200, directory, NULL, &floor_fops);
}

void floor_stop(void)
{
	if (listener)
		rdma_destroy_id(listener);
	if (id && id->qp) {
		rdma_disconnect(id);
		ib_drain_qp(id->qp);
		rdma_destroy_qp(id);
	}
	for (int i = 0; streams && i < STREAMS; i++) {
		if (streams[i].region)
			ib_dereg_mr(streams[i].region);
		if (sg_page(&streams[i].pages))
			kfree(sg_virt(&streams[i].pages));
	}
	if (!IS_ERR_OR_NULL(cq))
		ib_free_cq(cq);
	if (!IS_ERR_OR_NULL(pd))
		ib_dealloc_pd(pd);
	if (id)
		rdma_destroy_id(id);
	kfree(receives);
	kfree(streams);
}
