/* SPDX-License-Identifier: GPL-2.0 */
/* Lustre's installed headers include this one, and do not come with it. */
#include <net/genetlink.h>
