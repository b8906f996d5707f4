// ways_in WAY write|read CONTAINER FILE BYTES CALL_BYTES: writes one file from start to end, or
// reads and checks it, and prints the seconds from connecting to closing.
//
// WAY is posix (CONTAINER is then its mount), mpi-io, hdf5 or file-api.

#include <mpi.h>
#include <railyard/fs.h>
#include <railyard/hdf5.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char *container, *name;
static int writes;
static uint64_t bytes, call_bytes, offset;
static char *expected, *buffer;

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "ways_in: %s failed %s\n", what, railyard_last_error());
  exit(1);
}

/// Checks what the last call has read, and makes ready for the next, if there is one.
static int goes_on(void) {
  static int has_begun;
  if (has_begun) {
    require(writes || memcmp(buffer, expected, call_bytes) == 0, "the comparison");
    offset += call_bytes;
  }
  has_begun = 1;
  memcpy(expected, &offset, sizeof offset);
  return offset < bytes;
}

static const char* path_after(const char* prefix) {
  static char path[4096];
  snprintf(path, sizeof path, "%s%s/%s", prefix, container, name);
  return path;
}

static void by_posix(void) {
  const int file = open(path_after(""), writes ? O_WRONLY | O_CREAT : O_RDONLY, 0644);
  while (goes_on()) {
    const ssize_t count = writes ? write(file, buffer, call_bytes) : read(file, buffer, call_bytes);
    require(count == (ssize_t)call_bytes, "a call");
  }
  require(close(file) == 0, "closing");
}

static void by_mpi_io(void) {
  MPI_File file;
  const int mode = writes ? MPI_MODE_WRONLY | MPI_MODE_CREATE : MPI_MODE_RDONLY;
  require(!MPI_File_open(MPI_COMM_WORLD, path_after("railyard:"), mode, MPI_INFO_NULL, &file),
          "opening");
  while (goes_on()) {
    require(!(writes ? MPI_File_write(file, buffer, (int)call_bytes, MPI_BYTE, MPI_STATUS_IGNORE)
                     : MPI_File_read(file, buffer, (int)call_bytes, MPI_BYTE, MPI_STATUS_IGNORE)),
            "a call");
  }
  require(!MPI_File_close(&file), "closing");
}

static void by_hdf5(void) {
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS), type = H5T_NATIVE_CHAR, usual = H5P_DEFAULT;
  require(H5Pset_fapl_railyard(access, container) >= 0, "setting the driver");
  const hsize_t length = bytes, count = call_bytes;
  const hid_t all = H5Screate_simple(1, &length, NULL), part = H5Screate_simple(1, &count, NULL);
  const hid_t file = writes ? H5Fcreate(name, H5F_ACC_TRUNC, usual, access)
                            : H5Fopen(name, H5F_ACC_RDONLY, access);
  const hid_t data =
      writes ? H5Dcreate2(file, "x", type, all, usual, usual, usual) : H5Dopen2(file, "x", usual);
  while (goes_on()) {
    const hsize_t start = offset;
    H5Sselect_hyperslab(all, H5S_SELECT_SET, &start, NULL, &count, NULL);
    require((writes ? H5Dwrite(data, type, part, all, usual, buffer)
                    : H5Dread(data, type, part, all, usual, buffer)) >= 0,
            "a call");
  }
  require(H5Dclose(data) >= 0 && H5Fclose(file) >= 0, "closing");
}

static void by_file_api(void) {
  railyard_fs* files = NULL;
  railyard_file* file = NULL;
  require(!railyard_fs_connect(container, NULL, &files) &&
              !railyard_fs_open(files, name, writes ? O_WRONLY | O_CREAT : O_RDONLY, 0644, &file),
          "opening");
  while (goes_on()) {
    size_t count;
    require(!(writes ? railyard_file_write(file, offset, buffer, call_bytes)
                     : railyard_file_read(file, offset, buffer, call_bytes, &count)),
            "a call");
  }
  require(!railyard_file_close(file) && !railyard_fs_disconnect(files), "closing");
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int count, char** words) {
  require(count == 7, "reading the arguments");
  const char* way = words[1];
  writes = strcmp(words[2], "write") == 0;
  container = words[3];
  name = words[4];
  bytes = strtoull(words[5], NULL, 10);
  call_bytes = strtoull(words[6], NULL, 10);
  expected = malloc(call_bytes);
  buffer = writes ? expected : malloc(call_bytes);
  for (uint64_t index = 0; index < call_bytes; ++index) expected[index] = (char)rand();

  const int uses_mpi = strcmp(way, "mpi-io") == 0;
  if (uses_mpi) MPI_Init(&count, &words);
  const double start = now();
  if (uses_mpi) by_mpi_io();
  if (strcmp(way, "posix") == 0) by_posix();
  if (strcmp(way, "hdf5") == 0) by_hdf5();
  if (strcmp(way, "file-api") == 0) by_file_api();
  require(offset >= bytes, "finding the way");
  printf("%f\n", now() - start);
  return uses_mpi ? MPI_Finalize() : 0;
}
