// SPDX-License-Identifier: GPL-2.0
/*
 * Queue pairs whose requests start as early and end as late as they may.
 *
 * A registration or an invalidation runs within its post, and rxe only completes it in order. A
 * source is read at its post and again at the poll that covers it, and holds its slot until then.
 */

#include "strict.h"

/* rxe gets a send's number with this bit for its id. */
#define SEND_ID BIT_ULL(63)

void strict_qp_event(struct rxe_qp *qp, enum ib_event_type type)
{
	struct ib_qp *ibqp = &qp->ibqp;
	struct ib_event event = { .device = ibqp->device, .element.qp = ibqp, .event = type };

	if (ibqp->event_handler)
		ibqp->event_handler(&event, ibqp->qp_context);
}

static bool is_local(enum ib_wr_opcode opcode)
{
	return opcode == IB_WR_REG_MR || opcode == IB_WR_LOCAL_INV;
}

static void run_local(struct rxe_qp *qp, struct strict_request *request)
{
	if (request->opcode == IB_WR_REG_MR)
		request->error = strict_mr_register(qp, request);
	else
		request->error = rxe_invalidate_mr(qp, request->key);
	request->done = true;
}

static void check_source(struct rxe_qp *qp, const struct strict_request *request)
{
	u32 hash;

	WARN(request->sample.length &&
	     (strict_mr_hash(qp, &request->sample, &hash) ||
	      (hash != request->hash && !request->done)),
	     "strict: a source was changed or invalidated before its request completed");
}

/* rxe asks this before each packet. */
int rxe_wqe_is_fenced(struct rxe_qp *qp, struct rxe_send_wqe *wqe)
{
	struct strict_request *request;

	if (!strict_owns(qp))
		return soft_rxe_wqe_is_fenced(qp, wqe);
	request = strict_request(qp, wqe->wr.wr_id & ~SEND_ID);
	/* The C driver writes over a message as soon as the peer has answered it. */
	if ((request->opcode == IB_WR_SEND || request->opcode == IB_WR_SEND_WITH_INV) &&
	    !request->done) {
		check_source(qp, request);
		request->done = true;
	}
	if (request->opcode == IB_WR_LOCAL_INV && !request->waits)
		return 0;
	return soft_rxe_wqe_is_fenced(qp, wqe);
}

/* rxe comes here again with each retransmission of an earlier request. */
int rxe_do_local_ops(struct rxe_qp *qp, struct rxe_send_wqe *wqe)
{
	struct strict_request *request;

	if (!strict_owns(qp))
		return soft_rxe_do_local_ops(qp, wqe);
	request = strict_request(qp, wqe->wr.wr_id & ~SEND_ID);
	if (!request->done) {
		run_local(qp, request);
		if (!request->error)
			atomic_dec_return_release(&qp->strict.deferred);
	}
	wqe->status = request->error ? IB_WC_MW_BIND_ERR : IB_WC_SUCCESS;
	if (request->error)
		return request->error;
	qp->req.wqe_index = queue_next_index(qp->sq.queue, qp->req.wqe_index);
	wqe->state = wqe_state_done;
	return 0;
}

/* rxe reports a request that has failed at this end as flushed. */
int flush_send_wqe(struct rxe_qp *qp, struct rxe_send_wqe *wqe)
{
	struct rxe_cqe cqe = {
		.ibwc = { .wr_id = wqe->wr.wr_id, .status = wqe->status, .qp = &qp->ibqp },
	};

	if (!strict_owns(qp) || wqe->state != wqe_state_error)
		return soft_flush_send_wqe(qp, wqe);
	return rxe_cq_post(qp->scq, &cqe, 0);
}

/* rxe starts on a packet again if its queue pair has failed meanwhile, and then loops or oopses. */
enum resp_states check_resource(struct rxe_qp *qp, struct rxe_pkt_info *pkt)
{
	return qp_state(qp) == IB_QPS_ERR ? RESPST_CLEANUP : soft_check_resource(qp, pkt);
}

