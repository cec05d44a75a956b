/* SPDX-License-Identifier: GPL-2.0 */
/* What tally.c needs of QEMU's plugin interface, for which Debian ships no header, and of GLib. */
#ifndef PLUGIN_H
#define PLUGIN_H

#include <stddef.h>
#include <stdint.h>

struct array {
	void *data;
	unsigned int length;
};

struct cpu_register {
	void *handle;
	const char *name, *feature;
};

enum { CALLBACK_READS_REGISTERS = 1 };

struct array *g_byte_array_new(void);
struct array *g_byte_array_set_size(struct array *array, unsigned int length);
struct array *qemu_plugin_get_registers(void);
int qemu_plugin_read_register(void *handle, struct array *bytes);
void qemu_plugin_register_vcpu_init_cb(uint64_t id, void (*started)(uint64_t, unsigned int));
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*translated)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *tb, void (*run)(unsigned int, void *), int flags,
					  void *data);
uint64_t qemu_plugin_tb_vaddr(const void *tb);
size_t qemu_plugin_tb_n_insns(const void *tb);

#endif
