/*
 * socket.c
 *		The connection under the driver's protocol, whose waits a cancel ends.
 *
 * The driver's own sockets wait through signals.  It calls everything here, so nothing
 * here may raise an error.
 */
#include "postgres.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "common/ip.h"
#include "storage/fd.h"
#include "utils/timestamp.h"

#include "mongodb.h"

/* A signal that comes just before a wait is noticed after this long. */
#define SLICE_MS 100

/* The driver asks only that its own kinds of stream have other numbers. */
#define STREAM_TYPE 1000

typedef struct Socket
{
	mongoc_stream_t methods;
	int fd; /* -1 if the connection could not be made */
	bool timed_out;
} Socket;

LjWaits lj_mongodb_waits;

static TimestampTz
deadline_in(int32 milliseconds)
{
	return TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
									   milliseconds < 0 ? PG_INT32_MAX : milliseconds);
}

/* Like poll(). */
static int
wait_for_any(struct pollfd *fds, size_t count, TimestampTz deadline)
{
	while (!lj_mongodb_waits.abandoning && !QueryCancelPending && !ProcDiePending)
	{
		long left = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline);
		int ready;

		pgstat_report_wait_start(lj_mongodb_waits.event);
		ready = poll(fds, count, (int) Min(left, SLICE_MS));
		pgstat_report_wait_end();
		if (ready > 0 || (ready == 0 && left == 0) || (ready < 0 && errno != EINTR))
			return ready;
	}
	errno = ECANCELED;
	return -1;
}

static bool
wait_for(Socket *own, short events, TimestampTz deadline)
{
	int ready = wait_for_any(&(struct pollfd){own->fd, events}, 1, deadline);

	own->timed_out = ready == 0;
	if (own->timed_out)
		errno = ETIMEDOUT;
	return ready > 0;
}

/*
 * Sends or receives at least so many bytes, or with a timeout of 0 what it can.  Returns
 * how many, or -1.
 */
static ssize_t
transfer(Socket *own, short direction, mongoc_iovec_t *parts, size_t count, size_t least,
		 int32 timeout)
{
	TimestampTz deadline = deadline_in(timeout);
	size_t total = 0;
	size_t offset = 0;

	for (size_t i = 0; i < count && total < least;)
	{
		char *start = (char *) parts[i].iov_base + offset;
		size_t left = parts[i].iov_len - offset;
		ssize_t done;

		if (left == 0)
		{
			i++;
			offset = 0;
			continue;
		}
		done = direction == POLLIN ? recv(own->fd, start, left, 0)
								   : send(own->fd, start, left, 0);
		if (done == 0)
			errno = ECONNRESET;
		if (done < 0 && errno == EAGAIN && timeout == 0)
			return total > 0 ? (ssize_t) total : -1;
		if (done <= 0 && (errno != EAGAIN || !wait_for(own, direction, deadline)))
		{
			lj_mongodb_waits.was_cut |= timeout != 0 && !lj_mongodb_waits.abandoning;
			return -1;
		}
		offset += Max(done, 0);
		total += Max(done, 0);
	}
	return (ssize_t) total;
}

static ssize_t
read_parts(mongoc_stream_t *stream, mongoc_iovec_t *parts, size_t count, size_t least,
		   int32 timeout)
{
	return transfer((Socket *) stream, POLLIN, parts, count, Max(least, 1), timeout);
}

static ssize_t
write_parts(mongoc_stream_t *stream, mongoc_iovec_t *parts, size_t count, int32 timeout)
{
	return transfer((Socket *) stream, POLLOUT, parts, count, SIZE_MAX, timeout);
}

/*
 * The driver polls while it greets the members.  To end that early, streams must be
 * called broken, or it would poll again.
 */
static ssize_t
poll_streams(mongoc_stream_poll_t *streams, size_t count, int32 timeout)
{
	bool impatient = timeout > lj_mongodb_waits.patience;
	struct pollfd *fds;
	int ready;

	for (size_t i = 0; i < count; i++)
		if (((Socket *) streams[i].stream)->fd < 0)
		{
			streams[i].revents = POLLERR;
			return 1;
		}
	fds = bson_malloc0(count * sizeof(struct pollfd));
	for (size_t i = 0; i < count; i++)
		fds[i] = (struct pollfd){((Socket *) streams[i].stream)->fd,
								 (short) streams[i].events};
	ready = wait_for_any(fds, count,
						 deadline_in(impatient ? lj_mongodb_waits.patience : timeout));
	if (ready == 0 && impatient)
	{
		lj_mongodb_waits.ran_out = true;
		ready = -1;
	}
	for (size_t i = 0; i < count; i++)
		streams[i].revents = ready < 0 ? POLLERR : fds[i].revents;
	bson_free(fds);
	return ready < 0 ? (ssize_t) count : ready;
}

/* A server sends nothing unasked, except the end. */
static bool
is_closed(mongoc_stream_t *stream)
{
	int fd = ((Socket *) stream)->fd;

	return fd < 0 || poll(&(struct pollfd){fd, POLLIN}, 1, 0) > 0;
}

static bool
has_timed_out(mongoc_stream_t *stream)
{
	return ((Socket *) stream)->timed_out;
}

static bool
would_have_waited(mongoc_stream_t *stream)
{
	return errno == EAGAIN;
}

static int
do_nothing(mongoc_stream_t *stream)
{
	return 0;
}

