/* Heat spreads round a ring of cells, a stretch of which belongs to each rank.
 *
 *     heat STEPS [MILLISECONDS]
 *
 * It restarts from the newest checkpoint, and pauses so long in each step. The result depends only
 * on the steps and the number of ranks. The status is 0 once all steps are done, 3 if it was asked
 * to stop before that, and 1 or 2 after an error. */
#define _POSIX_C_SOURCE 200809L /* NOLINT */

#include <mpi.h>
#include <scr.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { cells = 1 << 16 };
enum { finished = 0, failed = 1, misused = 2, stopped = 3 };

struct State {
  long step;
  long ranks;
  double heat[cells + 2]; /* The first and the last are the neighbours'. */
};

static struct State state;
static int rank;
static int ranks;

static void begin(void) {
  state.step = 0;
  state.ranks = ranks;
  for (long cell = 1; cell <= cells; ++cell) state.heat[cell] = (double)(cell * (rank + 1) % 1000);
}

static void advance(void) {
  double* heat = state.heat;
  const int left = (rank + ranks - 1) % ranks;
  const int right = (rank + 1) % ranks;
  MPI_Sendrecv(&heat[1], 1, MPI_DOUBLE, left, 0, &heat[cells + 1], 1, MPI_DOUBLE, right, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Sendrecv(&heat[cells], 1, MPI_DOUBLE, right, 0, &heat[0], 1, MPI_DOUBLE, left, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  double before = heat[0];
  for (long cell = 1; cell <= cells; ++cell) {
    const double own = heat[cell];
    heat[cell] = (before + 2 * own + heat[cell + 1]) / 4;
    before = own;
  }
  ++state.step;
}

/* The application names its file below the prefix, and opens it wherever the library says. */
static FILE* open_own_file(const char* checkpoint, const char* mode) {
  const char* prefix = SCR_Config("SCR_PREFIX");
  char name[2 * SCR_MAX_FILENAME];
  char path[SCR_MAX_FILENAME];
  snprintf(name, sizeof name, "%s/%s/rank-%d", prefix ? prefix : ".", checkpoint, rank);
  free((void*)prefix);
  return SCR_Route_file(name, path) == SCR_SUCCESS ? fopen(path, mode) : NULL;
}

static int checkpoint(void) {
  char name[SCR_MAX_FILENAME];
  snprintf(name, sizeof name, "step-%ld", state.step);
  if (SCR_Start_output(name, SCR_FLAG_CHECKPOINT) != SCR_SUCCESS) return 0;
  FILE* file = open_own_file(name, "wb");
  int valid = file && fwrite(&state, sizeof state, 1, file) == 1;
  if (file && fclose(file) != 0) valid = 0;
  return SCR_Complete_output(valid) == SCR_SUCCESS;
}

/* Tries each checkpoint, newest first, until all ranks can read one. */
static int restart_or_begin(void) {
  for (;;) {
    char name[SCR_MAX_FILENAME];
    int found = 0;
    if (SCR_Have_restart(&found, name) != SCR_SUCCESS) return 0;
    if (!found) break;
    if (SCR_Start_restart(name) != SCR_SUCCESS) return 0;
    FILE* file = open_own_file(name, "rb");
    const int valid = file && fread(&state, sizeof state, 1, file) == 1 && state.ranks == ranks;
    if (file) fclose(file);
    if (SCR_Complete_restart(valid) == SCR_SUCCESS) {
      if (rank == 0) printf("restarted from %s\n", name);
      return 1;
    }
  }
  begin();
  if (rank == 0) printf("started afresh\n");
  return 1;
}

static void report(void) {
  double own = 0;
  double sum = 0;
  for (long cell = 1; cell <= cells; ++cell) own += state.heat[cell] * state.heat[cell];
  MPI_Reduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("finished %ld steps: %.17g\n", state.step, sum);
}

static int run(long steps, long pause_ms) {
  if (!restart_or_begin()) return failed;
  const struct timespec pause = {pause_ms / 1000, pause_ms % 1000 * 1000000};
  while (state.step < steps) {
    advance();
    nanosleep(&pause, NULL);

    /* A checkpoint is also due when the job is about to be stopped. */
    int due = 0;
    if (SCR_Need_checkpoint(&due) != SCR_SUCCESS) return failed;
    if (!due && state.step < steps) continue;
    if (!checkpoint()) return failed;
    if (rank == 0) printf("checkpointed step-%ld\n", state.step);

    int leave = 0;
    if (SCR_Should_exit(&leave) != SCR_SUCCESS) return failed;
    if (leave && state.step < steps) {
      if (rank == 0) printf("stopped at step %ld\n", state.step);
      return stopped;
    }
  }
  report();
  return finished;
}

/* Negative unless the text is a count. */
static long count_in(const char* text) {
  char* end = NULL;
  const long count = strtol(text, &end, 10);
  return end != text && *end == '\0' ? count : -1;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  setvbuf(stdout, NULL, _IOLBF, BUFSIZ);

  /* The environment and .scrconf override these. */
  SCR_Config("SCR_CACHE_BYPASS=0");
  SCR_Config("SCR_FLUSH_ASYNC=1");
  SCR_Config("SCR_CHECKPOINT_INTERVAL=10");

  const long steps = argc == 2 || argc == 3 ? count_in(argv[1]) : -1;
  const long pause_ms = argc == 3 ? count_in(argv[2]) : 0;
  int status = failed;
  if (steps < 0 || pause_ms < 0) {
    if (rank == 0) fprintf(stderr, "usage: heat STEPS [MILLISECONDS]\n");
    status = misused;
  } else if (SCR_Init() == SCR_SUCCESS) {
    status = run(steps, pause_ms);
    if (SCR_Finalize() != SCR_SUCCESS) status = failed;
  }
  MPI_Finalize();
  return status;
}
