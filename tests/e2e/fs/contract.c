/* contract CONTAINER: what fs.h promises beyond the results of ordinary calls. The container has a
 * version "first", with the file "meta/config". */
#include <errno.h>
#include <railyard/fs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(claim) check(claim, #claim, __LINE__)
#define OK(call) CHECK((call) == 0)
#define FAILS(call, code, word) CHECK((call) == (code) && strstr(railyard_last_error(), word))

static void check(int holds, const char* claim, int line) {
  if (holds) return;
  printf("line %d: %s; the last error is '%s'\n", line, claim, railyard_last_error());
  exit(1);
}

static railyard_fs* connect_with(const char* container, unsigned flags, const char* version) {
  const char* const settings[] = {"memory=32M", NULL};
  const railyard_fs_options options = {.flags = flags, .version = version, .settings = settings};
  railyard_fs* fs = NULL;
  OK(railyard_fs_connect(container, &options, &fs));
  return fs;
}

static void put(railyard_fs* fs, const char* path, const char* text) {
  railyard_file* file = NULL;
  OK(railyard_fs_open(fs, path, O_WRONLY | O_CREAT | O_TRUNC, 0640, &file));
  OK(railyard_file_write(file, 0, text, strlen(text)));
  OK(railyard_file_close(file));
}

static int holds(railyard_fs* fs, const char* path, const char* text) {
  railyard_file* file = NULL;
  char buffer[64];
  size_t count = 0;
  if (railyard_fs_open(fs, path, O_RDONLY, 0, &file) != 0) return 0;
  OK(railyard_file_read(file, 0, buffer, sizeof buffer, &count));
  OK(railyard_file_close(file));
  return count == strlen(text) && memcmp(buffer, text, count) == 0;
}

static void refusals(const char* container, railyard_fs* fs) {
  const char* const unusable[] = {"memory=lots", NULL};
  railyard_fs_options options = {.settings = unusable};
  railyard_fs* other = fs;
  railyard_file* file = NULL;
  struct stat status;

  errno = EDOM;
  FAILS(railyard_fs_connect(container, &options, &other), EINVAL, "lots");
  CHECK(other == NULL && errno == EDOM);
  options = (railyard_fs_options){.flags = RAILYARD_FS_NO_CREATE};
  FAILS(railyard_fs_connect("no-container", &options, &other), ENOENT, "no-container");
  options.flags = RAILYARD_FS_WRITE_BACK | RAILYARD_FS_ON_REQUEST;
  FAILS(railyard_fs_connect(container, &options, &other), EINVAL, "use one");
  FAILS(railyard_fs_open(fs, "missing", O_RDONLY, 0, &file), ENOENT, "missing");
  FAILS(railyard_fs_open(fs, NULL, O_RDONLY, 0, &file), EINVAL, "path");
  FAILS(railyard_fs_stat(NULL, "meta", &status), EINVAL, "fs");
  OK(railyard_fs_open(fs, "meta/config", O_RDONLY, 0, &file));
  CHECK(railyard_file_write(file, 0, "x", 1) == EBADF);
  OK(railyard_file_close(file));
  OK(railyard_file_close(NULL));
  put(fs, "taken", "");
  FAILS(railyard_fs_rename(fs, "meta/config", "taken", RAILYARD_RENAME_NO_REPLACE), EEXIST, "");
}

static void attributes(railyard_fs* fs) {
  struct stat status;
  char buffer[16];
  size_t bytes = 0;

  put(fs, "f", "text");
  OK(railyard_fs_chown(fs, "f", 7, 8));
  OK(railyard_fs_chown(fs, "f", (uid_t)-1, 9));
  OK(railyard_fs_set_mtime(fs, "f", 1500000000000000000));
  OK(railyard_fs_stat(fs, "/f", &status));
  CHECK(status.st_uid == 7 && status.st_gid == 9 && status.st_mtime == 1500000000);
  CHECK(S_ISREG(status.st_mode) && (status.st_mode & 0777) == 0640 && status.st_size == 4);

  OK(railyard_fs_setxattr(fs, "f", "user.k", "a\0b", 3));
  CHECK(railyard_fs_getxattr(fs, "f", "user.k", NULL, &bytes) == 0 && bytes == 3);
  bytes = 2;
  FAILS(railyard_fs_getxattr(fs, "f", "user.k", buffer, &bytes), ERANGE, "give 3");
  OK(railyard_fs_getxattr(fs, "f", "user.k", buffer, &bytes));
  CHECK(memcmp(buffer, "a\0b", 3) == 0);
  bytes = sizeof buffer;
  OK(railyard_fs_listxattr(fs, "f", buffer, &bytes));
  CHECK(bytes == sizeof "user.k" && strcmp(buffer, "user.k") == 0);
  OK(railyard_fs_removexattr(fs, "f", "user.k"));
  FAILS(railyard_fs_removexattr(fs, "f", "user.k"), ENODATA, "user.k");
}

static void commits(const char* container, railyard_fs* watcher) {
  railyard_fs* fs = connect_with(container, RAILYARD_FS_ON_REQUEST, NULL);
  put(fs, "asked", "1");
  CHECK(!holds(watcher, "asked", "1"));
  OK(railyard_fs_commit(fs));
  put(fs, "asked", "2");
  OK(railyard_fs_disconnect(fs));
  CHECK(holds(watcher, "asked", "1"));

  fs = connect_with(container, RAILYARD_FS_WRITE_BACK, NULL);
  put(fs, "meta/config", "new");
  OK(railyard_fs_disconnect(fs));
  CHECK(holds(watcher, "meta/config", "new"));

  fs = connect_with(container, 0, "first");
  CHECK(holds(fs, "meta/config", "{}") && railyard_fs_mkdir(fs, "d", 0777) == EROFS);
  OK(railyard_fs_disconnect(fs));
}

static void long_listing(const char* container) {
  enum { files = 2048 };
  railyard_fs* fs = connect_with(container, RAILYARD_FS_ON_REQUEST, NULL);
  railyard_dir* dir = NULL;
  const char* name = NULL;
  char path[32];
  char seen[files] = {0};
  int count = 0;

  OK(railyard_fs_mkdir(fs, "many", 0777));
  for (int index = 0; index < files; ++index) {
    sprintf(path, "many/%d", index);
    put(fs, path, "");
  }
  OK(railyard_fs_opendir(fs, "many", &dir));
  OK(railyard_fs_disconnect(fs));
  while (railyard_dir_read(dir, &name, NULL) == 0 && name != NULL) count += !seen[atoi(name)]++;
  CHECK(count == files && memchr(seen, 2, files) == NULL);
  OK(railyard_dir_close(dir));
}

static void after_fork(railyard_fs* fs) {
  int status = 1;
  if (fork() == 0) {
    put(fs, "child", "forked");
    _exit(0);
  }
  wait(&status);
  CHECK(status == 0 && holds(fs, "child", "forked"));
}

int main(int argc, char** argv) {
  railyard_fs* fs = NULL;
  CHECK(argc == 2 && *railyard_last_error() == '\0');
  OK(railyard_fs_connect(argv[1], NULL, &fs));
  refusals(argv[1], fs);
  attributes(fs);
  commits(argv[1], fs);
  long_listing(argv[1]);
  after_fork(fs);
  OK(railyard_fs_disconnect(fs));
  return 0;
}