static void
destroy(mongoc_stream_t *stream)
{
	if (((Socket *) stream)->fd >= 0)
	{
		close(((Socket *) stream)->fd);
		ReleaseExternalFD();
	}
	bson_free(stream);
}

static Socket *
create_socket(int fd)
{
	Socket *own = bson_malloc(sizeof(Socket));

	*own = (Socket){{STREAM_TYPE, destroy, do_nothing, do_nothing, write_parts,
					 read_parts, .check_closed = is_closed, .poll = poll_streams,
					 .timed_out = has_timed_out, .should_retry = would_have_waited},
					fd};
	return own;
}

static bool
finish_connecting(Socket *own, const struct addrinfo *address, TimestampTz deadline)
{
	int failure = 0;
	int on = 1;

	if (connect(own->fd, address->ai_addr, address->ai_addrlen) != 0 &&
		(errno != EINPROGRESS || !wait_for(own, POLLOUT, deadline)))
		return false;
	getsockopt(own->fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof(failure)});
	setsockopt(own->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	errno = failure;
	return failure == 0;
}

/* NULL leaves the reason in errno. */
static mongoc_stream_t *
connect_to(const struct addrinfo *address, TimestampTz deadline)
{
	Socket *own;
	int failure;

	if (!AcquireExternalFD())
		return NULL;
	own = create_socket(socket(address->ai_family, SOCK_STREAM, 0));
	if (own->fd < 0)
		ReleaseExternalFD();
	else if (pg_set_noblock(own->fd) && finish_connecting(own, address, deadline))
		return &own->methods;
	failure = errno;
	destroy(&own->methods);
	errno = failure;
	return NULL;
}

static mongoc_stream_t *
add_tls(mongoc_stream_t *plain, const mongoc_uri_t *uri, const char *host, int32 timeout,
		bson_error_t *error)
{
	bool insecure = mongoc_uri_get_option_as_bool(uri, MONGOC_URI_TLSINSECURE, false);
	mongoc_ssl_opt_t options = {
		.pem_file =
			mongoc_uri_get_option_as_utf8(uri, MONGOC_URI_TLSCERTIFICATEKEYFILE, NULL),
		.ca_file = mongoc_uri_get_option_as_utf8(uri, MONGOC_URI_TLSCAFILE, NULL),
		.weak_cert_validation = mongoc_uri_get_option_as_bool(
			uri, MONGOC_URI_TLSALLOWINVALIDCERTIFICATES, insecure),
		.allow_invalid_hostname = mongoc_uri_get_option_as_bool(
			uri, MONGOC_URI_TLSALLOWINVALIDHOSTNAMES, insecure)};
	mongoc_stream_t *stream =
		mongoc_stream_tls_new_with_hostname(plain, host, &options, 1);

	if (stream == NULL)
		bson_set_error(error, MONGOC_ERROR_STREAM, MONGOC_ERROR_STREAM_SOCKET,
					   "cannot set up TLS with the files that the URI names");
	else if (mongoc_stream_tls_handshake_block(stream, host, timeout, error))
		return stream;
	mongoc_stream_destroy(stream != NULL ? stream : plain);
	return NULL;
}

static mongoc_stream_t *
open_stream(const mongoc_uri_t *uri, const mongoc_host_list_t *host, bson_error_t *error)
{
	int32 timeout =
		mongoc_uri_get_option_as_int32(uri, MONGOC_URI_CONNECTTIMEOUTMS, PG_INT32_MAX);
	struct addrinfo hint = {.ai_family = host->family, .ai_socktype = SOCK_STREAM};
	struct addrinfo *addresses = NULL;
	mongoc_stream_t *stream = NULL;
	char port[8];
	int failure;

	snprintf(port, sizeof(port), "%d", host->port);
	failure = pg_getaddrinfo_all(host->host, host->family == AF_UNIX ? host->host : port,
								 &hint, &addresses);
	for (struct addrinfo *at = addresses; at != NULL && stream == NULL; at = at->ai_next)
	{
		stream = connect_to(at, deadline_in(Min(timeout, lj_mongodb_waits.patience)));
		lj_mongodb_waits.ran_out |=
			stream == NULL && errno == ETIMEDOUT && timeout > lj_mongodb_waits.patience;
	}
	if (stream == NULL)
		bson_set_error(error, MONGOC_ERROR_STREAM, MONGOC_ERROR_STREAM_CONNECT, "%s",
					   failure != 0 ? gai_strerror(failure) : strerror(errno));
	pg_freeaddrinfo_all(hint.ai_family, addresses);
	return stream != NULL && mongoc_uri_get_tls(uri)
			   ? add_tls(stream, uri, host->host, timeout, error)
			   : stream;
}

/*
 * A mongoc_stream_initiator_t.  For a failure it returns a stream that fails when used:
 * given NULL, some drivers wait for a lock that they hold (CDRIVER-4666).
 */
mongoc_stream_t *
lj_mongodb_connect(const mongoc_uri_t *uri, const mongoc_host_list_t *host, void *unused,
				   bson_error_t *error)
{
	bson_error_t cause = {0};
	mongoc_stream_t *stream = open_stream(uri, host, &cause);

	if (stream != NULL)
		return stream;
	snprintf(lj_mongodb_waits.failure, sizeof(lj_mongodb_waits.failure), "%s: %s",
			 host->host_and_port, cause.message);
	return &create_socket(-1)->methods;
}
