/* SPDX-License-Identifier: GPL-2.0 */
/* The strict adapter. See Documentation/dev/strict-adapter.md. */
#ifndef _STRICT_H
#define _STRICT_H

#include <linux/debugfs.h>

#include "rxe.h"
#include "rxe_queue.h"

/* Functions that are static in rxe. */
int check_addr(struct rxe_dev *rxe, struct rxe_pkt_info *pkt, struct rxe_qp *qp);
enum resp_states check_resource(struct rxe_qp *qp, struct rxe_pkt_info *pkt);
enum resp_states check_rkey(struct rxe_qp *qp, struct rxe_pkt_info *pkt);
int flush_send_wqe(struct rxe_qp *qp, struct rxe_send_wqe *wqe);
void req_retry(struct rxe_qp *qp);
int rxe_chk_dgid(struct rxe_dev *rxe, struct sk_buff *skb);
int rxe_do_local_ops(struct rxe_qp *qp, struct rxe_send_wqe *wqe);
int rxe_notify(struct notifier_block *block, unsigned long event, void *info);
int rxe_wqe_is_fenced(struct rxe_qp *qp, struct rxe_send_wqe *wqe);

/* The build renames rxe's definition of each of these, so that rxe calls the one here. */
typeof(check_addr) soft_check_addr;
typeof(check_resource) soft_check_resource;
typeof(check_rkey) soft_check_rkey;
typeof(flush_send_wqe) soft_flush_send_wqe;
typeof(mr_check_range) soft_mr_check_range;
typeof(req_retry) soft_req_retry;
typeof(rxe_ah_chk_attr) soft_rxe_ah_chk_attr;
typeof(rxe_av_chk_attr) soft_rxe_av_chk_attr;
typeof(rxe_chk_dgid) soft_rxe_chk_dgid;
typeof(rxe_comp_queue_pkt) soft_rxe_comp_queue_pkt;
typeof(rxe_cq_post) soft_rxe_cq_post;
typeof(rxe_do_local_ops) soft_rxe_do_local_ops;
typeof(rxe_icrc_check) soft_rxe_icrc_check;
typeof(rxe_icrc_generate) soft_rxe_icrc_generate;
typeof(rxe_init_av) soft_rxe_init_av;
typeof(rxe_init_packet) soft_rxe_init_packet;
typeof(rxe_invalidate_mr) soft_rxe_invalidate_mr;
typeof(rxe_mr_copy) soft_rxe_mr_copy;
typeof(rxe_notify) soft_rxe_notify;
typeof(rxe_prepare) soft_rxe_prepare;
typeof(rxe_rcv) soft_rxe_rcv;
typeof(rxe_resp_queue_pkt) soft_rxe_resp_queue_pkt;
typeof(rxe_wqe_is_fenced) soft_rxe_wqe_is_fenced;
typeof(rxe_xmit_packet) soft_rxe_xmit_packet;

/* The verbs that are commands to an adapter's firmware. */
enum strict_command {
	STRICT_ALLOC_PD,
	STRICT_ALLOC_MR,
	STRICT_DEREG_MR,
	STRICT_CREATE_CQ,
	STRICT_DESTROY_CQ,
	STRICT_CREATE_QP,
	STRICT_MODIFY_QP,
	STRICT_FAIL_QP,
	STRICT_DESTROY_QP,
	STRICT_COMMANDS
};

enum strict_inline {
	/* The flag is ignored, so the address is one for DMA. */
	STRICT_INLINE_IGNORED,
	STRICT_INLINE_COPIED,
	/* The message is sent without its bytes. */
	STRICT_INLINE_EMPTY,
};

enum strict_flush {
	STRICT_FLUSH_NEVER,
	STRICT_FLUSH_AT_ONCE,
	/* Once the user has tried to move the queue pair to the error state. */
	STRICT_FLUSH_ON_REQUEST,
	/* The device goes on working, and only its queue pairs fail. */
	STRICT_FLUSH_AND_RECOVER,
};

