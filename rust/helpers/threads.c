// SPDX-License-Identifier: GPL-2.0
/* Kernel threads, and a lock for any context. */

#include <linux/kthread.h>
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <linux/sched/task.h>

#include "helpers.h"

void helper_irq_lock_init(struct helper_irq_lock *lock)
{
	spin_lock_init(&lock->lock);
}

unsigned long helper_irq_lock(struct helper_irq_lock *lock)
{
	unsigned long flags;

	spin_lock_irqsave(&lock->lock, flags);
	return flags;
}

void helper_irq_unlock(struct helper_irq_lock *lock, unsigned long flags)
{
	spin_unlock_irqrestore(&lock->lock, flags);
}

struct task_struct *helper_thread_start(int (*function)(void *data), void *data,
					unsigned int number)
{
	struct task_struct *thread;

	thread = kthread_create(function, data, KBUILD_MODNAME "/%u", number);
	if (!IS_ERR(thread)) {
		get_task_struct(thread);
		wake_up_process(thread);
	}
	return thread;
}

void helper_thread_stop(struct task_struct *thread)
{
	kthread_stop(thread);
	put_task_struct(thread);
}

void helper_thread_wake(struct task_struct *thread, int *woken)
{
	if (!xchg(woken, 1))
		wake_up_process(thread);
}

void helper_thread_enter(const struct cpumask *cpus)
{
	/* If none of them is online, it runs anywhere. */
	set_cpus_allowed_ptr(current, cpus);
}

bool helper_thread_wait(int *woken, const struct cpumask *cpus)
{
	for (;;) {
		set_current_state(TASK_IDLE);
		if (READ_ONCE(*woken) || kthread_should_stop())
			break;
		schedule();
	}
	__set_current_state(TASK_RUNNING);
	if (!xchg(woken, 0))
		return false;
	/* The scheduler widens the mask for good when all of its CPUs go offline. */
	if (unlikely(!cpumask_test_cpu(raw_smp_processor_id(), cpus)))
		helper_thread_enter(cpus);
	return true;
}

void helper_cond_resched(void)
{
	cond_resched();
}

/*
 * A connect that is getting through must finish. siw closes its listener when a
 * connection closes before it has been accepted.
 */
#define GRACE_MSECS 1000

struct thread_call {
	void (*function)(void *data);
	void *data;
	struct completion *wait;
	struct completion done;
};

static int thread_function(void *data)
{
	struct thread_call *call = data;

	allow_signal(SIGINT);
	call->function(call->data);
	if (call->wait)
		complete_all(call->wait);
	complete_all(&call->done);
	return 0;
}

int helper_thread_run(void (*function)(void *data), void *data,
		      struct completion *raised, unsigned int msecs)
{
	struct thread_call call = { function, data, raised };
	unsigned long grace = msecs_to_jiffies(GRACE_MSECS);
	struct task_struct *thread;

	init_completion(&call.done);
	thread = kthread_create(thread_function, &call, KBUILD_MODNAME "-call");
	if (IS_ERR(thread))
		return PTR_ERR(thread);
	get_task_struct(thread);
	wake_up_process(thread);

	if (raised && !wait_for_completion_interruptible_timeout(raised, msecs_to_jiffies(msecs)))
		send_sig(SIGINT, thread, 1);
	while (!wait_for_completion_timeout(&call.done, grace))
		if (raised)
			send_sig(SIGINT, thread, 1);

	/* The thread must have left this module's code. */
	kthread_stop(thread);
	put_task_struct(thread);
	return 0;
}
