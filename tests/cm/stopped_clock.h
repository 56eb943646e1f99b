/*
 * Stands in for clock_gettime() in the whole process, so that a test of what happens within one of
 * the device's time limits holds on a machine of any speed. While the clock stands, only the
 * watchdog ends a wait that fails.
 */
#ifndef TESTS_CM_STOPPED_CLOCK_H
#define TESTS_CM_STOPPED_CLOCK_H

/* Stops CLOCK_MONOTONIC. */
void stop_clock(void);
void advance_clock(unsigned int milliseconds);
/* Lets it run on from where it stands. */
void restart_clock(void);

#endif
