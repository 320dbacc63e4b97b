/*
 * stage.c
 *		Preloaded into a test's server, gives it a clock to set and a small /dev/shm.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define LARGEST_SEGMENT (2 * 1024 * 1024)

/* Runs ahead by as many seconds as the file $STAGE_CLOCK has bytes. */
int
gettimeofday(struct timeval *restrict tv, void *restrict tz)
{
	const char *clock = getenv("STAGE_CLOCK");
	struct timespec now;
	struct stat file;
	int saved_errno = errno;

	clock_gettime(CLOCK_REALTIME, &now);
	tv->tv_sec = now.tv_sec;
	tv->tv_usec = now.tv_nsec / 1000;
	if (clock != NULL && stat(clock, &file) == 0)
		tv->tv_sec += file.st_size;
	errno = saved_errno;
	return 0;
}

/* PostgreSQL sizes a segment of dynamic shared memory by this. */
int
posix_fallocate(int fd, off_t offset, off_t len)
{
	if (len > LARGEST_SEGMENT)
		return ENOSPC;
	return ftruncate(fd, offset + len) == 0 ? 0 : errno;
}
