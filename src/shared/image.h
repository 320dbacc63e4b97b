/*
 * image.h
 *		A process's hold on the flat rows of a shared lookup.
 *
 * An image never changes.  A lookup has at most one that is current; the others live on
 * while they are held.  A hold lasts until the memory context that it was given goes.
 *
 * An image may be a patch, which is of no use without its base.  That is a whole image,
 * and is held and kept along with it.
 */
#ifndef LJ_SHARED_IMAGE_H
#define LJ_SHARED_IMAGE_H

#include "shared/directory.h"
#include "store/flat.h"

typedef struct LjImage LjImage;

/* image.c */
extern LjImage *lj_image_hold(Oid relid, uint64 version, MemoryContext owner);
extern LjImage *lj_image_hold_offered(Oid relid, MemoryContext owner);
extern void lj_image_offer(LjImage *image, MemoryContext owner);
extern LjImage *lj_image_base(LjImage *image);
extern const char *lj_image_data(const LjImage *image);
extern const LjImageFacts *lj_image_facts(const LjImage *image);
extern bool lj_image_is_current(const LjImage *image);
extern bool lj_image_is_due(const LjImage *image, int64 ttl);
extern void lj_image_postpone(LjImage *image, int64 delay);
extern void lj_image_count(LjImage *image, uint64 probes, uint64 not_found);

/* What it writes must come to facts.bytes. */
typedef void (*LjImageWriter)(LjSink *sink, void *arg);

extern LjImage *lj_image_create(Oid relid, LjImageFacts facts, LjImage *base,
								bool may_use_memory, bool may_use_disk,
								LjImageWriter write, void *arg);
extern void lj_image_publish(LjImage *image);
extern void lj_image_withdraw(Oid database, Oid relid);

#endif