enum resp_states check_rkey(struct rxe_qp *qp, struct rxe_pkt_info *pkt)
{
	enum resp_states next = soft_check_rkey(qp, pkt);

	if (next == RESPST_ERR_RKEY_VIOLATION && strict_owns(qp))
		strict_qp_event(qp, IB_EVENT_QP_ACCESS_ERR);
	return next;
}

static void start_local(struct rxe_qp *qp, struct strict_request *request,
			const struct ib_send_wr *wr)
{
	if (wr->opcode == IB_WR_REG_MR) {
		const struct ib_mr *mr = reg_wr(wr)->mr;

		request->key = reg_wr(wr)->key;
		request->access = reg_wr(wr)->access;
		request->iova = mr->iova;
		request->length = mr->length;
		request->page_size = mr->page_size;
	} else {
		request->key = wr->ex.invalidate_rkey;
		request->waits = strict_profile->fences || wr->send_flags & IB_SEND_FENCE;
	}
	if (!request->waits && qp_state(qp) == IB_QPS_RTS &&
	    !atomic_read_acquire(&qp->strict.deferred))
		run_local(qp, request);
	/* Nothing overtakes one that has failed either. */
	if (!request->done || request->error)
		atomic_inc(&qp->strict.deferred);
}

static int apply_inline_habit(struct rxe_qp *qp, struct ib_send_wr *wr)
{
	u32 length = 0;

	if (strict_profile->inlining == STRICT_INLINE_IGNORED) {
		wr->send_flags &= ~IB_SEND_INLINE;
		return 0;
	}
	for (int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	if (length > qp->strict.cap.max_inline_data)
		return -EINVAL;
	if (strict_profile->inlining == STRICT_INLINE_EMPTY)
		wr->num_sge = 0;
	atomic_inc(&strict_controls.inline_sends);
	return 0;
}

static int post_one_send(struct rxe_qp *qp, const struct ib_send_wr *wr)
{
	struct strict_qp *strict = &qp->strict;
	struct strict_request *request = strict_request(qp, strict->send_head);
	union {
		struct ib_send_wr wr;
		struct ib_rdma_wr rdma;
		struct ib_reg_wr reg;
	} copy = { .wr = *wr };
	const struct ib_send_wr *bad;
	int err;

	if (qp_state(qp) < IB_QPS_RTS || wr->num_sge > strict->cap.max_send_sge)
		return -EINVAL;
	/* Pairs with the poll that frees the slot. */
	if (strict->send_head - smp_load_acquire(&strict->send_tail) == strict->cap.max_send_wr)
		return -ENOMEM;
	if (wr->opcode == IB_WR_REG_MR)
		copy.reg = *reg_wr(wr);
	else if (wr->opcode == IB_WR_RDMA_WRITE || wr->opcode == IB_WR_RDMA_READ)
		copy.rdma = *rdma_wr(wr);
	copy.wr.next = NULL;
	copy.wr.wr_id = SEND_ID | strict->send_head;
	err = wr->send_flags & IB_SEND_INLINE ? apply_inline_habit(qp, &copy.wr) : 0;
	if (err)
		return err;

	/* bnxt_re keeps the completion of one such id to itself: qplib_fp.h:132. */
	if (wr->wr_id <= U32_MAX && wr->send_flags & IB_SEND_SIGNALED)
		atomic_inc(&strict_controls.small_ids);
	*request = (struct strict_request) { .id = wr->wr_id, .opcode = wr->opcode };
	if (is_local(wr->opcode))
		start_local(qp, request, wr);
	else if (copy.wr.num_sge && !(copy.wr.send_flags & IB_SEND_INLINE) &&
		 wr->opcode != IB_WR_RDMA_READ && qp_state(qp) == IB_QPS_RTS &&
		 !strict_mr_hash(qp, wr->sg_list, &request->hash))
		request->sample = *wr->sg_list;
	err = strict_soft->post_send(&qp->ibqp, &copy.wr, &bad);
	/* Pairs with a flush in software. */
	smp_store_release(&strict->send_head, strict->send_head + !err);
	return err;
}

static int post_one_recv(struct rxe_qp *qp, const struct ib_recv_wr *wr)
{
	struct strict_qp *strict = &qp->strict;
	u64 head = strict->receive_head;
	struct ib_recv_wr copy = *wr;
	const struct ib_recv_wr *bad;
	int err;

	/* Pairs with the poll that frees the slot. */
	if (head - smp_load_acquire(&strict->receive_tail) == strict->cap.max_recv_wr)
		return -ENOMEM;
	strict->receives[head % strict->cap.max_recv_wr] = wr->wr_id;
	copy.next = NULL;
	copy.wr_id = head;
	err = strict_soft->post_recv(&qp->ibqp, &copy, &bad);
	/* Pairs with a flush in software. */
	smp_store_release(&strict->receive_head, head + !err);
	return err;
}

static int post_error(struct rxe_qp *qp)
{
	bool dead = READ_ONCE(qp->strict.cut_off) ||
		    (qp_type(qp) == IB_QPT_GSI && READ_ONCE(to_rdev(qp->ibqp.device)->strict.dead));

	return dead ? strict_profile->dead.post_error : 0;
}

static int post_send(struct ib_qp *ibqp, const struct ib_send_wr *wr,
		     const struct ib_send_wr **bad)
{
	struct rxe_qp *qp = to_rqp(ibqp);
	int err = 0;

	if (!strict_owns(qp)) {
		*bad = wr;
		return post_error(qp) ?: strict_soft->post_send(ibqp, wr, bad);
	}
	guard(spinlock_irqsave)(&qp->strict.lock);
	for (; wr && !err; wr = wr->next) {
		err = post_error(qp) ?: post_one_send(qp, wr);
		if (err)
			*bad = wr;
	}
	return err;
}

static int post_recv(struct ib_qp *ibqp, const struct ib_recv_wr *wr,
		     const struct ib_recv_wr **bad)
{
	struct rxe_qp *qp = to_rqp(ibqp);
	int err = 0;

	if (!strict_owns(qp))
		return strict_soft->post_recv(ibqp, wr, bad);
	guard(spinlock_irqsave)(&qp->strict.lock);
	for (; wr && !err; wr = wr->next) {
		err = post_error(qp) ?: post_one_recv(qp, wr);
		if (err)
			*bad = wr;
	}
	return err;
}

/* Gives a completion its user's id, and frees the slots that it covers. */
void strict_qp_polled(struct rxe_qp *qp, struct ib_wc *wc)
{
	struct strict_qp *strict = &qp->strict;
	bool send = wc->wr_id & SEND_ID, ok = wc->status == IB_WC_SUCCESS;
	u64 *tail = send ? &strict->send_tail : &strict->receive_tail;
	u64 number = wc->wr_id & ~SEND_ID;

	wc->wr_id = send ? strict_request(qp, number)->id :
			   strict->receives[number % strict->cap.max_recv_wr];
	if (!ok) {
		/* These are undefined then. */
		wc->opcode = send ? IB_WC_RECV : IB_WC_SEND;
		wc->byte_len = U32_MAX;
	}
	if (send && ok) {
		for (u64 i = strict->send_tail; i <= number; i++)
			check_source(qp, strict_request(qp, i));
		strict->succeeded = number + 1;
	}
	/* Pairs with the next post. */
	smp_store_release(tail, number + 1);
	if (send && !ok && number + 1 < READ_ONCE(strict->send_head) &&
	    strict_strikes(&strict_controls.fatal_in_flush)) {
		WRITE_ONCE(strict->cut_off, true);
		strict_reset_soon();
	}
}

/* Judges the sizes as the adapter's driver does, and lowers them to what it grants. */
static int admit(struct ib_qp_cap *cap)
{
	const struct strict_profile *profile = strict_profile;
	u64 slot = profile->slot_overhead +
		   max(cap->max_send_sge * 16ULL, cap->max_inline_data + 4ULL);

	if (profile->inlining == STRICT_INLINE_EMPTY)
		cap->max_inline_data = min(cap->max_inline_data, profile->inline_limit);
	if (cap->max_inline_data > profile->inline_limit ||
	    (profile->slot_limit && slot > profile->slot_limit))
		return -EINVAL;
	if (profile->queue_limit && ALIGN(slot, 64) * cap->max_send_wr > profile->queue_limit)
		return -ENOMEM;
	if (profile->inlining == STRICT_INLINE_IGNORED)
		cap->max_inline_data = 0;
	return 0;
}

static void free_rings(struct strict_qp *strict)
{
	kvfree(strict->sends);
	kvfree(strict->receives);
}

static int create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	struct rxe_qp *qp = to_rqp(ibqp);
	struct strict_qp *strict = &qp->strict;
	struct ib_qp_init_attr soft = *attr;
	int err;

	if (udata || attr->qp_type != IB_QPT_RC || attr->srq ||
	    !attr->cap.max_send_wr || !attr->cap.max_recv_wr)
		return strict_soft->create_qp(ibqp, attr, udata);
	err = admit(&soft.cap) ?: rxe_qp_chk_init(to_rdev(ibqp->device), &soft);
	err = err ?: strict_command(ibqp->device, STRICT_CREATE_QP);
	if (err)
		return err;
	strict->cap = soft.cap;
	spin_lock_init(&strict->lock);
	strict->sends = kvcalloc(soft.cap.max_send_wr, sizeof(*strict->sends), GFP_KERNEL);
	strict->receives = kvcalloc(soft.cap.max_recv_wr, sizeof(u64), GFP_KERNEL);
	err = strict->sends && strict->receives ? 0 : -ENOMEM;
	err = err ?: strict_soft->create_qp(ibqp, &soft, NULL);
	if (err) {
		free_rings(strict);
		return err;
	}
	attr->cap = strict->cap;
	strict_cq_attach(qp);
	guard(mutex)(&strict_mutex);
	list_add(&strict->link, &strict_qps);
	return 0;
}

