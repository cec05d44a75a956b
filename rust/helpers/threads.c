// SPDX-License-Identifier: GPL-2.0
/* A lock for any context, parked threads, and threads that make one call. */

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

void helper_park_begin(struct task_struct **place)
{
	WRITE_ONCE(*place, current);
	set_current_state(TASK_IDLE);
}

void helper_park_end(struct task_struct **place, bool sleep)
{
	if (sleep)
		schedule();
	__set_current_state(TASK_RUNNING);
	WRITE_ONCE(*place, NULL);
}

void helper_unpark(struct task_struct **place)
{
	struct task_struct *thread;

	/* A thread is freed only a grace period after it has left its place. */
	rcu_read_lock();
	thread = READ_ONCE(*place);
	if (thread)
		wake_up_process(thread);
	rcu_read_unlock();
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
