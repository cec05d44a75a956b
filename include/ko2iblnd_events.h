/* SPDX-License-Identifier: GPL-2.0 */
/* The tracepoints. include/trace.h has the functions that fire them. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM ko2iblnd

#if !defined(_KO2IBLND_TRACE_EVENTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define _KO2IBLND_TRACE_EVENTS_H

#include <linux/tracepoint.h>

#include "trace.h"

/* The kernel's macros for a string with a length are young, and keep changing. */
#define ko2iblnd_copy_text(to, text) \
	(((char *)memcpy(to, (text)->start, (text)->len))[(text)->len] = '\0')

TRACE_EVENT(ko2iblnd_ni,
	TP_PROTO(u64 nid, const struct helper_text *state),
	TP_ARGS(nid, state),
	TP_STRUCT__entry(
		__field(__be32, nid)
		__field(u16, nid_net)
		__dynamic_array(char, state, state->len + 1)
	),
	TP_fast_assign(
		__entry->nid = cpu_to_be32(nid);
		__entry->nid_net = nid >> 32;
		ko2iblnd_copy_text(__get_str(state), state);
	),
	TP_printk("nid=%pI4@o2ib%u state=%s", &__entry->nid, __entry->nid_net,
		  __get_str(state))
);

DECLARE_EVENT_CLASS(ko2iblnd_conn,
	TP_PROTO(const struct helper_trace_conn *conn, const struct helper_text *text),
	TP_ARGS(conn, text),
	TP_STRUCT__entry(
		__field(__be32, local)
		__field(u16, local_net)
		__field(__be32, peer)
		__field(u16, peer_net)
		__field(u32, conn)
		__dynamic_array(char, text, text->len + 1)
	),
	TP_fast_assign(
		__entry->local = cpu_to_be32(conn->local);
		__entry->local_net = conn->local >> 32;
		__entry->peer = cpu_to_be32(conn->peer);
		__entry->peer_net = conn->peer >> 32;
		__entry->conn = conn->number;
		ko2iblnd_copy_text(__get_str(text), text);
	),
	TP_printk("conn=%u local=%pI4@o2ib%u peer=%pI4@o2ib%u %s",
		  __entry->conn, &__entry->local, __entry->local_net,
		  &__entry->peer, __entry->peer_net, __get_str(text))
);

DEFINE_EVENT(ko2iblnd_conn, ko2iblnd_phase,
	TP_PROTO(const struct helper_trace_conn *conn, const struct helper_text *text),
	TP_ARGS(conn, text)
);

DEFINE_EVENT(ko2iblnd_conn, ko2iblnd_close,
	TP_PROTO(const struct helper_trace_conn *conn, const struct helper_text *text),
	TP_ARGS(conn, text)
);

DECLARE_EVENT_CLASS(ko2iblnd_message,
	TP_PROTO(const struct helper_trace_conn *conn, const struct helper_text *type,
		 u8 credits),
	TP_ARGS(conn, type, credits),
	TP_STRUCT__entry(
		__field(__be32, peer)
		__field(u16, peer_net)
		__field(u32, conn)
		__field(u8, credits)
		__dynamic_array(char, type, type->len + 1)
	),
	TP_fast_assign(
		__entry->peer = cpu_to_be32(conn->peer);
		__entry->peer_net = conn->peer >> 32;
		__entry->conn = conn->number;
		__entry->credits = credits;
		ko2iblnd_copy_text(__get_str(type), type);
	),
	TP_printk("conn=%u peer=%pI4@o2ib%u type=%s credits=%u",
		  __entry->conn, &__entry->peer, __entry->peer_net,
		  __get_str(type), __entry->credits)
);

DEFINE_EVENT(ko2iblnd_message, ko2iblnd_send,
	TP_PROTO(const struct helper_trace_conn *conn, const struct helper_text *type,
		 u8 credits),
	TP_ARGS(conn, type, credits)
);

DEFINE_EVENT(ko2iblnd_message, ko2iblnd_receive,
	TP_PROTO(const struct helper_trace_conn *conn, const struct helper_text *type,
		 u8 credits),
	TP_ARGS(conn, type, credits)
);

TRACE_EVENT(ko2iblnd_transfer,
	TP_PROTO(const struct helper_trace_conn *conn, int result, u32 health),
	TP_ARGS(conn, result, health),
	TP_STRUCT__entry(
		__field(__be32, peer)
		__field(u16, peer_net)
		__field(u32, conn)
		__field(int, result)
		__field(u32, health)
	),
	TP_fast_assign(
		__entry->peer = cpu_to_be32(conn->peer);
		__entry->peer_net = conn->peer >> 32;
		__entry->conn = conn->number;
		__entry->result = result;
		__entry->health = health;
	),
	TP_printk("conn=%u peer=%pI4@o2ib%u result=%d health=%u",
		  __entry->conn, &__entry->peer, __entry->peer_net,
		  __entry->result, __entry->health)
);

#endif /* _KO2IBLND_TRACE_EVENTS_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE ko2iblnd_events
#include <trace/define_trace.h>
