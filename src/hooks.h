/*
 * hooks.h
 *		Installs the server's hooks.
 */
#ifndef LJ_HOOKS_H
#define LJ_HOOKS_H

extern void lj_install_hooks(void);

#endif
