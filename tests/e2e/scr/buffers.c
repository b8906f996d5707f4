/* buffers CONTAINER THREADS SAVES: loads what the last run has saved, on any number of ranks, and
 * saves again. Rank 0 prints the name that it has loaded. */
#include <errno.h>
#include <railyard/job_mpi.h>
#include <stdio.h>
#include <string.h>

enum { cells = 500000 };

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "%s: %s\n", what, railyard_last_error());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char** argv) {
  static int grid[cells];
  int level = atoi(argv[2]) ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  MPI_Init_thread(&argc, &argv, level, &level);
  const railyard_group group = railyard_mpi_group(MPI_COMM_WORLD);
  char cache[32];
  char node[32];
  char path[32];
  snprintf(cache, sizeof cache, "cache-%u", group.rank);
  snprintf(node, sizeof node, "node=n%u", group.rank);
  const char* settings[] = {node, NULL};
  const railyard_job_options options = {.cache = cache, .group = &group, .settings = settings};
  railyard_job* job = NULL;
  require(railyard_job_open(argv[1], &options, &job) == 0, "open");

  int step = 0;
  const char* loaded = NULL;
  railyard_buffer buffers[] = {{"grid-1", grid, sizeof grid}, {"step", &step, sizeof step}};
  require(railyard_job_load(job, NULL, buffers, 2, &loaded) == 0, "load");
  for (int cell = 0; loaded && cell < cells; ++cell)
    require(grid[cell] == cell + step + 1, "a cell");
  if (group.rank == 0) puts(loaded ? loaded : "none");
  require(railyard_job_load(job, "absent", buffers, 2, &loaded) == ENOENT && !loaded, "no version");

  snprintf(path, sizeof path, "grid-%u", group.rank);
  buffers[0].path = path;
  for (int left = atoi(argv[3]); left > 0; --left) {
    const char* attributes[] = {"by=c", NULL};
    char name[32];
    snprintf(name, sizeof name, "step-%d", ++step);
    for (int cell = 0; cell < cells; ++cell) grid[cell] = cell + step + (int)group.rank;
    require(railyard_job_save(job, name, buffers, group.rank == 0 ? 2 : 1, attributes) == 0,
            "save");
    memset(grid, 0, sizeof grid);
    int stops = 1;
    require(railyard_job_should_exit(job, &stops) == 0 && !stops, "should_exit");
  }
  require(railyard_job_wait_until_protected(job) == 0, "protected");
  require(railyard_job_wait_until_durable(job) == 0, "durable");
  require(railyard_job_close(job) == 0, "close");
  return MPI_Finalize();
}
