/* A container as a tree of files, for C99 and later. docs/reference/files.md has the contract.
 *
 * Every call returns 0 or an errno, and leaves the variable errno alone. After a failure,
 * railyard_last_error() says what happened, and a handle that was to be made is NULL.
 *
 * Paths start at the container's root. Symbolic links are kept, and never followed. Handles may be
 * shared by threads and used after a fork, but for a folder's, which is for one thread at a time.
 * Files and folders may outlive their connection. */
#ifndef RAILYARD_FS_H
#define RAILYARD_FS_H

#include <fcntl.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)
/* NOLINTBEGIN(readability-identifier-naming) */

typedef struct railyard_fs railyard_fs;
typedef struct railyard_file railyard_file;
typedef struct railyard_dir railyard_dir;

/* This thread's last failure, in one line; "" if there was none. Good until its next failure. */
const char* railyard_last_error(void);

/* Connections */

enum {
  RAILYARD_FS_READ_ONLY = 1,
  RAILYARD_FS_NO_CREATE = 2, /* Fail with ENOENT if there is no container. */
  /* By default close and sync commit their file, and any other change commits itself. */
  RAILYARD_FS_WRITE_BACK = 4, /* Only sync waits; the rest follows within about a second. */
  RAILYARD_FS_ON_REQUEST = 8  /* Only railyard_fs_commit commits. */
};

/* Zero selects the default of each field. */
typedef struct railyard_fs_options {
  unsigned flags;
  const char* version;    /* This one, read-only, rather than the newest tree. */
  const char* staging;    /* A local folder for writes that wait for their upload. */
  uint64_t staging_bytes; /* Past this, writes wait. */
  /* Such as {"memory=64M", "rails=ib0", NULL}. They win over the RAILYARD_* variables. */
  const char* const* settings;
} railyard_fs_options;

/* `options` may be NULL. */
int railyard_fs_connect(const char* container, const railyard_fs_options* options,
                        railyard_fs** fs);
/* Commits, unless commits are on request. Frees the handle even if that fails. Accepts NULL. */
int railyard_fs_disconnect(railyard_fs* fs);
/* Commits every change so far, those of open files too. After a failure they are still pending. */
int railyard_fs_commit(railyard_fs* fs);

/* Files */

/* O_RDONLY, O_WRONLY or O_RDWR, with O_CREAT, O_EXCL and O_TRUNC. No umask applies to `mode`. */
int railyard_fs_open(railyard_fs* fs, const char* path, int flags, mode_t mode,
                     railyard_file** file);
/* Frees the handle even if closing fails. Accepts NULL. */
int railyard_file_close(railyard_file* file);

/* `*count` is short only at the file's end. */
int railyard_file_read(railyard_file* file, uint64_t offset, void* buffer, size_t bytes,
                       size_t* count);
int railyard_file_readv(railyard_file* file, uint64_t offset, const struct iovec* buffers,
                        size_t buffer_count, size_t* count);
/* A write is never short. */
int railyard_file_write(railyard_file* file, uint64_t offset, const void* data, size_t bytes);
int railyard_file_writev(railyard_file* file, uint64_t offset, const struct iovec* pieces,
                         size_t piece_count);
/* Atomic among all nodes. `offset`, if not NULL, gets where the bytes are for now: appends that
 * other nodes commit sooner come before them. */
int railyard_file_append(railyard_file* file, const void* data, size_t bytes, uint64_t* offset);
int railyard_file_truncate(railyard_file* file, uint64_t bytes);
/* Commits the file's writes or, if commits are on request, uploads them. */
int railyard_file_sync(railyard_file* file);
int railyard_file_stat(railyard_file* file, struct stat* status);

/* Locks hold among all handles, on all nodes. Taking one shows the newest data, and releasing it
 * commits the file, as closing does. `bytes` 0 means all from `offset` on. */
enum {
  RAILYARD_LOCK_SHARED = 1,
  RAILYARD_LOCK_NO_WAIT = 2, /* Fail with EAGAIN instead of waiting. */
  RAILYARD_LOCK_FLOCK = 4    /* As flock(2): the whole file, and apart from the other locks. */
};
int railyard_file_lock(railyard_file* file, uint64_t offset, uint64_t bytes, unsigned flags);
/* Takes only RAILYARD_LOCK_FLOCK. */
int railyard_file_unlock(railyard_file* file, uint64_t offset, uint64_t bytes, unsigned flags);

/* Names */

int railyard_fs_stat(railyard_fs* fs, const char* path, struct stat* status);
int railyard_fs_mkdir(railyard_fs* fs, const char* path, mode_t mode);
int railyard_fs_rmdir(railyard_fs* fs, const char* path);
int railyard_fs_unlink(railyard_fs* fs, const char* path);
int railyard_fs_symlink(railyard_fs* fs, const char* target, const char* path);
int railyard_fs_link(railyard_fs* fs, const char* from, const char* to);

enum { RAILYARD_RENAME_NO_REPLACE = 1 };
int railyard_fs_rename(railyard_fs* fs, const char* from, const char* to, unsigned flags);

int railyard_fs_opendir(railyard_fs* fs, const char* path, railyard_dir** dir);
/* `*name` is NULL at the end, and good until the next call. There is no "." or "..". `status` may
 * be NULL. */
int railyard_dir_read(railyard_dir* dir, const char** name, struct stat* status);
/* Accepts NULL. */
int railyard_dir_close(railyard_dir* dir);

/* Attributes */

int railyard_fs_chmod(railyard_fs* fs, const char* path, mode_t mode);
/* -1 leaves the owner or the group as it is. */
int railyard_fs_chown(railyard_fs* fs, const char* path, uid_t owner, gid_t group);
int railyard_fs_set_mtime(railyard_fs* fs, const char* path, int64_t nanoseconds_since_1970);
int railyard_fs_setxattr(railyard_fs* fs, const char* path, const char* name, const void* value,
                         size_t bytes);
int railyard_fs_removexattr(railyard_fs* fs, const char* path, const char* name);

/* For these three, `*bytes` holds the buffer's size, and gets the result's. With a NULL buffer they
 * only report the size; with one that is too small they return ERANGE. A link's target ends in a
 * NUL, which counts, and so does each name of a list. */
int railyard_fs_readlink(railyard_fs* fs, const char* path, char* buffer, size_t* bytes);
int railyard_fs_getxattr(railyard_fs* fs, const char* path, const char* name, void* buffer,
                         size_t* bytes);
int railyard_fs_listxattr(railyard_fs* fs, const char* path, char* buffer, size_t* bytes);

/* NOLINTEND(readability-identifier-naming) */
#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
