// SPDX-License-Identifier: GPL-2.0
/* Kernel threads, their lock, and interrupting their sleep. */

#include <linux/kthread.h>
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <linux/sched/task.h>

#include "has_kernel.h"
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

void helper_thread_wake(struct task_struct *thread)
{
	wake_up_process(thread);
}

bool helper_thread_is_runnable(struct task_struct *thread)
{
#ifdef HAS_TASK_IS_RUNNING
	return task_is_running(thread);
#else
	return READ_ONCE(thread->state) == TASK_RUNNING;
#endif
}

struct task_struct *helper_thread_enter(const struct cpumask *cpus)
{
	/* If none of them is online, it runs anywhere. */
	set_cpus_allowed_ptr(current, cpus);
	return current;
}

void helper_thread_prepare_to_sleep(void)
{
	set_current_state(TASK_IDLE);
}

bool helper_thread_sleep(void)
{
	if (!kthread_should_stop())
		schedule();
	__set_current_state(TASK_RUNNING);
	return !kthread_should_stop();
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

void helper_interrupt_raise(struct helper_interrupt *interrupt)
{
	unsigned long flags;

	spin_lock_irqsave(&interrupt->lock, flags);
	interrupt->raised = true;
	if (interrupt->thread)
		helper_timer_reduce(&interrupt->timer, GRACE_MSECS);
	spin_unlock_irqrestore(&interrupt->lock, flags);
}

static void interrupt_expired(struct timer_list *timer)
{
	struct helper_interrupt *interrupt =
		container_of(timer, struct helper_interrupt, timer);
	unsigned long flags;

	spin_lock_irqsave(&interrupt->lock, flags);
	if (interrupt->thread)
		send_sig(SIGINT, interrupt->thread, 1);
	spin_unlock_irqrestore(&interrupt->lock, flags);
}

void helper_interrupt_init(struct helper_interrupt *interrupt)
{
	spin_lock_init(&interrupt->lock);
	timer_setup(&interrupt->timer, interrupt_expired, 0);
	interrupt->thread = NULL;
	interrupt->raised = false;
}

void helper_interrupt_begin(struct helper_interrupt *interrupt,
			    unsigned int msecs)
{
	/* A process's signals are its own. */
	if (!(current->flags & PF_KTHREAD))
		return;

	allow_signal(SIGINT);
	spin_lock_irq(&interrupt->lock);
	interrupt->thread = current;
	helper_timer_reduce(&interrupt->timer,
			    interrupt->raised ? GRACE_MSECS : msecs);
	spin_unlock_irq(&interrupt->lock);
}

void helper_interrupt_end(struct helper_interrupt *interrupt)
{
	if (!(current->flags & PF_KTHREAD))
		return;

	spin_lock_irq(&interrupt->lock);
	interrupt->thread = NULL;
	spin_unlock_irq(&interrupt->lock);
	helper_timer_shutdown_sync(&interrupt->timer);
	/* This also discards one that is pending. */
	disallow_signal(SIGINT);
}
