// The MPI-IO calls that read and write. Each rank moves its own bytes, and each call is complete
// when it returns.

#include <utility>

#include "front/mpiio/errors.hpp"
#include "front/mpiio/handles.hpp"

namespace railyard::mpiio {
namespace {

int set_status(MPI_Status* status, std::uint64_t bytes) {
  if (status == MPI_STATUS_IGNORE) return MPI_SUCCESS;
  MPI_Status_set_cancelled(status, 0);
  return MPI_Status_set_elements_x(status, MPI_BYTE, static_cast<MPI_Count>(bytes));
}

int as_request(MPI_Request* request, const std::function<std::uint64_t()>& access) {
  if (request == nullptr) return MPI_ERR_REQUEST;
  *request = MPI_REQUEST_NULL;
  auto bytes = std::make_unique<std::uint64_t>(access());
  const auto query = [](void* kept, MPI_Status* status) -> int {
    if (status != MPI_STATUS_IGNORE) status->MPI_ERROR = MPI_SUCCESS;
    return set_status(status, *static_cast<std::uint64_t*>(kept));
  };
  const auto release = [](void* kept) -> int {
    delete static_cast<std::uint64_t*>(kept);
    return MPI_SUCCESS;
  };
  const auto cancel = [](void*, int) -> int { return MPI_SUCCESS; };
  const int error = MPI_Grequest_start(query, release, cancel, bytes.release(), request);
  return error != MPI_SUCCESS ? error : MPI_Grequest_complete(*request);
}

void require_split(const SharedFile& file, bool is_begun) {
  if (file.split_bytes.has_value() == is_begun) return;
  throw MpiError(MPI_ERR_IO, file.location(), "a split collective call is out of turn",
                 "end each one before the next begins");
}

int begin_split(SharedFile& file, const std::function<std::uint64_t()>& access) {
  require_split(file, false);
  file.split_bytes = access();
  return MPI_SUCCESS;
}

int end_split(SharedFile& file, MPI_Status* status) {
  require_split(file, true);
  return set_status(status, std::exchange(file.split_bytes, std::nullopt).value_or(0));
}

}  // namespace
}  // namespace railyard::mpiio

using namespace railyard::mpiio;

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses)

#define BLOCKING(name, parameters, arguments, access)                             \
  ON_FILE(name, (LIST parameters, MPI_Status * status), (LIST arguments, status), \
          return set_status(status, access))

#define IMMEDIATE(name, parameters, arguments, access)                               \
  ON_FILE(name, (LIST parameters, MPI_Request * request), (LIST arguments, request), \
          return as_request(request, [&] { return access; }))

#define BEGIN(name, parameters, arguments, access) \
  ON_FILE(name, parameters, arguments, return begin_split(*file, [&] { return access; }))

#define END(name, Data) \
  ON_FILE(name, (Data data, MPI_Status * status), (data, status), return end_split(*file, status))

#define TOGETHER(verb, access) (file->collectively(Direction::verb, [&] { return access; }))

/// `c` is empty, or the suffix of the calls that take large counts.
#define FAMILY(verb, name, c, parameters, arguments, access)             \
  BLOCKING(name##c, parameters, arguments, access)                       \
  BLOCKING(name##_all##c, parameters, arguments, TOGETHER(verb, access)) \
  IMMEDIATE(i##name##c, parameters, arguments, access)                   \
  IMMEDIATE(i##name##_all##c, parameters, arguments, access)             \
  BEGIN(name##_all_begin##c, parameters, arguments, TOGETHER(verb, access))

#define MEMORY (Memory{const_cast<void*>(data), count, type})

#define ORDERED(verb) (file->access_ordered(Direction::verb, MEMORY))

#define WITH_POINTERS(verb, c, parameters, arguments)                                             \
  FAMILY(verb, verb, c, parameters, arguments, file->access(Direction::verb, MEMORY))             \
  FAMILY(verb, verb##_at, c, (MPI_Offset offset, LIST parameters), (offset, LIST arguments),      \
         file->access_at(Direction::verb, offset, MEMORY))                                        \
  BLOCKING(verb##_shared##c, parameters, arguments, file->access_shared(Direction::verb, MEMORY)) \
  IMMEDIATE(i##verb##_shared##c, parameters, arguments,                                           \
            file->access_shared(Direction::verb, MEMORY))                                         \
  ON_FILE_IN_ORDER(verb##_ordered##c, (LIST parameters, MPI_Status * status),                     \
                   (LIST arguments, status), return set_status(status, ORDERED(verb)))            \
  ON_FILE_IN_ORDER(verb##_ordered_begin##c, parameters, arguments,                                \
                   return begin_split(*file, [&] { return ORDERED(verb); }))

#define TRANSFERS(verb, c, Data, Count) \
  WITH_POINTERS(verb, c, (Data data, Count count, MPI_Datatype type), (data, count, type))

TRANSFERS(read, , void*, int)
TRANSFERS(write, , const void*, int)
#if MPI_VERSION >= 4
TRANSFERS(read, _c, void*, MPI_Count)
TRANSFERS(write, _c, const void*, MPI_Count)
#endif
END(read_all_end, void*)
END(read_at_all_end, void*)
END(read_ordered_end, void*)
END(write_all_end, const void*)
END(write_at_all_end, const void*)
END(write_ordered_end, const void*)

// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)
