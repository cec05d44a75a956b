/* SPDX-License-Identifier: GPL-2.0 */
/* What bindgen reads. bindgen_parameters says what it keeps. */

#include "build.h"
#include "helpers.h"
#include "lnet_host.h"
#include "params.h"
#include "rdma_helpers.h"
#include "trace.h"

#ifdef KO2IBLND_TEST_HOOKS
#include "../tests/kmod/hooks/hooks.h"
#endif
