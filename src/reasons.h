/*
 * reasons.h
 *		Reasons not to ask by key that lookupjoin.advise() has to tell from the others.
 */
#ifndef LJ_REASONS_H
#define LJ_REASONS_H

#define LJ_FULL_JOIN "a full join needs all rows of both sides"
#define LJ_PRESERVED_SIDE "the preserved side of an outer or anti join needs all its rows"
#define LJ_UNSENT_JOIN "the lookup side is a join that is not sent to one server"
#define LJ_NO_EQUALITY "it has no hashable equality between its sides"
#define LJ_ONLY_RANGE "the join has no equality to ask by"
#define LJ_FIXED_KEY                                                                     \
	"the query fixes its key to one value, so its own conditions narrow it"
#define LJ_OTHER_TYPE                                                                    \
	"the key's column is declared with another type than the remote one has"
#define LJ_MAY_DIFFER                                                                    \
	"the remote relation is volatile, locks rows, or has a LIMIT or a sample"
#define LJ_PART_READ_WHOLE "each request would read a table of the lookup side whole"

#endif
