// mpiio_driver VERB...: makes MPI-IO calls on one file. For each verb, rank 0 prints a line with
// the verb, the outcome (or "differs" if the ranks disagree) and the seconds that MPI took.
//
//   open NAME MODE               MODE has letters of: read, write, create, exclusive, append,
//   delete sync, close, delete NAME, resize BYTES, preallocate BYTES, atomic, shared size, position
//   the outcome is the number write HOW GRAIN BYTES SEED   the ranks take turns of GRAIN bytes,
//   until each has done BYTES read HOW GRAIN BYTES SEED    the same, and checks them rotate each
//   rank takes the turns of the next die                          kill -9 for every rank
//
// HOW is own (the rank's pointer), at, all, at_all, later, later_all or split.

#include <mpi.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { wrong_bytes = -1, wrong_count = -2 };

static MPI_File file = MPI_FILE_NULL;
static int rank, ranks, turn;
static double seconds;
static MPI_Offset number;

static int is(const char* word, const char* other) { return strcmp(word, other) == 0; }

static char byte_at(uint64_t offset, uint64_t seed) {
  const uint64_t word = (offset / 8 + 1 + (seed << 40)) * 0x9e3779b97f4a7c15U;
  return (char)((word ^ word >> 29) >> offset % 8 * 8);
}

static int mode_of(const char* letters) {
  const int reads = strchr(letters, 'r') != NULL;
  int mode = !strchr(letters, 'w') ? MPI_MODE_RDONLY : reads ? MPI_MODE_RDWR : MPI_MODE_WRONLY;
  if (strchr(letters, 'c')) mode |= MPI_MODE_CREATE;
  if (strchr(letters, 'e')) mode |= MPI_MODE_EXCL;
  if (strchr(letters, 'a')) mode |= MPI_MODE_APPEND;
  if (strchr(letters, 'd')) mode |= MPI_MODE_DELETE_ON_CLOSE;
  return mode;
}

#define TRANSFER(verb)                                                                      \
  static int do_##verb(const char* how, char* data, int count, MPI_Status* status) {        \
    if (is(how, "own")) return MPI_File_##verb(file, data, count, MPI_BYTE, status);        \
    if (is(how, "at")) return MPI_File_##verb##_at(file, 0, data, count, MPI_BYTE, status); \
    if (is(how, "all")) return MPI_File_##verb##_all(file, data, count, MPI_BYTE, status);  \
    if (is(how, "at_all")) {                                                                \
      return MPI_File_##verb##_at_all(file, 0, data, count, MPI_BYTE, status);              \
    }                                                                                       \
    if (is(how, "split")) {                                                                 \
      const int code = MPI_File_##verb##_all_begin(file, data, count, MPI_BYTE);            \
      return code ? code : MPI_File_##verb##_all_end(file, data, status);                   \
    }                                                                                       \
    MPI_Request request;                                                                    \
    const int code = is(how, "later")                                                       \
                         ? MPI_File_i##verb##_at(file, 0, data, count, MPI_BYTE, &request)  \
                         : MPI_File_i##verb##_all(file, data, count, MPI_BYTE, &request);   \
    return code ? code : MPI_Wait(&request, status);                                        \
  }
TRANSFER(read)
TRANSFER(write)

static int view_turns(int grain) {
  MPI_Datatype piece, layout;
  MPI_Type_contiguous(grain, MPI_BYTE, &piece);
  MPI_Type_create_resized(piece, 0, (MPI_Aint)grain * ranks, &layout);
  MPI_Type_commit(&layout);
  // The worst that a user can ask for.
  MPI_Info hints;
  MPI_Info_create(&hints);
  MPI_Info_set(hints, "romio_ds_write", "enable");
  const int code =
      MPI_File_set_view(file, (MPI_Offset)grain * turn, MPI_BYTE, layout, "native", hints);
  MPI_Info_free(&hints);
  MPI_Type_free(&layout);
  MPI_Type_free(&piece);
  return code;
}

/// Fills the data with what belongs in this rank's turns, or says whether it holds that already.
static int fill_or_check(char* data, int bytes, int grain, uint64_t seed, int fills) {
  for (int start = 0; start < bytes; start += grain) {
    const uint64_t offset = (uint64_t)start * ranks + (uint64_t)grain * turn;
    for (int index = 0; index < grain && start + index < bytes; ++index) {
      const char expected = byte_at(offset + index, seed);
      if (fills) data[start + index] = expected;
      if (data[start + index] != expected) return 0;
    }
  }
  return 1;
}

