// SPDX-License-Identifier: GPL-2.0
/*
 * An InfiniBand port. Its packets still travel in UDP, on a wire whose addresses no user sees:
 * the low half of such an address is the port's LID, and ends its GUID. The wire is a /24.
 */

#include <linux/inetdevice.h>
#include <rdma/ib_mad.h>

#include "strict.h"

#define GUID_PREFIX 0x0200000000000000ULL

static u16 own_lid(struct ib_device *device)
{
	return to_rdev(device)->strict.address;
}

static int query_gid(struct ib_device *device, u32 port, int index, union ib_gid *gid)
{
	gid->global.subnet_prefix = cpu_to_be64(RXE_PORT_SUBNET_PREFIX);
	gid->global.interface_id = cpu_to_be64(GUID_PREFIX | own_lid(device));
	return 0;
}

static int query_port(struct ib_device *device, u32 port, struct ib_port_attr *attr)
{
	struct net_device *wire = ib_device_get_netdev(device, port);
	bool up = wire && netif_running(wire) && netif_carrier_ok(wire);

	dev_put(wire);
	*attr = to_rdev(device)->port.attr;
	attr->state = up ? IB_PORT_ACTIVE : IB_PORT_DOWN;
	attr->phys_state = up ? IB_PORT_PHYS_STATE_LINK_UP : IB_PORT_PHYS_STATE_POLLING;
	return 0;
}

static enum rdma_link_layer get_link_layer(struct ib_device *device, u32 port)
{
	return IB_LINK_LAYER_INFINIBAND;
}

static int get_port_immutable(struct ib_device *device, u32 port,
			      struct ib_port_immutable *immutable)
{
	*immutable = (struct ib_port_immutable) {
		.pkey_tbl_len = 1,
		.gid_tbl_len = 1,
		/* No subnet manager has to reach it. */
		.core_cap_flags = RDMA_CORE_PORT_IBA_IB & ~RDMA_CORE_CAP_IB_SMI,
		.max_mad_size = IB_MGMT_MAD_SIZE,
	};
	return 0;
}

static int query_ah(struct ib_ah *ah, struct rdma_ah_attr *attr)
{
	*attr = (struct rdma_ah_attr) { .type = RDMA_AH_ATTR_TYPE_IB, .port_num = 1 };
	rdma_ah_set_dlid(attr, to_rah(ah)->av.grh.flow_label);
	return 0;
}

/* IPoIB's queue pair is the only one that joins, and it gets the packets of every group. */
static int attach_mcast(struct ib_qp *qp, union ib_gid *gid, u16 lid)
{
	WRITE_ONCE(to_rdev(qp->device)->strict.multicast_qpn, qp->qp_num);
	return 0;
}

static int detach_mcast(struct ib_qp *qp, union ib_gid *gid, u16 lid)
{
	return 0;
}

int strict_infiniband_init(struct rxe_dev *rxe)
{
	struct ib_device *device = &rxe->ib_dev;
	struct net_device *wire = ib_device_get_netdev(device, 1);

	rxe->strict.address = ntohl(inet_select_addr(wire, 0, RT_SCOPE_UNIVERSE));
	dev_put(wire);
	if (!own_lid(device))
		return -EADDRNOTAVAIL;
	rxe->port.attr.gid_tbl_len = 1;
	rxe->port.attr.lid = own_lid(device);
	rxe->port.attr.sm_lid = own_lid(device);
	rxe->port.attr.ip_gids = false;
	device->node_guid = cpu_to_be64(GUID_PREFIX | own_lid(device));
	device->ops.query_port = query_port;
	device->ops.query_ah = query_ah;
	device->ops.query_gid = query_gid;
	device->ops.get_link_layer = get_link_layer;
	device->ops.get_port_immutable = get_port_immutable;
	device->ops.attach_mcast = attach_mcast;
	device->ops.detach_mcast = detach_mcast;
	return 0;
}

static int check_lid(const struct rdma_ah_attr *attr)
{
	return rdma_ah_get_dlid(attr) ? 0 : -EINVAL;
}

int rxe_av_chk_attr(struct rxe_qp *qp, struct rdma_ah_attr *attr)
{
	return strict_infiniband ? check_lid(attr) : soft_rxe_av_chk_attr(qp, attr);
}

int rxe_ah_chk_attr(struct rxe_ah *ah, struct rdma_ah_attr *attr)
{
	return strict_infiniband ? check_lid(attr) : soft_rxe_ah_chk_attr(ah, attr);
}

/* The flow label holds the LID. The addresses follow when the device is known, for each packet. */
void rxe_init_av(struct rdma_ah_attr *attr, struct rxe_av *av)
{
	if (!strict_infiniband)
		return soft_rxe_init_av(attr, av);
	*av = (struct rxe_av) {
		.port_num = 1,
		.network_type = RXE_NETWORK_TYPE_IPV4,
		.grh.hop_limit = 1,
		.grh.flow_label = rdma_ah_get_dlid(attr),
	};
}

void strict_infiniband_route(struct rxe_dev *rxe, struct rxe_av *av, struct net_device *wire)
{
	u32 own = rxe->strict.address, lid = av->grh.flow_label;
	u32 peer = lid >= be16_to_cpu(IB_MULTICAST_LID_BASE) ? own | 0xff : (own & ~0xffff) | lid;

	av->sgid_addr._sockaddr_in.sin_addr.s_addr = htonl(own);
	av->dgid_addr._sockaddr_in.sin_addr.s_addr = htonl(peer);
	/* That is how rxe tells a packet to itself. */
	if (peer == own)
		ether_addr_copy(av->dmac, wire->dev_addr);
}

int check_addr(struct rxe_dev *rxe, struct rxe_pkt_info *pkt, struct rxe_qp *qp)
{
	if (strict_infiniband && qp_type(qp) == IB_QPT_RC)
		strict_infiniband_route(rxe, &qp->pri_av, PKT_TO_SKB(pkt)->dev);
	return soft_check_addr(rxe, pkt, qp);
}

int rxe_chk_dgid(struct rxe_dev *rxe, struct sk_buff *skb)
{
	return strict_infiniband ? 0 : soft_rxe_chk_dgid(rxe, skb);
}

bool strict_infiniband_accepts(struct sk_buff *skb)
{
	struct rxe_pkt_info *pkt = SKB_TO_PKT(skb);
	const struct strict_dev *strict = &pkt->rxe->strict;

	if (skb->protocol != htons(ETH_P_IP) || skb->len < RXE_BTH_BYTES)
		return false;
	if (bth_qpn(pkt) != IB_MULTICAST_QPN)
		return true;
	/* The copy of its own broadcast shares the bytes that are still to leave. */
	if (ntohl(ip_hdr(skb)->saddr) == strict->address)
		return false;
	bth_set_qpn(pkt, READ_ONCE(strict->multicast_qpn));
	return true;
}

/* rxe completes a receive while its last packet heads the queue. */
void strict_infiniband_received(struct rxe_qp *qp, struct ib_wc *wc)
{
	wc->wc_flags &= ~(IB_WC_GRH | IB_WC_WITH_NETWORK_HDR_TYPE);
	wc->slid = (u16)ntohl(ip_hdr(skb_peek(&qp->req_pkts))->saddr);
}
