/*
 * backing.c
 *		Puts an image's bytes in shared memory or in a file, and maps them.
 *
 * A large image has a segment of its own, which the system takes back as soon as the last
 * process lets go.  Segments are few, and parallel queries need them too, so small images
 * lie in the directory's area.
 *
 * A file is mapped read-only, and is never shortened while anybody holds it.  It lies
 * among the temporary files, which no backup takes and a restart removes.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "catalog/pg_tablespace.h"
#include "common/file_utils.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/guc.h"

#include "settings.h"
#include "shared/backing.h"
#include "shared/stamp.h"

#define MAX_AREA_BYTES ((Size) 256 * 1024)

/*
 * Under the lock, for a lookup's next image, whose base may be NULL.  The images that it
 * is to replace do not count against the limit.
 */
LjPlacement
lj_backing_choose(const LjCopyRecord *of, const LjImageRecord *base, Size bytes)
{
	uint64 memory = bytes;
	int segments = 0;

	lj_foreach_record(LjCopyRecord, copy, lj_directory->copies)
		lj_foreach_record(LjImageRecord, record, copy->images)
		{
			if ((copy == of && record->is_kept && record != base) ||
				record->placement == LJ_IN_FILE || lj_record_is_garbage(record))
				continue;
			memory += record->facts.bytes;
			segments += record->placement == LJ_IN_SEGMENT;
		}
	if (memory > (uint64) lj_shared_memory_limit * 1024)
		return LJ_IN_FILE;
	return bytes <= MAX_AREA_BYTES || segments >= MaxBackends ? LJ_IN_AREA
															  : LJ_IN_SEGMENT;
}

static void
file_path(char *path, uint64 id)
{
	char folder[MAXPGPATH];

	TempTablespacePath(folder, DEFAULTTABLESPACE_OID);
	snprintf(path, MAXPGPATH, "%s/" PG_TEMP_FILE_PREFIX "_lookupjoin.%s." UINT64_FORMAT,
			 folder, lj_stamp, id);
}

static void
report_file_error(const char *action, uint64 id)
{
	char path[MAXPGPATH];

	file_path(path, id);
	ereport(ERROR, errcode_for_file_access(),
			errmsg("could not %s file \"%s\" of a shared lookup: %m", action, path));
}

typedef struct OpenFile
{
	FILE *stream;
	uint64 id;
} OpenFile;

static void
write_to_file(LjSink *sink, const void *data, Size size)
{
	OpenFile *file = sink->arg;

	if (fwrite(data, 1, size, file->stream) != size)
		report_file_error("write", file->id);
}

static void
fill_file(uint64 id, Size bytes, LjImageWriter write, void *arg)
{
	char path[MAXPGPATH];
	OpenFile file = {.id = id};

	if (temp_file_limit >= 0 && bytes > (Size) temp_file_limit * 1024)
		ereport(
			ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			errmsg("temporary file size exceeds temp_file_limit (%dkB)", temp_file_limit),
			errdetail("The file of a shared lookup needs %zukB.", bytes / 1024 + 1));

	TempTablespacePath(path, DEFAULTTABLESPACE_OID);
	(void) MakePGDirectory(path);
	file_path(path, id);
	file.stream = AllocateFile(path, PG_BINARY_W);
	if (file.stream == NULL)
		report_file_error("create", id);
	write(&(LjSink){write_to_file, &file}, arg);
	if (FreeFile(file.stream) != 0)
		report_file_error("write", id);
}

static void
write_to_memory(LjSink *sink, const void *data, Size size)
{
	memcpy((char *) sink->arg + sink->size, data, size);
}

static void
keep_segment(LjMapping *mapping, dsm_segment *segment)
{
	dsm_pin_mapping(segment);
	*mapping = (LjMapping){dsm_segment_address(segment), segment};
}

/* For a record that only this process holds. */
void
lj_backing_fill(LjImageRecord *record, LjMapping *mapping, LjImageWriter write, void *arg)
{
	if (record->placement == LJ_IN_FILE)
	{
		fill_file(record->id, record->facts.bytes, write, arg);
		return;
	}
	if (record->placement == LJ_IN_SEGMENT)
	{
		keep_segment(mapping, dsm_create(record->facts.bytes, 0));
		record->segment = dsm_segment_handle(mapping->segment);
	}
	else
	{
		record->data =
			dsa_allocate_extended(lj_directory_area, record->facts.bytes, DSA_ALLOC_HUGE);
		mapping->data = lj_record_at(record->data);
	}
	write(&(LjSink){write_to_memory, mapping->data}, arg);
}

static char *
map_file(const LjImageRecord *record)
{
	char path[MAXPGPATH];
	char *data;
	int file;

	file_path(path, record->id);
	file = OpenTransientFile(path, O_RDONLY | PG_BINARY);
	if (file < 0)
		report_file_error("open", record->id);
	data = mmap(NULL, record->facts.bytes, PROT_READ, MAP_SHARED, file, 0);
	if (data == MAP_FAILED)
		report_file_error("map", record->id);
	CloseTransientFile(file);
	return data;
}

/* Returns false if the image has been replaced, and its segment is gone already. */
bool
lj_backing_map(const LjImageRecord *record, LjMapping *mapping)
{
	dsm_segment *segment;

	if (record->placement == LJ_IN_FILE)
		mapping->data = map_file(record);
	else if (record->placement == LJ_IN_AREA)
		mapping->data = lj_record_at(record->data);
	else if ((segment = dsm_attach(record->segment)) != NULL)
		keep_segment(mapping, segment);
	return mapping->data != NULL;
}

/* It cannot fail. */
void
lj_backing_unmap(const LjImageRecord *record, LjMapping *mapping)
{
	if (mapping->segment != NULL)
		dsm_detach(mapping->segment);
	else if (mapping->data != NULL && record->placement == LJ_IN_FILE)
		munmap(mapping->data, record->facts.bytes);
	*mapping = (LjMapping){0};
}

/* Nor can this.  A file that it leaves goes at the next restart. */
void
lj_backing_remove_file(uint64 id)
{
	char path[MAXPGPATH];

	file_path(path, id);
	unlink(path);
}