static int transfer(int writes, char** words) {
  const int grain = atoi(words[1]), bytes = atoi(words[2]), seed = atoi(words[3]);
  char* data = malloc(bytes);
  memset(data, 1, bytes);
  if (writes) fill_or_check(data, bytes, grain, seed, 1);
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  MPI_Status status;
  int code = view_turns(grain), count = 0;
  if (!code) code = (writes ? do_write : do_read)(words[0], data, bytes, &status);
  MPI_Barrier(MPI_COMM_WORLD);
  seconds = MPI_Wtime() - start;
  if (!code) MPI_Get_count(&status, MPI_BYTE, &count);
  if (!code && !writes && !fill_or_check(data, bytes, grain, seed, 0)) code = wrong_bytes;
  // Open MPI's own non-blocking collectives leave the count unset.
  if (!code && count != bytes && !is(words[0], "later_all")) code = wrong_count;
  free(data);
  return code;
}

/// Moves `*word` past the verb's arguments.
static int run(const char* verb, char*** word) {
  char** arguments = *word;
  if (is(verb, "write") || is(verb, "read")) {
    *word += 4;
    return transfer(is(verb, "write"), arguments);
  }
  if (is(verb, "open")) {
    *word += 2;
    return MPI_File_open(MPI_COMM_WORLD, arguments[0], mode_of(arguments[1]), MPI_INFO_NULL, &file);
  }
  if (is(verb, "delete")) {
    int code = rank == 0 ? MPI_File_delete(arguments[0], MPI_INFO_NULL) : 0;
    if (code) MPI_Error_class(code, &code);
    MPI_Bcast(&code, 1, MPI_INT, 0, MPI_COMM_WORLD);
    *word += 1;
    return code;
  }
  if (is(verb, "resize")) return MPI_File_set_size(file, atoll(*(*word)++));
  if (is(verb, "preallocate")) return MPI_File_preallocate(file, atoll(*(*word)++));
  if (is(verb, "sync")) return MPI_File_sync(file);
  if (is(verb, "close")) return MPI_File_close(&file);
  if (is(verb, "size")) return MPI_File_get_size(file, &number);
  if (is(verb, "position")) return MPI_File_get_position(file, &number);
  if (is(verb, "atomic")) return MPI_File_set_atomicity(file, 1);
  if (is(verb, "shared")) return MPI_File_write_shared(file, "x", 1, MPI_BYTE, MPI_STATUS_IGNORE);
  if (is(verb, "die")) raise(SIGKILL);
  if (!is(verb, "rotate")) MPI_Abort(MPI_COMM_WORLD, 2);
  turn = (turn + 1) % ranks;
  return MPI_SUCCESS;
}

static const char* name_of(int code) {
  if (code == MPI_SUCCESS) return "ok";
  if (code < 0) return code == wrong_bytes ? "wrong-bytes" : "wrong-count";
  MPI_Error_class(code, &code);
  if (code == MPI_ERR_NO_SUCH_FILE) return "no-such-file";
  if (code == MPI_ERR_FILE_EXISTS) return "exists";
  if (code == MPI_ERR_BAD_FILE) return "bad-file";
  if (code == MPI_ERR_AMODE) return "bad-mode";
  return code == MPI_ERR_UNSUPPORTED_OPERATION ? "unsupported" : "failed";
}

int main(int count, char** words) {
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  turn = rank;
  for (char** word = words + 1; *word != NULL;) {
    const char* verb = *word++;
    seconds = -1;
    number = -1;
    const double start = MPI_Wtime();
    const int code = run(verb, &word);
    char outcome[32] = "", first[32];
    snprintf(outcome, sizeof outcome, "%s", name_of(code));
    if (number >= 0) snprintf(outcome, sizeof outcome, "%lld", (long long)number);
    memcpy(first, outcome, sizeof first);
    MPI_Bcast(first, sizeof first, MPI_CHAR, 0, MPI_COMM_WORLD);
    int agree = is(first, outcome);
    MPI_Allreduce(MPI_IN_PLACE, &agree, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    if (seconds < 0) seconds = MPI_Wtime() - start;
    if (rank == 0) printf("%s %s %f\n", verb, agree ? outcome : "differs", seconds);
    fflush(stdout);
  }
  return MPI_Finalize();
}
