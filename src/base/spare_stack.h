/* For work that needs more stack than the caller, who may be a fiber, can be counted on for. */
#ifndef SV_BASE_SPARE_STACK_H
#define SV_BASE_SPARE_STACK_H

/* Calls `body` in this thread, with signals held, unless there is no memory for the stack. */
void sv_call_on_spare_stack(void (*body)(void *argument), void *argument);

#endif