struct strict_profile {
	const char *name;
	enum rdma_driver_id driver;
	int requests, sges, completions;
	/* Queue pairs, and as many completion queues. With 0 they are those of rxe. */
	int queues;
	u32 region_pages;
	u64 page_sizes;
	bool gaps;
	/* The longest DMA segment, or 0 if DMA is virtual. */
	u32 segment;
	/* A send slot's bytes besides its entries or inline data, and the limits that count them. */
	u32 slot_overhead, slot_limit, queue_limit;
	u32 inline_limit;
	enum strict_inline inlining;
	/* An invalidation waits for all earlier requests, even without a fence. */
	bool fences;
	/* Arming a queue that has entries says so, and does not interrupt. */
	bool reports_missed;
	/* Arming does not see flushed requests. */
	bool hides_flushes;
	bool dereg_waits_for_rcu;
	/* The commands that run at once, or 0 for any number. */
	int commands;
	/* After a fatal error. */
	struct {
		bool device_event, qp_events, calls_handlers;
		int errors[STRICT_COMMANDS];
		int post_error;
		enum strict_flush flush;
		/* A flush names the sends from the last success on, even those that have failed. */
		bool repeats_ids;
	} dead;
};

/* A send request, from its post until a poll has covered it. */
struct strict_request {
	u64 id;
	enum ib_wr_opcode opcode;
	/* A registration or an invalidation has run, or a message has left. */
	bool done;
	bool waits;
	int error;
	u32 key, access, page_size;
	u64 iova, length;
	/* The start of its source, and the hash that this had at the post. */
	struct ib_sge sample;
	u32 hash;
};

/* The files in debugfs. */
struct strict_controls {
	atomic_t short_maps, overflows, lose_cm, fatal_in_flush;
	u32 lose_cm_attribute, command_us;
	bool sa_silent;
	atomic_t interrupts, merged_segments, gap_registrations, inline_sends, lost_cm;
	atomic_t path_queries, software_flushes, small_ids;
	unsigned long vectors;
};

extern const struct strict_profile *strict_profile;
extern bool strict_infiniband;
extern struct strict_controls strict_controls;
/* rxe's own verbs. */
extern const struct ib_device_ops *strict_soft;
/* Guards the lists of devices, queue pairs and kept regions. */
extern struct mutex strict_mutex;
extern struct list_head strict_devices, strict_qps;

/* Takes one from a control that counts how often something is to happen. */
static inline bool strict_strikes(atomic_t *control)
{
	return atomic_dec_if_positive(control) >= 0;
}

static inline bool strict_owns(const struct rxe_qp *qp)
{
	return qp->strict.sends;
}

static inline struct strict_request *strict_request(struct rxe_qp *qp, u64 number)
{
	return &qp->strict.sends[number % qp->strict.cap.max_send_wr];
}

const struct strict_profile *strict_find_profile(const char *name);

void strict_commands_init(struct dentry *directory);
int strict_command(struct ib_device *device, enum strict_command command);

void strict_cq_init(void);
void strict_cq_ops(struct ib_device *device);
void strict_cq_interrupt(struct rxe_cq *cq);
void strict_cq_attach(struct rxe_qp *qp);
void strict_cq_detach(struct rxe_cq *cq, struct rxe_qp *qp, struct list_head *link);

void strict_mr_ops(struct ib_device *device);
int strict_mr_register(struct rxe_qp *qp, const struct strict_request *request);
int strict_mr_hash(struct rxe_qp *qp, const struct ib_sge *sge, u32 *hash);

void strict_qp_ops(struct ib_device *device);
void strict_qp_event(struct rxe_qp *qp, enum ib_event_type type);
void strict_qp_polled(struct rxe_qp *qp, struct ib_wc *wc);

void strict_reset_init(struct dentry *directory);
void strict_reset_soon(void);
void strict_reset_wait(void);
bool strict_reset_flush(struct rxe_qp *qp, bool send, struct ib_wc *wc);

int strict_infiniband_init(struct rxe_dev *rxe);
void strict_infiniband_route(struct rxe_dev *rxe, struct rxe_av *av, struct net_device *wire);
void strict_infiniband_received(struct rxe_qp *qp, struct ib_wc *wc);
bool strict_infiniband_accepts(struct sk_buff *skb);
bool strict_sa_answer(void *mad);

#endif /* _STRICT_H */
