/* SPDX-License-Identifier: GPL-2.0 */
/* What bindgen reads. bindgen_parameters says what it keeps. */

#include <rdma/ib_cache.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

#include "faults.h"
#include "helpers.h"
#include "lnet_host.h"
#include "params.h"
#include "trace.h"
