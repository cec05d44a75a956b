// SPDX-License-Identifier: GPL-2.0
/* Completion queues of just the size that was asked for, and their interrupts. */

#include <linux/delay.h>
#include <linux/irq_work.h>

#include "strict.h"

enum { COMPLETION = BIT(0), OVERFLOW = BIT(1) };

/* The vectors are spread over the CPUs. */
struct line {
	struct llist_head raised;
	struct irq_work local;
	call_single_data_t remote;
	atomic_t called;
};

static DEFINE_PER_CPU(struct line, lines);

static void handle(struct irq_work *work)
{
	struct line *line = container_of(work, struct line, local);
	struct rxe_cq *cq, *next;

	WARN_ON_ONCE(!in_hardirq());
	llist_for_each_entry_safe(cq, next, llist_del_all(&line->raised), strict.raised) {
		struct ib_cq *ibcq = &cq->ibcq;
		struct ib_event event = {
			.device = ibcq->device, .element.cq = ibcq, .event = IB_EVENT_CQ_ERR,
		};
		int causes = atomic_xchg(&cq->strict.causes, 0);

		if (!list_empty(&cq->strict.senders) || !list_empty(&cq->strict.receivers)) {
			atomic_inc(&strict_controls.interrupts);
			set_bit(cq->strict.vector, &strict_controls.vectors);
		}
		if (causes & COMPLETION && ibcq->comp_handler)
			ibcq->comp_handler(ibcq, ibcq->cq_context);
		if (causes & OVERFLOW && ibcq->event_handler)
			ibcq->event_handler(&event, ibcq->cq_context);
		atomic_dec_return_release(&cq->strict.handlers);
	}
}

static void handle_call(void *info)
{
	struct line *line = info;

	atomic_xchg(&line->called, 0);
	irq_work_queue(&line->local);
}

void strict_cq_init(void)
{
	int cpu;

	for_each_possible_cpu(cpu) {
		struct line *line = per_cpu_ptr(&lines, cpu);

		line->local = IRQ_WORK_INIT_HARD(handle);
		INIT_CSD(&line->remote, handle_call, line);
	}
}

static void raise(struct rxe_cq *cq, int cause)
{
	struct line *line;
	int cpu;

	if (atomic_fetch_or(cause, &cq->strict.causes))
		return;
	atomic_inc(&cq->strict.handlers);
	guard(preempt)();
	cpu = cpumask_nth(cq->strict.vector % num_online_cpus(), cpu_online_mask);
	line = per_cpu_ptr(&lines, cpu < nr_cpu_ids ? cpu : smp_processor_id());
	llist_add(&cq->strict.raised, &line->raised);
	if (line == this_cpu_ptr(&lines))
		irq_work_queue(&line->local);
	else if (!atomic_xchg(&line->called, 1))
		smp_call_function_single_async(cpu, &line->remote);
}

/* Calls the handler, whether the queue is armed or not. */
void strict_cq_interrupt(struct rxe_cq *cq)
{
	raise(cq, COMPLETION);
}

static struct ib_wc *entry(struct rxe_cq *cq, u64 number)
{
	return &cq->strict.ring[number % cq->ibcq.cqe];
}

int rxe_cq_post(struct rxe_cq *cq, struct rxe_cqe *cqe, int solicited)
{
	struct strict_cq *strict = &cq->strict;
	struct ib_wc *wc = &cqe->ibwc;
	struct rxe_qp *qp;

	if (!strict->ring)
		return soft_rxe_cq_post(cq, cqe, solicited);
	qp = to_rqp(wc->qp);
	if (strict_infiniband && wc->status == IB_WC_SUCCESS && wc->opcode & IB_WC_RECV)
		strict_infiniband_received(qp, wc);

	guard(spinlock_irqsave)(&cq->cq_lock);
	if (READ_ONCE(qp->strict.cut_off))
		return 0;
	if (strict->overflowed)
		return -EBUSY;
	if (WARN(strict->head - strict->tail == cq->ibcq.cqe, "strict: a CQ has overflowed") ||
	    (strict_owns(qp) && strict_strikes(&strict_controls.overflows))) {
		strict->overflowed = true;
		raise(cq, OVERFLOW);
		return -EBUSY;
	}
	*entry(cq, strict->head++) = *wc;
	if (strict->armed) {
		strict->armed = false;
		raise(cq, COMPLETION);
	}
	return 0;
}

