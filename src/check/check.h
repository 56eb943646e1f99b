/*
 * The misuse checker: finds mistakes that a NIC hides, or punishes only sometimes.
 *
 * The verbs tell it what the program does, under the engine's lock and only while device->checker
 * is set. It changes nothing that the program can see but the log and the exit status.
 */
#ifndef SV_CHECK_CHECK_H
#define SV_CHECK_CHECK_H

#include "check/report.h"
#include "device/qp.h"

/* Replaces an exit status of 0 after an error. */
#define SV_CHECK_EXIT_STATUS 99

struct sv_checker {
	struct sv_reporter reporter;
	bool forked; /* A child may lack memory that its parent registered. */
};

/* Gives them one checker. It loads a library, so no lock may be held. Returns 0 or ENOMEM. */
int sv_check_start(struct sv_device *const *devices, unsigned int count);
void sv_check_forked(struct sv_checker *checker);

/* After a QP is created, and after a CQ is resized. */
void sv_check_cq_size(struct sv_cq *cq);
/* Just before a region that may be deregistered is. */
void sv_check_deregistration(const struct sv_mr *mr);
/* Before the last context of a file destroys what is left in it. */
void sv_check_close(const struct sv_file *file);
/* Returns whether the process had an error. */
bool sv_check_exit(struct sv_device *device);

#endif
