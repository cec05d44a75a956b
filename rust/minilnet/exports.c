// SPDX-License-Identifier: GPL-2.0
/* Exports the functions that host.rs defines. */

#include <linux/export.h>

#include "lnet_host.h"

EXPORT_SYMBOL_GPL(lnh_setup);
EXPORT_SYMBOL_GPL(lnh_register);
EXPORT_SYMBOL_GPL(lnh_unregister);
EXPORT_SYMBOL_GPL(lnh_default_timeout);
EXPORT_SYMBOL_GPL(lnh_cpt_count);
EXPORT_SYMBOL_GPL(lnh_cpt_cpus);
EXPORT_SYMBOL_GPL(lnh_ni_bind);
EXPORT_SYMBOL_GPL(lnh_ni_get_tunables);
EXPORT_SYMBOL_GPL(lnh_ni_set_tunables);
EXPORT_SYMBOL_GPL(lnh_ni_nid);
EXPORT_SYMBOL_GPL(lnh_ni_net);
EXPORT_SYMBOL_GPL(lnh_ni_has_cpt);
EXPORT_SYMBOL_GPL(lnh_ni_cpt_of);
EXPORT_SYMBOL_GPL(lnh_ni_conns_per_peer);
EXPORT_SYMBOL_GPL(lnh_ni_peer_down);
EXPORT_SYMBOL_GPL(lnh_parse);
EXPORT_SYMBOL_GPL(lnh_msg_describe);
EXPORT_SYMBOL_GPL(lnh_msg_header);
EXPORT_SYMBOL_GPL(lnh_msg_scratch);
EXPORT_SYMBOL_GPL(lnh_msg_create_reply);
EXPORT_SYMBOL_GPL(lnh_msg_set_reply_len);
EXPORT_SYMBOL_GPL(lnh_msg_finalize);
