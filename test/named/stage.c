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
gettimeofday(struct timeval *restrict time, void *restrict zone)
{
	struct timespec now;
	struct stat file;
	int saved_errno = errno;

	clock_gettime(CLOCK_REALTIME, &now);
	time->tv_sec = now.tv_sec;
	time->tv_usec = now.tv_nsec / 1000;
	if (stat(getenv("STAGE_CLOCK"), &file) == 0)
		time->tv_sec += file.st_size;
	errno = saved_errno;
	return 0;
}

/* PostgreSQL sizes a segment of dynamic shared memory by this. */
int
posix_fallocate(int file, off_t offset, off_t length)
{
	if (length > LARGEST_SEGMENT)
		return ENOSPC;
	return ftruncate(file, offset + length) == 0 ? 0 : errno;
}
