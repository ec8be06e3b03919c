/* Whether a program will ask the broker for its GPU itself.
 *
 * One that does is started at once. Any other has to hold a GPU from start to end, which is always
 * safe, so the answer is yes only on plain evidence: the program links libaga, or it is Python that
 * imports the PyTorch allocator at the top level of its main file or of a module beside that. */
#ifndef RUN_INSPECT_H
#define RUN_INSPECT_H

#include <stdbool.h>

/* `executable` is where the first word was found. */
bool inspect_asks_for_itself(const char *executable, char *const *words);

#endif
