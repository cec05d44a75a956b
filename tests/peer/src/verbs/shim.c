// SPDX-License-Identifier: GPL-2.0
/*
 * rdma-core with its structures hidden. shim.rs declares these functions.
 * A failure is NULL or a negative number, with errno set.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

struct shim_event {
	struct rdma_cm_id *id;
	int kind;
	int status;
	uint8_t len;
	uint8_t data[UINT8_MAX];
};

struct shim_completion {
	uint64_t tag;
	uint32_t len;
	bool ok;
};

static struct sockaddr_in socket_address(uint32_t address, uint16_t port)
{
	return (struct sockaddr_in) {
		.sin_family = AF_INET,
		.sin_port = htons(port),
		.sin_addr.s_addr = htonl(address),
	};
}

/* Gives @id, or a new id if that is NULL, an event channel of its own. */
struct rdma_cm_id *shim_open(struct rdma_cm_id *id)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();

	if (!channel)
		return NULL;
	if (fcntl(channel->fd, F_SETFL, O_NONBLOCK) ||
	    (id ? rdma_migrate_id(id, channel) :
		  rdma_create_id(channel, &id, NULL, RDMA_PS_TCP))) {
		rdma_destroy_event_channel(channel);
		return NULL;
	}
	return id;
}

void shim_close(struct rdma_cm_id *id, struct ibv_mr **regions, size_t count)
{
	struct rdma_event_channel *channel = id->channel;

	if (id->qp) {
		rdma_disconnect(id);
		rdma_destroy_qp(id);
	}
	while (count--) {
		void *bytes = regions[count]->addr;

		if (!ibv_dereg_mr(regions[count]))
			free(bytes);
	}
	rdma_destroy_id(id);
	rdma_destroy_event_channel(channel);
}

int shim_bind(struct rdma_cm_id *id, uint32_t address, uint16_t port)
{
	struct sockaddr_in local = socket_address(address, port);

	return rdma_bind_addr(id, (struct sockaddr *)&local);
}

int shim_resolve(struct rdma_cm_id *id, uint32_t address, uint16_t port, int ms)
{
	struct sockaddr_in remote = socket_address(address, port);

	return rdma_resolve_addr(id, NULL, (struct sockaddr *)&remote, ms);
}

bool shim_is_iwarp(struct rdma_cm_id *id)
{
	return id->verbs &&
	       id->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
}

/*
 * siw's library takes the mapping offset 0x90000 for "none", and fails the
 * queue that starts there. This one, made first and kept, reaches across it.
 */
void shim_cover_bad_offset(struct rdma_cm_id *id)
{
	ibv_create_cq(id->verbs, 32768, NULL, NULL, 0);
}

static int arm(struct ibv_cq *cq)
{
	return rdma_seterrno(ibv_req_notify_cq(cq, 0));
}

/* librdmacm adds a completion queue and a channel for each direction. */
int shim_create_qp(struct rdma_cm_id *id, uint32_t receives)
{
	struct ibv_qp_init_attr attr = {
		.cap = {
			.max_send_wr = 2,
			.max_recv_wr = receives + 1,
			.max_send_sge = 1,
			.max_recv_sge = 1,
		},
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
	};

	if (rdma_create_qp(id, NULL, &attr))
		return -1;
	return arm(id->send_cq) ?: arm(id->recv_cq);
}

/* @qp_num counts only for an id without a queue pair. */
int shim_shake(struct rdma_cm_id *id, bool accept, const void *data, uint8_t len,
	       uint32_t qp_num)
{
	struct rdma_conn_param param = {
		.private_data = len ? data : NULL,
		.private_data_len = len,
		.flow_control = 1,
		.retry_count = 7,
		.rnr_retry_count = 7,
		.qp_num = qp_num,
	};

	return accept ? rdma_accept(id, &param) : rdma_connect(id, &param);
}

/* Returns 1 with an event, and 0 if there is none. */
int shim_event(struct rdma_cm_id *id, struct shim_event *out)
{
	struct rdma_cm_event *event;

	if (rdma_get_cm_event(id->channel, &event))
		return errno == EAGAIN ? 0 : -1;
	out->id = event->id;
	out->kind = event->event;
	out->status = event->status;
	out->len = event->param.conn.private_data_len;
	if (out->len)
		memcpy(out->data, event->param.conn.private_data, out->len);
	rdma_ack_cm_event(event);
	return 1;
}

/* Returns 1 with a completion, and 0 if there is none. */
int shim_completion(struct rdma_cm_id *id, bool send, struct shim_completion *out)
{
	struct ibv_cq *cq = send ? id->send_cq : id->recv_cq;
	struct ibv_wc wc;
	int found = cq ? ibv_poll_cq(cq, 1, &wc) : 0;

	if (found > 0) {
		out->tag = wc.wr_id;
		out->len = wc.byte_len;
		out->ok = wc.status == IBV_WC_SUCCESS;
	}
	return found;
}

/* Sleeps until there may be an event or a completion, or for @ms. */
int shim_wait(struct rdma_cm_id *id, int ms)
{
	struct ibv_comp_channel *channels[] = { id->send_cq_channel, id->recv_cq_channel };
	struct pollfd fds[] = {
		{ .fd = id->qp ? channels[0]->fd : -1, .events = POLLIN },
		{ .fd = id->qp ? channels[1]->fd : -1, .events = POLLIN },
		{ .fd = id->channel->fd, .events = POLLIN },
	};

	if (poll(fds, 3, ms) < 0)
		return errno == EINTR ? 0 : -1;
	for (int i = 0; i < 2; i++) {
		struct ibv_cq *cq;
		void *context;

		if (!(fds[i].revents & POLLIN))
			continue;
		if (ibv_get_cq_event(channels[i], &cq, &context))
			return -1;
		ibv_ack_cq_events(cq, 1);
		if (arm(cq))
			return -1;
	}
	return 0;
}

/* Allocates and registers @len zero bytes, and tells their address and key. */
struct ibv_mr *shim_region(struct rdma_cm_id *id, size_t len, uint8_t **bytes, uint32_t *key)
{
	struct ibv_mr *region;

	*bytes = calloc(1, len);
	region = *bytes ? rdma_reg_write(id, *bytes, len) : NULL;
	if (region)
		*key = region->rkey;
	else
		free(*bytes);
	return region;
}

int shim_receive(struct rdma_cm_id *id, struct ibv_mr *region, size_t offset, size_t len)
{
	return rdma_post_recv(id, (void *)offset, region->addr + offset, len, region);
}

int shim_send(struct rdma_cm_id *id, struct ibv_mr *region, size_t offset, size_t len,
	      const uint32_t *invalidate)
{
	struct ibv_sge sge = { (uintptr_t)region->addr + offset, len, region->lkey };
	struct ibv_send_wr *refused, wr = {
		.sg_list = &sge,
		.num_sge = len > 0,
		.opcode = invalidate ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND,
		.invalidate_rkey = invalidate ? *invalidate : 0,
	};

	/* siw's library takes the key from here. */
	wr.wr.rdma.rkey = wr.invalidate_rkey;
	return rdma_seterrno(ibv_post_send(id->qp, &wr, &refused));
}

int shim_write(struct rdma_cm_id *id, struct ibv_mr *region, size_t len, uint64_t address,
	       uint32_t key)
{
	return rdma_post_write(id, NULL, region->addr, len, region, 0, address, key);
}
