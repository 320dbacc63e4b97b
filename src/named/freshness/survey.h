/*
 * survey.h
 *		Finds what a query depends on, at any depth.
 */
#ifndef LJ_FRESHNESS_SURVEY_H
#define LJ_FRESHNESS_SURVEY_H

#include "nodes/parsenodes.h"

#include "named/freshness/session.h"

/* The lists are of OIDs. */
typedef struct LjDependencies
{
	List *relations;
	List *guessed; /* those that only a word of a function's text names */
	List *functions;
	List *servers; /* that such a word names */
	List *roles;   /* whose rights are used, besides the current user's */
	LjSessionNeeds needs;
	bool per_user; /* does the current user meet row security, or a test of who it is? */
} LjDependencies;

extern LjDependencies lj_survey_dependencies(Node *tree);

#endif
