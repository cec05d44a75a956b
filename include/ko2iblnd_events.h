/* SPDX-License-Identifier: GPL-2.0 */
/* The tracepoints. include/trace.h has the functions that fire them. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM ko2iblnd

#if !defined(_KO2IBLND_TRACE_EVENTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define _KO2IBLND_TRACE_EVENTS_H

#include <linux/tracepoint.h>

#include "trace.h"

#define NID_FORMAT "%u.%u.%u.%u@o2ib%u"
#define NID_FIELDS(nid) \
	(u8)((nid) >> 24), (u8)((nid) >> 16), (u8)((nid) >> 8), (u8)(nid), \
	(u16)((nid) >> 32)

TRACE_EVENT(ko2iblnd_ni,
	TP_PROTO(u64 nid, struct helper_text state),
	TP_ARGS(nid, state),
	TP_STRUCT__entry(
		__field(u64, nid)
		__string_len(state, state.start, state.len)
	),
	TP_fast_assign(
		__entry->nid = nid;
		__assign_str(state);
	),
	TP_printk("nid=" NID_FORMAT " state=%s", NID_FIELDS(__entry->nid),
		  __get_str(state))
);

DECLARE_EVENT_CLASS(ko2iblnd_conn,
	TP_PROTO(const struct helper_trace_conn *conn, struct helper_text text),
	TP_ARGS(conn, text),
	TP_STRUCT__entry(
		__field(u64, local)
		__field(u64, peer)
		__field(u32, conn)
		__string_len(text, text.start, text.len)
	),
	TP_fast_assign(
		__entry->local = conn->local;
		__entry->peer = conn->peer;
		__entry->conn = conn->number;
		__assign_str(text);
	),
	TP_printk("conn=%u local=" NID_FORMAT " peer=" NID_FORMAT " %s",
		  __entry->conn, NID_FIELDS(__entry->local),
		  NID_FIELDS(__entry->peer), __get_str(text))
);

DEFINE_EVENT(ko2iblnd_conn, ko2iblnd_phase,
	TP_PROTO(const struct helper_trace_conn *conn, struct helper_text text),
	TP_ARGS(conn, text)
);

DEFINE_EVENT(ko2iblnd_conn, ko2iblnd_close,
	TP_PROTO(const struct helper_trace_conn *conn, struct helper_text text),
	TP_ARGS(conn, text)
);

DECLARE_EVENT_CLASS(ko2iblnd_message,
	TP_PROTO(const struct helper_trace_conn *conn, struct helper_text type,
		 u8 credits),
	TP_ARGS(conn, type, credits),
	TP_STRUCT__entry(
		__field(u64, peer)
		__field(u32, conn)
		__field(u8, credits)
		__string_len(type, type.start, type.len)
	),
	TP_fast_assign(
		__entry->peer = conn->peer;
		__entry->conn = conn->number;
		__entry->credits = credits;
		__assign_str(type);
	),
	TP_printk("conn=%u peer=" NID_FORMAT " type=%s credits=%u",
		  __entry->conn, NID_FIELDS(__entry->peer), __get_str(type),
		  __entry->credits)
);

DEFINE_EVENT(ko2iblnd_message, ko2iblnd_send,
	TP_PROTO(const struct helper_trace_conn *conn, struct helper_text type,
		 u8 credits),
	TP_ARGS(conn, type, credits)
);

DEFINE_EVENT(ko2iblnd_message, ko2iblnd_receive,
	TP_PROTO(const struct helper_trace_conn *conn, struct helper_text type,
		 u8 credits),
	TP_ARGS(conn, type, credits)
);

TRACE_EVENT(ko2iblnd_transfer,
	TP_PROTO(const struct helper_trace_conn *conn, int result, u32 health),
	TP_ARGS(conn, result, health),
	TP_STRUCT__entry(
		__field(u64, peer)
		__field(u32, conn)
		__field(int, result)
		__field(u32, health)
	),
	TP_fast_assign(
		__entry->peer = conn->peer;
		__entry->conn = conn->number;
		__entry->result = result;
		__entry->health = health;
	),
	TP_printk("conn=%u peer=" NID_FORMAT " result=%d health=%u",
		  __entry->conn, NID_FIELDS(__entry->peer), __entry->result,
		  __entry->health)
);

#endif /* _KO2IBLND_TRACE_EVENTS_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE ko2iblnd_events
#include <trace/define_trace.h>
