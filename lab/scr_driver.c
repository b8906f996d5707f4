/* scr_driver LOG WORD...: one rank of an SCR application that does as its words say. For each verb
 * it appends the verb, its code and its answer to LOG, with tabs between. "-" stands for NULL.
 *
 *   init, finalize, config TEXT, start NAME FLAGS, complete, start-checkpoint, complete-checkpoint,
 *   have, start-restart, complete-restart, route NAME, need, should-exit, current NAME, drop NAME,
 *   delete NAME, version   the calls of scr.h
 *   load FILE              maps the bytes to write
 *   write NAME             routes a file and writes them
 *   write-part NAME        writes only this rank's share of them, at its offset
 *   read NAME COPY         routes a file and copies it
 *   spoil                  makes this rank invalid in this phase, as a failed read or write does
 *   await FILE             waits, with no call, until the file exists
 *   unlink FILE, pause MICROSECONDS
 *   clock                  waits for all ranks, and answers with the time in seconds
 *
 * If DRIVER_THREADS is set, it asks for MPI_THREAD_MULTIPLE. */
#define _DEFAULT_SOURCE /* NOLINT */

#include <fcntl.h>
#include <mpi.h>
#include <scr.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

static char** words;
static char answer[SCR_MAX_FILENAME];
static char* data;
static size_t data_bytes;
static int valid = 1;

static const char* next(void) {
  if (!*words) abort();
  const char* word = *words++;
  return strcmp(word, "-") == 0 ? NULL : word;
}

static int load(const char* path) {
  if (data_bytes > 0) munmap(data, data_bytes);
  const int file = open(path, O_RDONLY);
  if (file < 0) abort();
  data_bytes = (size_t)lseek(file, 0, SEEK_END);
  if (data_bytes > 0) data = mmap(NULL, data_bytes, PROT_READ, MAP_SHARED | MAP_POPULATE, file, 0);
  return close(file);
}

static int write_share(const char* name, int share, int shares) {
  if (SCR_Route_file(name, answer) != SCR_SUCCESS) return 1;
  const int file = open(answer, O_WRONLY | O_CREAT | (shares == 1 ? O_TRUNC : 0), 0666);
  if (file < 0) return 2;
  size_t offset = data_bytes * share / shares;
  const size_t end = data_bytes * (share + 1) / shares;
  for (ssize_t count = 0; offset < end; offset += count) {
    count = pwrite(file, data + offset, end - offset, (off_t)offset);
    if (count <= 0) break;
  }
  return close(file) == 0 && offset == end ? 0 : 2;
}

static int write_part(const char* name) {
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  return write_share(name, rank, ranks);
}

static int read_file(void) {
  const char* name = next();
  const char* copy = next();
  if (SCR_Route_file(name, answer) != SCR_SUCCESS) return 1;
  const int from = open(answer, O_RDONLY);
  const int to = open(copy, O_WRONLY | O_CREAT | O_TRUNC, 0666);
  ssize_t count = 1;
  while (count > 0) count = sendfile(to, from, NULL, 1 << 30);
  close(from);
  close(to);
  return count == 0 ? 0 : 2;
}

static int spoiling(int code) {
  if (code != 0) valid = 0;
  return code;
}

static int complete(int (*call)(int)) {
  const int code = call(valid);
  valid = 1;
  return code;
}

static int start(void) {
  const char* name = next();
  return SCR_Start_output(name, atoi(next()));
}

static int have(void) {
  int flag = 0;
  return SCR_Have_restart(&flag, answer);
}

static int ask(int (*call)(int*)) {
  int flag = -1;
  const int code = call(&flag);
  snprintf(answer, sizeof answer, "%d", flag);
  return code;
}

static int config(const char* text) {
  const char* value = text ? SCR_Configf("%s", text) : SCR_Config(NULL);
  snprintf(answer, sizeof answer, "%s", value ? value : "NULL");
  free((void*)value);
  return 0;
}

static int await(const char* path) {
  while (access(path, F_OK) != 0) usleep(10000);
  return 0;
}

static int tell_time(void) {
  MPI_Barrier(MPI_COMM_WORLD);
  snprintf(answer, sizeof answer, "%f", MPI_Wtime());
  return 0;
}

static int obey(const char* verb) {
  if (!strcmp(verb, "init")) return SCR_Init();
  if (!strcmp(verb, "finalize")) return SCR_Finalize();
  if (!strcmp(verb, "config")) return config(next());
  if (!strcmp(verb, "start")) return start();
  if (!strcmp(verb, "complete")) return complete(SCR_Complete_output);
  if (!strcmp(verb, "start-checkpoint")) return SCR_Start_checkpoint();
  if (!strcmp(verb, "complete-checkpoint")) return complete(SCR_Complete_checkpoint);
  if (!strcmp(verb, "have")) return have();
  if (!strcmp(verb, "start-restart")) return SCR_Start_restart(answer);
  if (!strcmp(verb, "complete-restart")) return complete(SCR_Complete_restart);
  if (!strcmp(verb, "route")) return SCR_Route_file(next(), answer);
  if (!strcmp(verb, "need")) return ask(SCR_Need_checkpoint);
  if (!strcmp(verb, "should-exit")) return ask(SCR_Should_exit);
  if (!strcmp(verb, "current")) return SCR_Current(next());
  if (!strcmp(verb, "drop")) return SCR_Drop(next());
  if (!strcmp(verb, "delete")) return SCR_Delete(next());
  if (!strcmp(verb, "version")) return !strcpy(answer, SCR_Get_version());
  if (!strcmp(verb, "load")) return load(next());
  if (!strcmp(verb, "write")) return spoiling(write_share(next(), 0, 1));
  if (!strcmp(verb, "write-part")) return spoiling(write_part(next()));
  if (!strcmp(verb, "read")) return spoiling(read_file());
  if (!strcmp(verb, "spoil")) return valid = 0;
  if (!strcmp(verb, "await")) return await(next());
  if (!strcmp(verb, "unlink")) return unlink(next());
  if (!strcmp(verb, "pause")) return usleep(atoi(next()));
  if (!strcmp(verb, "clock")) return tell_time();
  abort();
}

int main(int argc, char** argv) {
  int level = getenv("DRIVER_THREADS") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  MPI_Init_thread(&argc, &argv, level, &level);
  words = argv + 1;
  const int log = open(next(), O_WRONLY | O_CREAT | O_APPEND, 0666);
  dprintf(log, "pid\t0\t%d\n", getpid());
  while (*words) {
    const char* verb = next();
    answer[0] = '\0';
    const int code = obey(verb);
    dprintf(log, "%s\t%d\t%s\n", verb, code, answer);
  }
  return MPI_Finalize();
}
