// SPDX-License-Identifier: GPL-2.0
/* Commands to the firmware, which take turns, take time and fail. */

#include <linux/delay.h>
#include <linux/semaphore.h>

#include "strict.h"

static struct {
	const char *name;
	atomic_t fail, failed, pending;
	bool hold;
} commands[STRICT_COMMANDS] = {
	[STRICT_ALLOC_PD] = { "alloc_pd" },
	[STRICT_ALLOC_MR] = { "alloc_mr" },
	[STRICT_DEREG_MR] = { "dereg_mr" },
	[STRICT_CREATE_CQ] = { "create_cq" },
	[STRICT_DESTROY_CQ] = { "destroy_cq" },
	[STRICT_CREATE_QP] = { "create_qp" },
	[STRICT_MODIFY_QP] = { "modify_qp" },
	[STRICT_FAIL_QP] = { "fail_qp" },
	[STRICT_DESTROY_QP] = { "destroy_qp" },
};

static struct semaphore slots;
static atomic_t pending, most_pending;

void strict_commands_init(struct dentry *directory)
{
	sema_init(&slots, strict_profile->commands ?: INT_MAX);
	debugfs_create_atomic_t("most_pending", 0600, directory, &most_pending);
	for (int i = 0; i < STRICT_COMMANDS; i++) {
		struct dentry *own = debugfs_create_dir(commands[i].name, directory);

		debugfs_create_atomic_t("fail", 0600, own, &commands[i].fail);
		debugfs_create_atomic_t("failed", 0600, own, &commands[i].failed);
		debugfs_create_atomic_t("pending", 0400, own, &commands[i].pending);
		debugfs_create_bool("hold", 0600, own, &commands[i].hold);
	}
}

int strict_command(struct ib_device *device, enum strict_command command)
{
	int now = atomic_inc_return(&pending), most = atomic_read(&most_pending);
	u32 time = READ_ONCE(strict_controls.command_us);
	int err = 0;

	might_sleep();
	while (most < now && !atomic_try_cmpxchg(&most_pending, &most, now))
		;
	atomic_inc(&commands[command].pending);
	while (READ_ONCE(commands[command].hold))
		msleep(20);
	down(&slots);
	if (time)
		fsleep(time);
	up(&slots);
	atomic_dec(&commands[command].pending);
	atomic_dec(&pending);

	if (strict_strikes(&commands[command].fail))
		err = -ETIMEDOUT;
	else if (READ_ONCE(to_rdev(device)->strict.dead))
		err = strict_profile->dead.errors[command];
	if (err)
		atomic_inc(&commands[command].failed);
	return err;
}
