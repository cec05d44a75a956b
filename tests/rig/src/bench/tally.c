// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin that charges each kernel instruction of an x86-64 guest with one CPU to the module
 * that caused it. Documentation/performance.md gives the rules.
 *
 * Its only argument is "out=FILE". tally.rs reads the counts in that file, and writes the map.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "plugin.h"

int qemu_plugin_version = 2;

/* tally.rs has the same kinds, and the same layout of the file. */
enum kind {
	CORE,
	DRIVER,
	LNET,
	OTHER_MODULE,
	/* The benchmark's own module, which is neither charged nor an owner. */
	INSTRUMENT,
	/* The loop of a kworker. */
	WORKER,
	/* The first instruction of each of these. */
	WORK_ITEM,
	WAKE_UP,
	SWITCH,
	INTERRUPT,
	RETURN,
};

enum { OWNERS = OTHER_MODULE + 1, MARKS = 256, BLOCKS = 1 << 22 };
enum { DEPTH = 8, PENDING = 4096, TASKS = 1 << 16 };

struct block {
	uint64_t address, length;
	/* Its instructions that were charged to the driver. */
	uint64_t charged;
	/* The instructions of the core kernel that this block of the driver's caused. */
	uint64_t caused;
	uint32_t generation, kind;
};

static struct {
	/* The reader raises it once it has written the marks. */
	uint64_t generation;
	uint64_t block_count;
	uint64_t own[OWNERS], caused[OWNERS];
	/* In ascending order. Each kind holds up to the next mark, and address 0 ends the list. */
	struct { uint64_t address, kind; } marks[MARKS];
	struct block blocks[BLOCKS];
} *tally;

/* The task that runs, and each interrupt above it. */
static struct context {
	/* The last block of a module. While there is none, blocks are pending. */
	struct block *owner;
	unsigned int count;
	struct block *pending[PENDING];
} stack[DEPTH], *top = stack;

/* A task takes the place of any other with the same hash. */
static struct task {
	uint64_t address;
	struct block *waker;
} tasks[TASKS];

static uint64_t current;
static void *first_argument, *second_argument;
static struct array *register_bytes;

static uint64_t hash(uint64_t value)
{
	return value * 0x9e3779b97f4a7c15 >> 32;
}

static uint64_t read_register(void *handle)
{
	uint64_t value;

	g_byte_array_set_size(register_bytes, 0);
	if (qemu_plugin_read_register(handle, register_bytes) != sizeof(value))
		abort();
	memcpy(&value, register_bytes->data, sizeof(value));
	return value;
}

static void classify(struct block *block)
{
	block->generation = tally->generation;
	block->kind = CORE;
	for (int i = 0; i < MARKS && tally->marks[i].address; i++)
		if (tally->marks[i].address <= block->address)
			block->kind = tally->marks[i].kind;
}

static void charge(struct block *owner, struct block *block)
{
	/* A waker's module may have gone since. */
	if (owner->kind >= OWNERS)
		return;
	tally->caused[owner->kind] += block->length;
	if (owner->kind == DRIVER) {
		block->charged += block->length;
		owner->caused += block->length;
	}
}

static void claim(struct block *owner)
{
	top->owner = owner;
	while (top->count)
		charge(owner, top->pending[--top->count]);
}

static void enter(struct context *context)
{
	top = context;
	top->owner = NULL;
	top->count = 0;
}

static void note_waker(uint64_t task)
{
	tasks[hash(task) % TASKS] = (struct task){ task, top->owner };
}

static void claim_for_waker(void)
{
	struct task *task = &tasks[hash(current) % TASKS];

	if (task->address == current && task->waker)
		claim(task->waker);
}

static void run(unsigned int cpu, void *data)
{
	struct block *block = data;

	if (block->generation != tally->generation)
		classify(block);

	switch (block->kind) {
	case DRIVER:
	case LNET:
	case OTHER_MODULE:
		claim(block);
		tally->own[block->kind] += block->length;
		if (block->kind == DRIVER)
			block->charged += block->length;
		return;
	case INSTRUMENT:
		return;
	case WORKER:
		claim_for_waker();
		break;
	case WORK_ITEM:
		top->owner = NULL;
		break;
	case WAKE_UP:
		note_waker(read_register(first_argument));
		break;
	case SWITCH:
		current = read_register(second_argument);
		enter(stack);
		break;
	case INTERRUPT:
		if (top < stack + DEPTH - 1)
			enter(top + 1);
		break;
	case RETURN:
		if (top > stack)
			top--;
		return;
	}

	if (top->owner) {
		charge(top->owner, block);
		return;
	}
	/* So long a stretch is not on the way to a module. */
	if (top->count == PENDING)
		top->count = 0;
	top->pending[top->count++] = block;
}

/* QEMU translates the same block many times. */
static struct block *find_block(uint64_t address, uint64_t length)
{
	static struct block *known[2 * BLOCKS];
	uint64_t slot = hash(address + (length << 40)) % (2 * BLOCKS);

	for (; known[slot]; slot = (slot + 1) % (2 * BLOCKS))
		if (known[slot]->address == address && known[slot]->length == length)
			return known[slot];

	if (tally->block_count == BLOCKS) {
		fputs("tally: too many blocks\n", stderr);
		abort();
	}
	known[slot] = &tally->blocks[tally->block_count];
	*known[slot] = (struct block){ .address = address, .length = length };
	tally->block_count++;
	return known[slot];
}

static void translated(uint64_t id, void *tb)
{
	uint64_t address = qemu_plugin_tb_vaddr(tb);

	if (address >> 63)
		qemu_plugin_register_vcpu_tb_exec_cb(tb, run, CALLBACK_READS_REGISTERS,
						     find_block(address, qemu_plugin_tb_n_insns(tb)));
}

static void started(uint64_t id, unsigned int cpu)
{
	struct array *registers = qemu_plugin_get_registers();
	struct cpu_register *all = registers->data;

	register_bytes = g_byte_array_new();
	for (unsigned int i = 0; i < registers->length; i++) {
		if (!strcmp(all[i].name, "rdi"))
			first_argument = all[i].handle;
		if (!strcmp(all[i].name, "rsi"))
			second_argument = all[i].handle;
	}
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	int file;

	if (argc != 1 || strncmp(argv[0], "out=", strlen("out=")))
		return -1;
	file = open(argv[0] + strlen("out="), O_RDWR | O_CREAT | O_TRUNC, 0600);
	if (file < 0 || ftruncate(file, sizeof(*tally)))
		return -1;
	tally = mmap(NULL, sizeof(*tally), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	close(file);
	if (tally == MAP_FAILED)
		return -1;
	qemu_plugin_register_vcpu_init_cb(id, started);
	qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
	return 0;
}
