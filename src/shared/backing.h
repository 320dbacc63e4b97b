/*
 * backing.h
 *		The memory or the file that an image's bytes lie in.
 */
#ifndef LJ_SHARED_BACKING_H
#define LJ_SHARED_BACKING_H

#include "shared/image.h"
#include "shared/records.h"

/* As one process has it. */
typedef struct LjMapping
{
	char *data; /* NULL until it is mapped */
	dsm_segment *segment;
} LjMapping;

extern LjPlacement lj_backing_choose(const LjCopyRecord *of, const LjImageRecord *base,
									 Size bytes);
extern void lj_backing_fill(LjImageRecord *record, LjMapping *mapping,
							LjImageWriter write, void *arg);
extern bool lj_backing_map(const LjImageRecord *record, LjMapping *mapping);
extern void lj_backing_unmap(const LjImageRecord *record, LjMapping *mapping);
extern void lj_backing_remove_file(uint64 id);

#endif
