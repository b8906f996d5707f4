/* AXL 0.9's interface, served by Railyard. docs/guides/axl.md has the details.
 *
 * Sources and destinations are paths or s3://BUCKET/KEY. Calls may come from any thread. One that
 * fails prints a line on standard error, and returns 1 unless it says otherwise. */
#ifndef RAILYARD_AXL_H
#define RAILYARD_AXL_H

#define AXL_SUCCESS 0
#define AXL_VERSION "0.9.0"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
/* NOLINTBEGIN(readability-identifier-naming) */

/* SYNC copies inside AXL_Dispatch. STATE_FILE stands for the type in the state file. NULL is
 * refused. All others are the same, and copy in the background. */
typedef enum {
  AXL_XFER_NULL = 0,
  AXL_XFER_DEFAULT,
  AXL_XFER_SYNC,
  AXL_XFER_ASYNC_DAEMON,
  AXL_XFER_ASYNC_DW,
  AXL_XFER_ASYNC_BBAPI,
  AXL_XFER_NATIVE,
  AXL_XFER_PTHREAD,
  AXL_XFER_STATE_FILE
} axl_xfer_t;

/* These nest. The first Init reads the environment. The last Finalize interrupts what still runs,
 * and keeps the state files and the work done so far. */
int AXL_Init(void);
int AXL_Finalize(void);

/* Returns an id from 0, or -1. The state file may be NULL; one that exists is reloaded. */
int AXL_Create(axl_xfer_t type, const char* name, const char* state_file);

/* Adds a file, or all the files below a folder. If the destination is a folder that exists, or an
 * s3:// prefix that ends in a slash, the source's base name is appended to it. */
int AXL_Add(int id, const char* source, const char* destination);

/* Records the files in the state file, makes their folders and starts. */
int AXL_Dispatch(int id);

/* Like AXL_Dispatch, but also for a transfer that was reloaded, has failed or was cancelled. */
int AXL_Resume(int id);

/* AXL_SUCCESS once the transfer has ended, well or not. Until then 1, and nothing is printed. */
int AXL_Test(int id);

/* AXL_SUCCESS only if every file is whole and durable under its name. */
int AXL_Wait(int id);

/* Stops the transfer and frees its uploads and temporary files. Finished files stay. */
int AXL_Cancel(int id);

/* Forgets the id and removes the state file. Refuses a transfer that has not ended. */
int AXL_Free(int id);

/* Cancels and frees every transfer. */
int AXL_Stop(void);

/* NOLINTEND(readability-identifier-naming) */
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
