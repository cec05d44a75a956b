// SPDX-License-Identifier: GPL-2.0
/*
 * Notes which function runs, at steps of the guest's clock. Writing the step
 * in nanoseconds to "step" starts afresh, and 0 stops.
 */

#include "has_kernel.h"
#include "yardstick.h"

#include <linux/hrtimer.h>
#include <linux/ptrace.h>
#include <linux/sched.h>
#include <linux/seq_file.h>

#include <asm/irq_regs.h>

static unsigned long samples[20000];
static unsigned int taken;
static struct hrtimer timer;
static ktime_t step;

static enum hrtimer_restart sample(struct hrtimer *unused)
{
	struct pt_regs *regs = get_irq_regs();
	bool idle = is_idle_task(current) && !softirq_count();

	if (regs && !user_mode(regs) && !idle)
		samples[taken++] = instruction_pointer(regs);
	hrtimer_forward_now(&timer, step);
	return taken < ARRAY_SIZE(samples) ? HRTIMER_RESTART : HRTIMER_NORESTART;
}

static int set_step(void *unused, u64 nanoseconds)
{
	hrtimer_cancel(&timer);
	if (nanoseconds) {
		taken = 0;
		step = ns_to_ktime(nanoseconds);
		hrtimer_start(&timer, step, HRTIMER_MODE_REL_HARD);
	}
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(step_fops, NULL, set_step, "%llu\n");

static int samples_show(struct seq_file *file, void *unused)
{
	for (unsigned int i = 0; i < taken; i++)
		seq_printf(file, "%ps\n", (void *)samples[i]);
	return 0;
}

static int samples_open(struct inode *inode, struct file *file)
{
	return single_open_size(file, samples_show, NULL, SZ_4M);
}

static const struct file_operations samples_fops = {
	.owner = THIS_MODULE,
	.open = samples_open,
	.read = seq_read,
	.release = single_release,
};

void sampler_start(struct dentry *directory)
{
#ifdef HAS_HRTIMER_SETUP
	hrtimer_setup(&timer, sample, CLOCK_MONOTONIC, HRTIMER_MODE_REL_HARD);
#else
	hrtimer_init(&timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_HARD);
	timer.function = sample;
#endif
	debugfs_create_file_unsafe("step", 0200, directory, NULL, &step_fops);
	debugfs_create_file("samples", 0400, directory, NULL, &samples_fops);
}

void sampler_stop(void)
{
	hrtimer_cancel(&timer);
}
