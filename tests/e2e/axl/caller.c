/* Makes the AXL calls that its arguments name, and prints what they returned, as one line:
 *
 *     caller init create sync STATE_FILE add SOURCE DESTINATION dispatch wait free finalize
 *
 * With -DCOLLECTIVE they are the _comm calls, and '@' in a path stands for the rank. Besides the
 * calls: "poll" tests until the end, "await FILE" waits for a file, and "die" is kill -9. */
#define _POSIX_C_SOURCE 200809L

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#ifdef COLLECTIVE
#include <axl_mpi.h>
#define CALL0(name) name##_comm(MPI_COMM_WORLD)
#define CALL(name, ...) name##_comm(__VA_ARGS__, MPI_COMM_WORLD)
#define ADD(id, source, destination) CALL(AXL_Add, id, 1, &(source), &(destination))
#else
#include <axl.h>
#define CALL0(name) name()
#define CALL(name, ...) name(__VA_ARGS__)
#define ADD(id, source, destination) AXL_Add(id, source, destination)
#endif

static int rank = 0;
static int id = -1;
static char** words;

static void nap(void) { nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL); }

static const char* next_path(void) {
  char* path = *words++;
  for (char* at = strchr(path, '@'); at; at = strchr(at, '@')) *at = (char)('0' + rank);
  return strcmp(path, "NULL") == 0 ? NULL : path;
}

static axl_xfer_t next_type(void) {
  static const char* const names[] = {"null",  "default", "sync",    "daemon",    "dw",
                                      "bbapi", "native",  "pthread", "state_file"};
  const char* name = *words++;
  int type = AXL_XFER_NULL;
  while (type <= AXL_XFER_STATE_FILE && strcmp(names[type], name) != 0) ++type;
  return (axl_xfer_t)type;
}

static int call(const char* name) {
#define IS(word) (strcmp(name, word) == 0)
  if (IS("init")) return CALL0(AXL_Init);
  if (IS("finalize")) return CALL0(AXL_Finalize);
  if (IS("stop")) return CALL0(AXL_Stop);
  if (IS("dispatch")) return CALL(AXL_Dispatch, id);
  if (IS("resume")) return CALL(AXL_Resume, id);
  if (IS("resume-alone")) return AXL_Resume(id);
  if (IS("test")) return CALL(AXL_Test, id);
  if (IS("wait")) return CALL(AXL_Wait, id);
  if (IS("cancel")) return CALL(AXL_Cancel, id);
  if (IS("free")) return CALL(AXL_Free, id);
  if (IS("die")) return raise(SIGKILL);
  if (IS("create")) {
    const axl_xfer_t type = next_type();
    return id = CALL(AXL_Create, type, "step-1", next_path());
  }
  if (IS("add")) {
    const char* source = next_path();
    const char* destination = next_path();
    return ADD(id, source, destination);
  }
  if (IS("poll")) {
    while (CALL(AXL_Test, id) != AXL_SUCCESS) nap();
    return 0;
  }
  if (IS("await")) {
    for (const char* path = next_path(); access(path, F_OK) != 0;) nap();
    return 0;
  }
  abort();
}

static void cancel_and_exit(int number) {
  (void)number;
  _exit(AXL_Cancel(id) || AXL_Free(id) || AXL_Finalize());
}

int main(int argc, char** argv) {
  char codes[256] = "";
#ifdef COLLECTIVE
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
  signal(SIGUSR1, cancel_and_exit);
  for (words = argv + 1; words < argv + argc;) {
    const int code = call(*words++);
    sprintf(codes + strlen(codes), "%d ", code);
  }
  printf("%s\n", codes);
#ifdef COLLECTIVE
  MPI_Finalize();
#endif
  return 0;
}
