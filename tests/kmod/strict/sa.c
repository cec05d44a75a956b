// SPDX-License-Identifier: GPL-2.0
/*
 * A stand-in for the subnet administrator. Each port takes itself for the subnet manager's, so a
 * query comes back to it, and is turned into its answer on the way.
 */

#include <rdma/ib_sa.h>

#include "strict.h"

/* 4.096 us times two to this power, as the connection manager assumes of RoCE. */
#define PACKET_LIFETIME 16

struct member_record {
	union ib_gid group, port;
	__be32 qkey;
	__be16 lid;
	u8 mtu, traffic_class;
	__be16 pkey;
	u8 rate, lifetime;
} __packed;

static void answer_path(void *record)
{
	struct sa_path_rec path = { .rec_type = SA_PATH_REC_TYPE_IB };

	ib_sa_unpack_path(record, &path);
	sa_path_set_slid(&path, (u16)be64_to_cpu(path.sgid.global.interface_id));
	sa_path_set_dlid(&path, (u16)be64_to_cpu(path.dgid.global.interface_id));
	path.reversible = 1;
	path.mtu_selector = IB_SA_EQ;
	path.mtu = IB_MTU_4096;
	path.rate_selector = IB_SA_EQ;
	path.rate = IB_RATE_100_GBPS;
	path.packet_life_time_selector = IB_SA_EQ;
	path.packet_life_time = PACKET_LIFETIME;
	ib_sa_pack_path(&path, record);
	atomic_inc(&strict_controls.path_queries);
}

static void answer_join(struct member_record *member)
{
	member->qkey = cpu_to_be32(0xb1b);
	member->lid = IB_MULTICAST_LID_BASE;
	member->mtu = IB_SA_EQ << 6 | IB_MTU_2048;
	member->rate = IB_SA_EQ << 6 | IB_RATE_100_GBPS;
	member->lifetime = IB_SA_EQ << 6 | PACKET_LIFETIME;
}

/* Says whether there is an answer. */
bool strict_sa_answer(void *datagram)
{
	struct ib_sa_mad *mad = datagram;
	struct ib_mad_hdr *header = &mad->mad_hdr;

	if (READ_ONCE(strict_controls.sa_silent))
		return false;
	if (header->attr_id == cpu_to_be16(IB_SA_ATTR_PATH_REC))
		answer_path(mad->data);
	else if (header->attr_id == cpu_to_be16(IB_SA_ATTR_MC_MEMBER_REC))
		answer_join((struct member_record *)mad->data);
	if (header->method == IB_MGMT_METHOD_SET)
		header->method = IB_MGMT_METHOD_GET;
	header->method |= IB_MGMT_METHOD_RESP;
	return true;
}
