// SPDX-License-Identifier: GPL-2.0
/*
 * The packet path. Where rxe fails a queue pair because IP will not take a packet, an adapter
 * just loses the packet.
 */

#include <rdma/ib_mad.h>

#include "strict.h"

/* In the mask of a packet that is not to leave. */
#define LOST BIT(31)

struct sk_buff *rxe_init_packet(struct rxe_dev *rxe, struct rxe_av *av, u32 length,
				struct rxe_pkt_info *pkt)
{
	struct sk_buff *skb = strict_infiniband ? NULL : soft_rxe_init_packet(rxe, av, length, pkt);

	if (skb)
		return skb;
	/* Its GID names no interface. */
	skb = alloc_skb(MAX_HEADER + length, GFP_ATOMIC);
	if (!skb)
		return NULL;
	skb_reserve(skb, MAX_HEADER);
	pkt->hdr = skb_put(skb, length);
	pkt->rxe = rxe;
	pkt->port_num = 1;
	pkt->mask |= RXE_GRH_MASK;
	skb->protocol = htons(ETH_P_IP);
	if (strict_infiniband)
		skb->dev = ib_device_get_netdev(&rxe->ib_dev, 1);
	/* The device holds its wire. */
	dev_put(skb->dev);
	return skb;
}

int rxe_prepare(struct rxe_av *av, struct rxe_pkt_info *pkt, struct sk_buff *skb)
{
	if (skb->dev && strict_infiniband)
		strict_infiniband_route(pkt->rxe, av, skb->dev);
	if (!skb->dev || soft_rxe_prepare(av, pkt, skb))
		pkt->mask |= LOST;
	return 0;
}

static bool sends_mad(struct ib_mad_hdr *mad)
{
	u32 attribute = READ_ONCE(strict_controls.lose_cm_attribute);

	if (mad->mgmt_class == IB_MGMT_CLASS_SUBN_ADM)
		return strict_sa_answer(mad);
	if (mad->mgmt_class != IB_MGMT_CLASS_CM ||
	    (attribute && attribute != be16_to_cpu(mad->attr_id)) ||
	    !strict_strikes(&strict_controls.lose_cm))
		return true;
	atomic_inc(&strict_controls.lost_cm);
	return false;
}

int rxe_xmit_packet(struct rxe_qp *qp, struct rxe_pkt_info *pkt, struct sk_buff *skb)
{
	if (pkt->mask & LOST || READ_ONCE(pkt->rxe->strict.dead) ||
	    (qp_type(qp) == IB_QPT_GSI && !sends_mad(payload_addr(pkt))))
		kfree_skb(skb);
	else
		soft_rxe_xmit_packet(qp, pkt, skb);
	return 0;
}

void rxe_rcv(struct sk_buff *skb)
{
	struct rxe_dev *rxe = SKB_TO_PKT(skb)->rxe;

	if (!READ_ONCE(rxe->strict.dead) && (!strict_infiniband || strict_infiniband_accepts(skb)))
		return soft_rxe_rcv(skb);
	kfree_skb(skb);
	ib_device_put(&rxe->ib_dev);
}

/*
 * rxe gives its reference to the queue pair away with the packet, and only then schedules the
 * task. Meanwhile another CPU can take the packet and destroy the queue pair.
 */
static void queue_packet(struct rxe_qp *qp, struct sk_buff *skb, typeof(rxe_resp_queue_pkt) *queue)
{
	rxe_get(qp);
	queue(qp, skb);
	rxe_put(qp);
}

void rxe_resp_queue_pkt(struct rxe_qp *qp, struct sk_buff *skb)
{
	queue_packet(qp, skb, soft_rxe_resp_queue_pkt);
}

void rxe_comp_queue_pkt(struct rxe_qp *qp, struct sk_buff *skb)
{
	queue_packet(qp, skb, soft_rxe_comp_queue_pkt);
}

/* Some releases of rxe fail every queue pair as the interface goes down, even the GSI's. */
int rxe_notify(struct notifier_block *block, unsigned long event, void *info)
{
	return event == NETDEV_GOING_DOWN ? NOTIFY_OK : soft_rxe_notify(block, event, info);
}

/* Both ends are strict adapters, and an emulated CPU has better things to do. */
void rxe_icrc_generate(struct sk_buff *skb, struct rxe_pkt_info *pkt)
{
	memset(pkt->hdr + pkt->paylen - RXE_ICRC_SIZE, 0, RXE_ICRC_SIZE);
}

int rxe_icrc_check(struct sk_buff *skb, struct rxe_pkt_info *pkt)
{
	return 0;
}

/*
 * If a request is acknowledged during its retransmission, rxe would start the next one beyond
 * its end, and send the requests behind it twice.
 */
void req_retry(struct rxe_qp *qp)
{
	struct rxe_send_wqe *oldest = queue_head(qp->sq.queue, QUEUE_TYPE_FROM_CLIENT);

	if (oldest && (oldest->state == wqe_state_processing || oldest->state == wqe_state_pending) &&
	    psn_compare(qp->comp.psn, oldest->last_psn) > 0)
		qp->comp.psn = oldest->last_psn;
	soft_req_retry(qp);
}
