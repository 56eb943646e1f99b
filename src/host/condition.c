#include "host/condition.h"

#include "base/file_lock.h"
#include "host/totals.h"

enum {
	DOWN_BYTE,
	REMOVED_BYTE,
	COUNTED_BYTE, /* Decides between processes that see the port go down at once. */
};

void sv_notice_withdraw(struct sv_notice *notice)
{
	if (notice->fd > 0)
		sv_fd_close(&notice->fd);
	*notice = (struct sv_notice){ 0 };
}

bool sv_notice_set(struct sv_notice *notice, const struct sv_config *config, bool is_down,
		   bool is_removed)
{
	if (notice->is_down == is_down && notice->is_removed == is_removed)
		return false;

	int saved = errno;
	int fd = notice->fd ? notice->fd : sv_fd_own(sv_totals_open(config, O_CREAT));
	bool is_first = is_down && !notice->is_down && !sv_file_is_locked(fd, DOWN_BYTE) &&
			sv_file_lock(fd, COUNTED_BYTE, F_WRLCK);

	*notice = (struct sv_notice){ fd, is_down, is_removed };
	sv_file_lock(fd, DOWN_BYTE, is_down ? F_RDLCK : F_UNLCK);
	sv_file_lock(fd, REMOVED_BYTE, is_removed ? F_RDLCK : F_UNLCK);
	if (!is_down)
		sv_file_lock(fd, COUNTED_BYTE, F_UNLCK);
	if (!is_down && !is_removed)
		sv_notice_withdraw(notice);
	errno = saved;
	return is_first;
}

struct sv_conditions sv_conditions_of_host(struct sv_config *config)
{
	struct sv_conditions conditions = { 0 };

	for (unsigned int index = 0; index < config->device_count; index++) {
		sv_config_for_device(config, config, index);

		int fd = sv_totals_open(config, 0);

		if (fd < 0)
			continue;
		conditions.down |= (uint32_t)sv_file_is_locked(fd, DOWN_BYTE) << index;
		conditions.removed |= (uint32_t)sv_file_is_locked(fd, REMOVED_BYTE) << index;
		sv_fd_close(&fd);
	}
	return conditions;
}
