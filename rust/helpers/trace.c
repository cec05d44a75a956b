// SPDX-License-Identifier: GPL-2.0
/* The tracepoints' definitions. */

#define CREATE_TRACE_POINTS
#include "ko2iblnd_events.h"

void helper_trace_ni(u64 nid, struct helper_text state)
{
	trace_ko2iblnd_ni(nid, &state);
}

void helper_trace_phase(const struct helper_trace_conn *conn,
			struct helper_text phase)
{
	trace_ko2iblnd_phase(conn, &phase);
}

void helper_trace_close(const struct helper_trace_conn *conn,
			struct helper_text code, struct helper_text cause)
{
	trace_ko2iblnd_close(conn, &code, &cause);
}

bool helper_trace_messages_enabled(void)
{
	return trace_ko2iblnd_send_enabled() || trace_ko2iblnd_receive_enabled() ||
	       trace_ko2iblnd_transfer_enabled();
}

void helper_trace_send(const struct helper_trace_conn *conn,
		       struct helper_text type,
		       struct helper_trace_subject subject, u8 credits)
{
	trace_ko2iblnd_send(conn, &type, &subject, credits);
}

void helper_trace_receive(const struct helper_trace_conn *conn,
			  struct helper_text type,
			  struct helper_trace_subject subject, u8 credits)
{
	trace_ko2iblnd_receive(conn, &type, &subject, credits);
}

void helper_trace_transfer(const struct helper_trace_conn *conn,
			   struct helper_trace_subject subject, int result,
			   u32 health)
{
	trace_ko2iblnd_transfer(conn, &subject, result, health);
}
