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

#ifndef KO2IBLND_NID_SIZE
/* A NID is text, so that a filter can name it as LNet does. */
#define KO2IBLND_NID_SIZE sizeof("255.255.255.255@o2ib65535")

static inline void ko2iblnd_format_nid(char *to, u64 nid)
{
	__be32 address = cpu_to_be32(nid);
	u16 net = nid >> 32;

	if (net)
		snprintf(to, KO2IBLND_NID_SIZE, "%pI4@o2ib%u", &address, net);
	else
		snprintf(to, KO2IBLND_NID_SIZE, "%pI4@o2ib", &address);
}
#endif

TRACE_EVENT(ko2iblnd_ni,
	TP_PROTO(u64 nid, const struct helper_text *state),
	TP_ARGS(nid, state),
	TP_STRUCT__entry(
		__array(char, nid, KO2IBLND_NID_SIZE)
		__dynamic_array(char, state, state->len + 1)
	),
	TP_fast_assign(
		ko2iblnd_format_nid(__entry->nid, nid);
		ko2iblnd_copy_text(__get_str(state), state);
	),
	TP_printk("nid=%s state=%s", __entry->nid, __get_str(state))
);

TRACE_EVENT(ko2iblnd_phase,
	TP_PROTO(const struct helper_trace_conn *conn, const struct helper_text *text),
	TP_ARGS(conn, text),
	TP_STRUCT__entry(
		__field(u32, conn)
		__array(char, local, KO2IBLND_NID_SIZE)
		__array(char, peer, KO2IBLND_NID_SIZE)
		__dynamic_array(char, text, text->len + 1)
	),
	TP_fast_assign(
		__entry->conn = conn->number;
		ko2iblnd_format_nid(__entry->local, conn->local);
		ko2iblnd_format_nid(__entry->peer, conn->peer);
		ko2iblnd_copy_text(__get_str(text), text);
	),
	TP_printk("conn=%u local=%s peer=%s %s", __entry->conn, __entry->local,
		  __entry->peer, __get_str(text))
);

TRACE_EVENT(ko2iblnd_close,
	TP_PROTO(const struct helper_trace_conn *conn, const struct helper_text *code,
		 const struct helper_text *text),
	TP_ARGS(conn, code, text),
	TP_STRUCT__entry(
		__field(u32, conn)
		__array(char, local, KO2IBLND_NID_SIZE)
		__array(char, peer, KO2IBLND_NID_SIZE)
		__dynamic_array(char, code, code->len + 1)
		__dynamic_array(char, text, text->len + 1)
	),
	TP_fast_assign(
		__entry->conn = conn->number;
		ko2iblnd_format_nid(__entry->local, conn->local);
		ko2iblnd_format_nid(__entry->peer, conn->peer);
		ko2iblnd_copy_text(__get_str(code), code);
		ko2iblnd_copy_text(__get_str(text), text);
	),
	TP_printk("conn=%u local=%s peer=%s %s [%s]", __entry->conn, __entry->local,
		  __entry->peer, __get_str(text), __get_str(code))
);

DECLARE_EVENT_CLASS(ko2iblnd_message,
	TP_PROTO(const struct helper_trace_conn *conn, const struct helper_text *type,
		 const struct helper_trace_subject *subject, u8 credits),
	TP_ARGS(conn, type, subject, credits),
	TP_STRUCT__entry(
		__field(u64, cookie)
		__field(u32, size)
		__field(u32, conn)
		__field(u8, credits)
		__array(char, peer, KO2IBLND_NID_SIZE)
		__dynamic_array(char, type, type->len + 1)
	),
	TP_fast_assign(
		__entry->cookie = subject->cookie;
		__entry->size = subject->size;
		__entry->conn = conn->number;
		__entry->credits = credits;
		ko2iblnd_format_nid(__entry->peer, conn->peer);
		ko2iblnd_copy_text(__get_str(type), type);
	),
	TP_printk("conn=%u peer=%s type=%s credits=%u cookie=0x%llx size=%u",
		  __entry->conn, __entry->peer, __get_str(type), __entry->credits,
		  __entry->cookie, __entry->size)
);

DEFINE_EVENT(ko2iblnd_message, ko2iblnd_send,
	TP_PROTO(const struct helper_trace_conn *conn, const struct helper_text *type,
		 const struct helper_trace_subject *subject, u8 credits),
	TP_ARGS(conn, type, subject, credits)
);

DEFINE_EVENT(ko2iblnd_message, ko2iblnd_receive,
	TP_PROTO(const struct helper_trace_conn *conn, const struct helper_text *type,
		 const struct helper_trace_subject *subject, u8 credits),
	TP_ARGS(conn, type, subject, credits)
);

TRACE_EVENT(ko2iblnd_transfer,
	TP_PROTO(const struct helper_trace_conn *conn,
		 const struct helper_trace_subject *subject, int result, u32 health),
	TP_ARGS(conn, subject, result, health),
	TP_STRUCT__entry(
		__field(u64, cookie)
		__field(u32, size)
		__field(u32, conn)
		__field(int, result)
		__field(u32, health)
		__array(char, peer, KO2IBLND_NID_SIZE)
	),
	TP_fast_assign(
		__entry->cookie = subject->cookie;
		__entry->size = subject->size;
		__entry->conn = conn->number;
		__entry->result = result;
		__entry->health = health;
		ko2iblnd_format_nid(__entry->peer, conn->peer);
	),
	/* The names are those of "lnetctl stats show". */
	TP_printk("conn=%u peer=%s result=%d health=%s cookie=0x%llx size=%u",
		  __entry->conn, __entry->peer, __entry->result,
		  __print_symbolic(__entry->health,
				   { 0, "ok" },
				   { 2, "local_dropped" },
				   { 5, "local_error" },
				   { 6, "local_timeout" },
				   { 7, "remote_error" },
				   { 8, "remote_dropped" },
				   { 9, "remote_timeout" },
				   { 10, "network_timeout" }),
		  __entry->cookie, __entry->size)
);

#endif /* _KO2IBLND_TRACE_EVENTS_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE ko2iblnd_events
#include <trace/define_trace.h>