static int modify_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask, struct ib_udata *udata)
{
	bool fails = mask & IB_QP_STATE && attr->qp_state == IB_QPS_ERR;
	struct rxe_qp *qp = to_rqp(ibqp);
	int err;

	if (!strict_owns(qp))
		return strict_soft->modify_qp(ibqp, attr, mask, udata);
	err = strict_command(ibqp->device, fails ? STRICT_FAIL_QP : STRICT_MODIFY_QP);
	if (fails && READ_ONCE(qp->strict.cut_off) &&
	    strict_profile->dead.flush == STRICT_FLUSH_ON_REQUEST) {
		strict_reset_wait();
		WRITE_ONCE(qp->strict.flushing, true);
	}
	return err ?: strict_soft->modify_qp(ibqp, attr, mask, udata);
}

static int destroy_qp(struct ib_qp *ibqp, struct ib_udata *udata)
{
	struct rxe_qp *qp = to_rqp(ibqp);
	int err = strict_owns(qp) ? strict_command(ibqp->device, STRICT_DESTROY_QP) : 0;

	if (err)
		return err;
	if (strict_owns(qp)) {
		guard(mutex)(&strict_mutex);
		list_del(&qp->strict.link);
	}
	err = strict_soft->destroy_qp(ibqp, udata);
	if (err)
		return err;
	strict_cq_detach(to_rcq(ibqp->send_cq), qp, &qp->strict.send_link);
	strict_cq_detach(to_rcq(ibqp->recv_cq), qp, &qp->strict.receive_link);
	free_rings(&qp->strict);
	return 0;
}

void strict_qp_ops(struct ib_device *device)
{
	device->ops.create_qp = create_qp;
	device->ops.modify_qp = modify_qp;
	device->ops.destroy_qp = destroy_qp;
	device->ops.post_send = post_send;
	device->ops.post_recv = post_recv;
}
