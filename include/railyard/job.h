/* Checkpoints of named buffers, for C99 and later. docs/guides/checkpointing.md has the contract.
 *
 * Every call returns 0 or an errno, as those of fs.h do, and railyard_last_error() says more. With
 * a group, calls are collective, and fail on all ranks or on none, except for a NULL argument. */
#ifndef RAILYARD_JOB_H
#define RAILYARD_JOB_H

#include "railyard/fs.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)
/* NOLINTBEGIN(readability-identifier-naming) */

typedef struct railyard_job railyard_job;

typedef struct railyard_message {
  uint32_t peer;
  void* data;
  size_t bytes; /* From 1 to 1 GiB. */
} railyard_message;

/* The processes of a job. job_mpi.h makes one of a communicator. */
typedef struct railyard_group {
  uint32_t rank;
  uint32_t size;
  /* Starts all the messages at once, and returns 0 when all have completed. Those between two ranks
   * match in order within a channel, which is 0 or 1. */
  int (*exchange)(void* context, int channel, const railyard_message* outgoing,
                  size_t outgoing_count, const railyard_message* incoming, size_t incoming_count);
  void (*release)(
      void* context); /* Called once, when the job has ended or has not begun. May be NULL. */
  void* context;
  /* The same on all ranks. If it is not 0, a thread of the library may use channel 1 at any time,
   * and parity is made in the background. */
  int allows_threads;
} railyard_group;

/* Zero selects the default of each field. */
typedef struct railyard_job_options {
  const char* cache;           /* A folder on this node; /dev/shm by default. */
  uint32_t cache_size;         /* Checkpoints kept there. */
  uint32_t flush_every;        /* Every Nth checkpoint is flushed, and the last. */
  uint32_t keep;               /* Checkpoints kept in the container; all by default. */
  const railyard_group* group; /* With none, the job is this process alone. */
  const char* const* settings; /* As in railyard_fs_options. */
} railyard_job_options;

typedef struct railyard_buffer {
  const char* path; /* Of its file in the checkpoint. */
  void* data;
  size_t bytes;
} railyard_buffer;

/* `options` may be NULL. */
int railyard_job_open(const char* container, const railyard_job_options* options,
                      railyard_job** job);
/* Returns when the last checkpoint has committed. Frees the handle even if that fails. Accepts
 * NULL. */
int railyard_job_close(railyard_job* job);

/* Returns once the buffers are copied. No two ranks may give the same path. `attributes` may be
 * NULL, or such as {"time=0.31", NULL}. */
int railyard_job_save(railyard_job* job, const char* name, const railyard_buffer* buffers,
                      size_t count, const char* const* attributes);
/* Fills the buffers from the version `name` or, if that is NULL, from the newest whole checkpoint.
 * Any rank may ask for any file. `*loaded` is its name, good until the next load; NULL on a first
 * run. */
int railyard_job_load(railyard_job* job, const char* name, const railyard_buffer* buffers,
                      size_t count, const char** loaded);

/* These return when the last checkpoint has its checksums and parity, and when it has committed. */
int railyard_job_wait_until_protected(railyard_job* job);
int railyard_job_wait_until_durable(railyard_job* job);
/* Whether `railyard halt` has asked the job to stop. */
int railyard_job_should_exit(railyard_job* job, int* should_exit);

/* NOLINTEND(readability-identifier-naming) */
#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
