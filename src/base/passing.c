#include "base/passing.h"

#include <string.h>

#include "base/descriptor.h"

union control {
	struct cmsghdr header;
	char room[CMSG_SPACE(SV_MAX_PASSED * sizeof(int))];
};

bool sv_pass_descriptors(int connection, struct iovec body, const int *fds, unsigned int count)
{
	union control control = { .room = { 0 } };
	struct msghdr message = { .msg_iov = &body, .msg_iovlen = 1 };

	if (count) {
		control.header.cmsg_len = CMSG_LEN(count * sizeof(*fds));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), fds, count * sizeof(*fds));
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(count * sizeof(*fds));
	}
	return syscall(SYS_sendmsg, connection, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

ssize_t sv_take_descriptors(int connection, struct iovec body, int *fds, unsigned int count)
{
	union control control = { .room = { 0 } };
	struct msghdr message = {
		.msg_iov = &body,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_LEN(count * sizeof(*fds)),
	};

	memset(fds, -1, count * sizeof(*fds));
	/* Peek: with no free descriptor, a real read would lose them for good. */
	ssize_t size = syscall(SYS_recvmsg, connection, &message,
			       MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	if (size <= 0)
		return size;
	if (message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS)
		memcpy(fds, CMSG_DATA(&control.header), control.header.cmsg_len - CMSG_LEN(0));
	if ((message.msg_flags & MSG_CTRUNC) && fds[count - 1] < 0) {
		for (unsigned int i = 0; i < count; i++)
			sv_fd_close(&fds[i]);
		errno = EMFILE;
		return -1;
	}
	sv_fd_receive(connection, NULL, 0);
	return size;
}
