/* Whether a Python program imports the PyTorch allocator, told without running it.
 *
 * Only plain evidence counts: an import at the top level of its main file, or of a module beside
 * that which it imports in the same way. */
#ifndef RUN_IMPORTS_H
#define RUN_IMPORTS_H

#include <stdbool.h>

/* `executable` is where the command's first word was found. */
bool imports_allocator(const char *executable, char *const *words);

#endif
