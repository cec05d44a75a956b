// SPDX-License-Identifier: GPL-2.0
/* Exports the functions that host.rs defines. */

#include <linux/export.h>

#include "lnet_host.h"

/* The header has the prototype; the definition is in another object. */
#define EXPORT_RUST(function) EXPORT_SYMBOL_GPL(function)

EXPORT_RUST(lnh_setup);
EXPORT_RUST(lnh_register);
EXPORT_RUST(lnh_unregister);
EXPORT_RUST(lnh_default_timeout);
EXPORT_RUST(lnh_debug_log);
EXPORT_RUST(lnh_cpt_count);
EXPORT_RUST(lnh_cpt_cpus);
EXPORT_RUST(lnh_ni_bind);
EXPORT_RUST(lnh_ni_get_tunables);
EXPORT_RUST(lnh_ni_set_tunables);
EXPORT_RUST(lnh_ni_nid);
EXPORT_RUST(lnh_ni_net);
EXPORT_RUST(lnh_ni_has_cpt);
EXPORT_RUST(lnh_ni_cpt_of);
EXPORT_RUST(lnh_ni_conns_per_peer);
EXPORT_RUST(lnh_ni_peer_down);
EXPORT_RUST(lnh_parse);
EXPORT_RUST(lnh_msg_describe);
EXPORT_RUST(lnh_msg_header);
EXPORT_RUST(lnh_msg_scratch);
EXPORT_RUST(lnh_msg_create_reply);
EXPORT_RUST(lnh_msg_set_reply_len);
EXPORT_RUST(lnh_msg_finalize);
EXPORT_RUST(lnh_ni_set_fatal);
EXPORT_RUST(lnh_ni_announce);
EXPORT_RUST(lnh_ni_is_starting);
EXPORT_RUST(lnh_ni_is_deleting);
EXPORT_RUST(lnh_msg_simulated_failure);
EXPORT_RUST(lnh_msg_failover);
EXPORT_RUST(lnh_simulated_short_map);
EXPORT_RUST(lnh_gpu_map);
EXPORT_RUST(lnh_gpu_unmap);
EXPORT_RUST(lnh_gpu_priority);
