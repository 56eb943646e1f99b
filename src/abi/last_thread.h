/*
 * A process whose main thread has left by pthread_exit() ends with its last thread. Ours would keep
 * it alive, so once the main thread has gone, another watches for the moment when only ours remain.
 */
#ifndef SV_ABI_LAST_THREAD_H
#define SV_ABI_LAST_THREAD_H

#include "engine/process.h"

/* From now on there may be threads of ours. */
void sv_last_thread_watch(const struct sv_process *process);
/* The calling thread is the child's main thread. */
void sv_last_thread_forked(void);

#endif
