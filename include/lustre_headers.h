/* SPDX-License-Identifier: GPL-2.0 */
/* LNet's headers, which moved after Lustre 2.17.0. */
#ifndef _KO2IBLND_LUSTRE_HEADERS_H
#define _KO2IBLND_LUSTRE_HEADERS_H

#include <linux/libcfs/libcfs.h>

#if __has_include("linux/lnet/lib-lnet.h")
#include <linux/lnet/lib-lnet.h>
#include <linux/lnet/lnet_rdma.h>
#else
#include <lnet/lib-lnet.h>
#include <lnet/lnet_rdma.h>
#endif

#endif /* _KO2IBLND_LUSTRE_HEADERS_H */
