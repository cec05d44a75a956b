/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Functions that fire the tracepoints, which Rust cannot reach in an external
 * module. They may be called in any context.
 */
#ifndef _KO2IBLND_TRACE_H
#define _KO2IBLND_TRACE_H

#include <linux/types.h>

/* A string without a terminator. */
struct helper_text {
	const char *start;
	size_t len;
};

struct helper_trace_conn {
	u64 local;
	u64 peer;
	u32 number;
};

struct helper_trace_subject {
	u64 cookie;
	u32 size;
};

void helper_trace_ni(u64 nid, struct helper_text state);
void helper_trace_phase(const struct helper_trace_conn *conn,
			struct helper_text phase);
void helper_trace_close(const struct helper_trace_conn *conn,
			struct helper_text code, struct helper_text cause);
/* Whether any of the next three would record something. */
bool helper_trace_messages_enabled(void);
void helper_trace_send(const struct helper_trace_conn *conn,
		       struct helper_text type,
		       struct helper_trace_subject subject, u8 credits);
void helper_trace_receive(const struct helper_trace_conn *conn,
			  struct helper_text type,
			  struct helper_trace_subject subject, u8 credits);
/* @result is the bytes that moved by RDMA, or a negative errno. */
void helper_trace_transfer(const struct helper_trace_conn *conn,
			   struct helper_trace_subject subject, int result,
			   u32 health);

#endif /* _KO2IBLND_TRACE_H */
