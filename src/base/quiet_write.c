#include "base/quiet_write.h"

#include <pthread.h>
#include <signal.h>

#include "base/descriptor.h"

static int write_all(int fd, const char *data, size_t size)
{
	while (size) {
		ssize_t written = sv_fd_write(fd, data, size);

		if (written < 0 && errno == EINTR)
			continue;
		if (written <= 0)
			return written ? errno : EIO;
		data += written;
		size -= (size_t)written;
	}
	return 0;
}

static void discard_signal(int number)
{
	sigset_t only;
	int cancel_state;

	sigemptyset(&only);
	sigaddset(&only, number);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	sigtimedwait(&only, NULL, &(struct timespec){ 0 });
	pthread_setcancelstate(cancel_state, NULL);
}

int sv_quiet_write(int fd, const void *data, size_t size)
{
	sigset_t ours;
	sigset_t saved;
	sigset_t pending;

	sigemptyset(&ours);
	sigaddset(&ours, SIGPIPE);
	sigaddset(&ours, SIGXFSZ);
	pthread_sigmask(SIG_BLOCK, &ours, &saved);
	sigpending(&pending);

	int error = write_all(fd, data, size);
	int raised = error == EPIPE ? SIGPIPE : SIGXFSZ;

	/* One that was pending before is the program's. */
	if ((error == EPIPE || error == EFBIG) && !sigismember(&pending, raised))
		discard_signal(raised);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	return error;
}

int sv_quiet_write_at(int fd, const void *data, size_t size, off_t offset)
{
	return lseek(fd, offset, SEEK_SET) < 0 ? errno : sv_quiet_write(fd, data, size);
}
