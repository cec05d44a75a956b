/* SPDX-License-Identifier: GPL-2.0 */
/* Fault points, which only a build with test hooks has. */
#ifndef _KO2IBLND_FAULTS_H
#define _KO2IBLND_FAULTS_H

#ifdef KO2IBLND_TEST_HOOKS
#include <linux/types.h>

enum { KO2IBLND_FAULT_POINTS = 32 };

void ko2iblnd_faults_init(void);
void ko2iblnd_faults_exit(void);
void ko2iblnd_fault_add(unsigned int number, const char *name);
bool ko2iblnd_fault_strikes(unsigned int number, const char *file, int len,
			    u32 line);
u32 ko2iblnd_fault_value(unsigned int number);
#endif

#endif /* _KO2IBLND_FAULTS_H */