static int poll_cq(struct ib_cq *ibcq, int room, struct ib_wc *wcs)
{
	struct rxe_cq *cq = to_rcq(ibcq);
	struct strict_cq *strict = &cq->strict;
	struct rxe_qp *qp;
	int count = 0;

	if (!strict->ring)
		return strict_soft->poll_cq(ibcq, room, wcs);
	guard(spinlock_irqsave)(&cq->cq_lock);
	while (count < room && strict->tail < strict->head) {
		struct ib_wc *wc = entry(cq, strict->tail++);

		qp = to_rqp(wc->qp);
		if (!qp || READ_ONCE(qp->strict.cut_off))
			continue;
		wcs[count] = *wc;
		if (strict_owns(qp))
			strict_qp_polled(qp, &wcs[count]);
		count++;
	}
	list_for_each_entry(qp, &strict->senders, strict.send_link)
		while (count < room && strict_reset_flush(qp, true, &wcs[count]))
			count++;
	list_for_each_entry(qp, &strict->receivers, strict.receive_link)
		while (count < room && strict_reset_flush(qp, false, &wcs[count]))
			count++;
	return count;
}

static bool shows_entry(struct rxe_cq *cq)
{
	for (u64 i = cq->strict.tail; i < cq->strict.head; i++) {
		struct ib_wc *wc = entry(cq, i);

		if (!wc->qp)
			continue;
		if (!strict_profile->hides_flushes || wc->status != IB_WC_WR_FLUSH_ERR)
			return true;
	}
	return false;
}

static int req_notify_cq(struct ib_cq *ibcq, enum ib_cq_notify_flags flags)
{
	struct rxe_cq *cq = to_rcq(ibcq);
	bool missed;

	if (!cq->strict.ring)
		return strict_soft->req_notify_cq(ibcq, flags);
	guard(spinlock_irqsave)(&cq->cq_lock);
	missed = shows_entry(cq);
	cq->strict.armed = !missed || strict_profile->reports_missed;
	if (!cq->strict.armed)
		raise(cq, COMPLETION);
	return missed && cq->strict.armed && flags & IB_CQ_REPORT_MISSED_EVENTS;
}

static void attach(struct rxe_cq *cq, struct list_head *link, struct list_head *list)
{
	struct rxe_qp *user;
	u64 requests = 0;

	guard(spinlock_irqsave)(&cq->cq_lock);
	list_add(link, list);
	list_for_each_entry(user, &cq->strict.senders, strict.send_link)
		requests += user->strict.cap.max_send_wr;
	list_for_each_entry(user, &cq->strict.receivers, strict.receive_link)
		requests += user->strict.cap.max_recv_wr;
	WARN(requests > cq->ibcq.cqe, "strict: a CQ of %d cannot take a flush of %llu requests",
	     cq->ibcq.cqe, requests);
}

void strict_cq_attach(struct rxe_qp *qp)
{
	attach(qp->scq, &qp->strict.send_link, &qp->scq->strict.senders);
	attach(qp->rcq, &qp->strict.receive_link, &qp->rcq->strict.receivers);
}

/* The entries of a destroyed queue pair go with it. */
void strict_cq_detach(struct rxe_cq *cq, struct rxe_qp *qp, struct list_head *link)
{
	guard(spinlock_irqsave)(&cq->cq_lock);
	if (strict_owns(qp))
		list_del_init(link);
	for (u64 i = cq->strict.tail; i < cq->strict.head; i++)
		if (entry(cq, i)->qp == &qp->ibqp)
			entry(cq, i)->qp = NULL;
}

static int create_cq(struct ib_cq *ibcq, const struct ib_cq_init_attr *attr,
		     struct uverbs_attr_bundle *user)
{
	struct ib_cq_init_attr unused = { .cqe = 1, .flags = attr->flags };
	struct strict_cq *strict = &to_rcq(ibcq)->strict;
	int err;

	if (user)
		return strict_soft->create_cq(ibcq, attr, user);
	if (!attr->cqe || attr->cqe > strict_profile->completions ||
	    attr->comp_vector >= ibcq->device->num_comp_vectors)
		return -EINVAL;
	err = strict_command(ibcq->device, STRICT_CREATE_CQ);
	if (err)
		return err;
	strict->ring = kvcalloc(attr->cqe, sizeof(*strict->ring), GFP_KERNEL);
	if (!strict->ring)
		return -ENOMEM;
	strict->vector = attr->comp_vector;
	INIT_LIST_HEAD(&strict->senders);
	INIT_LIST_HEAD(&strict->receivers);
	err = strict_soft->create_cq(ibcq, &unused, NULL);
	if (err)
		kvfree(strict->ring);
	ibcq->cqe = attr->cqe;
	return err;
}

static int destroy_cq(struct ib_cq *ibcq, struct ib_udata *udata)
{
	struct strict_cq *strict = &to_rcq(ibcq)->strict;
	int err = strict->ring ? strict_command(ibcq->device, STRICT_DESTROY_CQ) : 0;

	err = err ?: strict_soft->destroy_cq(ibcq, udata);
	if (err)
		return err;
	while (atomic_read_acquire(&strict->handlers))
		usleep_range(50, 100);
	kvfree(strict->ring);
	return 0;
}

void strict_cq_ops(struct ib_device *device)
{
	device->ops.create_cq = create_cq;
	device->ops.destroy_cq = destroy_cq;
	device->ops.poll_cq = poll_cq;
	device->ops.req_notify_cq = req_notify_cq;
}
