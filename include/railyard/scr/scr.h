/* The interface of LLNL's SCR 3.1, served by Railyard. Link with `pkg-config railyard-scr`.
 *
 * Calls return SCR_SUCCESS or 1, and never abort; a failure prints one line on standard error. They
 * are collective over MPI_COMM_WORLD, and succeed on all ranks or on none, but for SCR_Route_file,
 * SCR_Config and SCR_Get_version. Buffers for names hold SCR_MAX_FILENAME bytes. */
#ifndef RAILYARD_SCR_H
#define RAILYARD_SCR_H

#define SCR_MAJOR_VERSION "3"
#define SCR_MINOR_VERSION "1"
#define SCR_PATCH_VERSION "0"
#define SCR_VERSION "v3.1.0"

#define SCR_SUCCESS 0
#define SCR_MAX_FILENAME 1024

#define SCR_FLAG_NONE 0       /* Kept like an output. */
#define SCR_FLAG_CHECKPOINT 1 /* The job can restart from it. */
#define SCR_FLAG_OUTPUT 2     /* It must reach the container. */

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
/* NOLINTBEGIN(readability-identifier-naming) */

/* Call both between MPI_Init and MPI_Finalize. SCR_Finalize finishes the pending flushes. */
int SCR_Init(void);
int SCR_Finalize(void);

/* Before SCR_Init, "KEY=VALUE" and "CKPT=0 TYPE=XOR" set, and "KEY=" unsets; these return NULL. At
 * any time, "KEY" and "CKPT=0 TYPE" return the value, which the caller frees, or NULL. */
const char* SCR_Config(const char* config);
const char* SCR_Configf(const char* format, ...);

/* Gives the path to open for a file below the prefix. In an output it adds the file and makes its
 * folders. In a restart it fails if there is no such file, and also takes a bare base name. At
 * other times it gives the name itself. Several threads may call it at once. */
int SCR_Route_file(const char* name, char* file);

/* The name may be NULL. The dataset counts only if every rank says that it is valid. */
int SCR_Start_output(const char* name, int flags);
int SCR_Complete_output(int valid);

/* Like SCR_Start_output and SCR_Complete_output, for a checkpoint with no name. */
int SCR_Start_checkpoint(void);
int SCR_Complete_checkpoint(int valid);

/* `name` may be NULL. If any rank is not valid, SCR_Have_restart offers an older checkpoint. */
int SCR_Have_restart(int* flag, char* name);
int SCR_Start_restart(char* name);
int SCR_Complete_restart(int valid);

int SCR_Need_checkpoint(int* flag);
int SCR_Should_exit(int* flag);

/* Offers no checkpoint newer than this one. */
int SCR_Current(const char* name);
/* Forgets a dataset, and leaves its files at the paths that the application named. */
int SCR_Drop(const char* name);
int SCR_Delete(const char* name);

/* SCR_VERSION, which is not to be freed. */
char* SCR_Get_version(void);

/* NOLINTEND(readability-identifier-naming) */
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
