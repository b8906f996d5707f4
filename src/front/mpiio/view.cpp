#include "front/mpiio/view.hpp"

#include <climits>
#include <cstring>

#include "base/units.hpp"
#include "front/mpiio/errors.hpp"
#include "railyard/mpi.hpp"

namespace railyard::mpiio {
namespace {

// Memory with gaps is copied through a buffer of this size.
constexpr std::uint64_t max_packed_bytes = 4 * mib;

MPI_Datatype copy_of(MPI_Datatype type) {
  if (!is_predefined(type)) MpiGroup::check(MPI_Type_dup(type, &type));
  return type;
}

std::uint64_t size_of(MPI_Datatype type) {
  MPI_Count size = 0;
  MpiGroup::check(MPI_Type_size_x(type, &size));
  return size;
}

// The address may be MPI_BOTTOM, which is null.
char* at(void* address, std::int64_t offset) {
  return reinterpret_cast<char*>(reinterpret_cast<std::intptr_t>(address) + offset);
}

/// Where the bytes begin, if there is no gap among the first `bytes`.
std::optional<std::int64_t> only_run_of(const TypeMap& map, std::uint64_t bytes) {
  std::optional<std::int64_t> start;
  map.for_each_run(0, bytes, [&](std::int64_t offset, std::uint64_t length) {
    if (length == bytes) start = offset;
    return false;
  });
  return start;
}

}  // namespace

View::View(std::string location, MPI_Offset displacement, MPI_Datatype etype, MPI_Datatype filetype,
           std::string representation)
    : location_(std::move(location)),
      displacement_(displacement),
      representation_(std::move(representation)),
      etype_bytes_(stored_size_of(etype)),
      map_(stored_map_of(filetype)) {
  if (displacement < 0) refuse(MPI_ERR_ARG, "the displacement is negative", "give 0 or more");
  if (etype_bytes_ == 0 || map_.size() % etype_bytes_ != 0)
    refuse(MPI_ERR_ARG, "the filetype is not made of etypes", "give an etype that divides it");
  etype_ = copy_of(etype);
  filetype_ = copy_of(filetype);
}

View::~View() {
  for (MPI_Datatype* type : {&etype_, &filetype_}) {
    if (!is_predefined(*type)) MPI_Type_free(type);
  }
}

void View::refuse(int error_class, std::string_view cause, std::string_view advice) const {
  throw MpiError(error_class, location_, cause, advice);
}

std::uint64_t View::stored_size_of(MPI_Datatype type) const {
  if (type == MPI_DATATYPE_NULL) refuse(MPI_ERR_TYPE, "a datatype is null", "give a valid one");
  if (!is_external()) return size_of(type);
  MPI_Aint size = 0;
  MpiGroup::check(MPI_Pack_external_size(external, 1, type, &size));
  return size;
}

TypeMap View::stored_map_of(MPI_Datatype type) const {
  const std::uint64_t size = stored_size_of(type);
  TypeMap native(type);
  if (size == native.size()) return native;
  if (native.is_dense() && native.offset_of(0) == 0) return TypeMap(size);
  refuse(MPI_ERR_UNSUPPORTED_DATAREP, "a filetype with gaps has another size in external32",
         "make it of types with a fixed size, such as MPI_INT64_T");
}

void View::describe(MPI_Offset* displacement, MPI_Datatype* etype, MPI_Datatype* filetype,
                    char* representation) const {
  *displacement = displacement_;
  *etype = copy_of(etype_);
  *filetype = copy_of(filetype_);
  representation[representation_.copy(representation, MPI_MAX_DATAREP_STRING - 1)] = '\0';
}

std::uint64_t View::position_of(MPI_Offset offset) const {
  if (offset < 0 || static_cast<std::uint64_t>(offset) > INT64_MAX / etype_bytes_)
    refuse(MPI_ERR_ARG, "the offset is negative, or too large", "give one within the file");
  return offset * etype_bytes_;
}

MPI_Offset View::byte_offset_of(MPI_Offset offset) const {
  const std::uint64_t position = position_of(offset);
  return displacement_ + (map_.size() == 0 ? 0 : map_.offset_of(position));
}

MPI_Offset View::end_of(std::uint64_t file_bytes) const {
  if (map_.size() == 0) return 0;
  const auto is_past = [&](MPI_Offset offset) {
    return byte_offset_of(offset) >= static_cast<MPI_Offset>(file_bytes);
  };
  MPI_Offset high = 1;
  while (!is_past(high)) high *= 2;
  for (MPI_Offset low = 0; low < high;) {
    const MPI_Offset middle = low + (high - low) / 2;
    is_past(middle) ? high = middle : low = middle + 1;
  }
  return high;
}

MPI_Offset View::etypes_in(const Memory& memory) const {
  const std::uint64_t each = stored_size_of(memory.type);
  if (memory.count < 0 || (is_external() && memory.count > INT_MAX) ||
      (each > 0 && static_cast<std::uint64_t>(memory.count) > INT64_MAX / each))
    refuse(MPI_ERR_COUNT, "the count is negative, or too large", "give a smaller one");
  const std::uint64_t bytes = each * memory.count;
  if (bytes % etype_bytes_ != 0 || (bytes > 0 && map_.size() == 0))
    refuse(MPI_ERR_IO, "the data does not fit the view", "give a whole number of its etypes");
  return static_cast<MPI_Offset>(bytes / etype_bytes_);
}

internal::Range View::extent_of(std::uint64_t position, std::uint64_t bytes) const {
  internal::Range extent{UINT64_MAX, 0};
  map_.for_each_run(position, bytes, [&](std::int64_t offset, std::uint64_t length) {
    const std::uint64_t from = static_cast<std::uint64_t>(displacement_) + offset;
    if (from > INT64_MAX - length)
      refuse(MPI_ERR_ARG, "the view reaches outside the file", "give no negative displacements");
    extent = {std::min(extent.from, from), std::max(extent.to, from + length)};
    return true;
  });
  return extent;
}

std::uint64_t View::for_each_piece(std::uint64_t position, std::span<char> bytes,
                                   const auto& move) const {
  std::uint64_t done = 0;
  map_.for_each_run(position, bytes.size(), [&](std::int64_t offset, std::uint64_t length) {
    const std::uint64_t moved = move(displacement_ + offset, bytes.subspan(done, length));
    done += moved;
    return moved == length;
  });
  return done;
}

void View::gather(internal::GroupFile& file, std::uint64_t position, void* address,
                  const TypeMap& map, std::uint64_t bytes) const {
  const auto start = only_run_of(map, bytes);
  std::vector<char> buffer(start ? 0 : std::min(bytes, max_packed_bytes));
  file.write(extent_of(position, bytes), [&](const internal::GroupFile::Put& put) {
    const auto move = [&](std::uint64_t offset, std::span<char> piece) {
      put(offset, {piece.data(), piece.size()});
      return piece.size();
    };
    if (start) for_each_piece(position, {at(address, *start), bytes}, move);
    for (std::uint64_t done = 0; !start && done < bytes; done += buffer.size()) {
      const auto packed = std::span(buffer).first(std::min(buffer.size(), bytes - done));
      char* next = packed.data();
      map.for_each_run(done, packed.size(), [&](std::int64_t offset, std::uint64_t length) {
        next = std::copy_n(at(address, offset), length, next);
        return true;
      });
      for_each_piece(position + done, packed, move);
    }
  });
}

std::uint64_t View::scatter(internal::GroupFile& file, std::uint64_t position, void* address,
                            const TypeMap& map, std::uint64_t bytes) const {
  const auto start = only_run_of(map, bytes);
  std::vector<char> buffer(start ? 0 : std::min(bytes, max_packed_bytes));
  std::uint64_t done = 0;
  file.read(extent_of(position, bytes), [&](const internal::GroupFile::Get& get) {
    if (start) done = for_each_piece(position, {at(address, *start), bytes}, get);
    for (bool is_whole = !start; is_whole && done < bytes;) {
      const auto packed = std::span(buffer).first(std::min(buffer.size(), bytes - done));
      const std::uint64_t count = for_each_piece(position + done, packed, get);
      const char* next = packed.data();
      map.for_each_run(done, count, [&](std::int64_t offset, std::uint64_t length) {
        std::memcpy(at(address, offset), std::exchange(next, next + length), length);
        return true;
      });
      done += count;
      is_whole = count == packed.size();
    }
  });
  return done;
}

std::uint64_t View::write(internal::GroupFile& file, MPI_Offset offset,
                          const Memory& memory) const {
  const std::uint64_t position = position_of(offset);
  const std::uint64_t bytes = position_of(etypes_in(memory));
  if (bytes == 0) return 0;
  if (is_external()) {
    std::vector<char> converted(bytes);
    MPI_Aint end = 0;
    MpiGroup::check(MPI_Pack_external(external, memory.address, static_cast<int>(memory.count),
                                      memory.type, converted.data(), static_cast<MPI_Aint>(bytes),
                                      &end));
    gather(file, position, converted.data(), TypeMap(bytes), bytes);
  } else {
    gather(file, position, memory.address, TypeMap(memory.type), bytes);
  }
  return size_of(memory.type) * memory.count;
}

std::uint64_t View::read(internal::GroupFile& file, MPI_Offset offset, const Memory& memory) const {
  const std::uint64_t position = position_of(offset);
  const std::uint64_t bytes = position_of(etypes_in(memory));
  if (bytes == 0) return 0;
  if (!is_external()) return scatter(file, position, memory.address, TypeMap(memory.type), bytes);
  std::vector<char> converted(bytes);
  const std::uint64_t count = scatter(file, position, converted.data(), TypeMap(bytes), bytes) /
                              stored_size_of(memory.type);
  MPI_Aint end = 0;
  MpiGroup::check(MPI_Unpack_external(external, converted.data(), static_cast<MPI_Aint>(bytes),
                                      &end, memory.address, static_cast<int>(count), memory.type));
  return size_of(memory.type) * count;
}

}  // namespace railyard::mpiio
