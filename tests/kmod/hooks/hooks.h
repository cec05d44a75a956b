/* SPDX-License-Identifier: GPL-2.0 */
/* What the Rust in this directory uses of its C. */
#ifndef _KO2IBLND_HOOKS_H
#define _KO2IBLND_HOOKS_H

#include <linux/types.h>

struct device;
struct ib_device;

enum { KO2IBLND_FAULT_POINTS = 32 };

void ko2iblnd_faults_init(void);
void ko2iblnd_faults_exit(void);
void ko2iblnd_fault_add(unsigned int number, const char *name);
bool ko2iblnd_fault_strikes(unsigned int number, const char *file, int len,
			    u32 line);
u32 ko2iblnd_fault_value(unsigned int number);
void ko2iblnd_fault_spin(unsigned int number);
/* Arms the point if the parameter test_jitter asks for that. */
void ko2iblnd_fault_start_jitter(unsigned int number);

struct ko2iblnd_test_params {
	int swap_bytes;
	int stale_key;
	unsigned int fmr_fragments;
	int dma_device;
	unsigned int qp_limit;
	int region_limit;
	unsigned int jitter;
};

extern struct ko2iblnd_test_params ko2iblnd_test_params;

/* The device in the class "infiniband". */
struct device *ko2iblnd_test_class_device(struct ib_device *device);

#endif /* _KO2IBLND_HOOKS_H */
