#pragma once

#include <mpi.h>
#include <strings.h>

#include <string>

#include "front/mpiio/type_map.hpp"
#include "fs/internal.hpp"

namespace railyard::mpiio {

/// The memory that a call reads into or writes from.
struct Memory {
  void* address = nullptr;
  MPI_Count count = 0;
  MPI_Datatype type = MPI_DATATYPE_NULL;
};

/// A file view: which bytes of a file a rank's calls reach. Offsets count etypes, as in MPI. Bad
/// arguments throw MpiError, and change nothing.
class View {
 public:
  View(std::string location, MPI_Offset displacement, MPI_Datatype etype, MPI_Datatype filetype,
       std::string representation);
  View(const View&) = delete;
  ~View();

  /// The outputs of MPI_File_get_view.
  void describe(MPI_Offset* displacement, MPI_Datatype* etype, MPI_Datatype* filetype,
                char* representation) const;
  [[nodiscard]] MPI_Offset byte_offset_of(MPI_Offset offset) const;
  /// The first offset that lies at or past the end of a file of this size.
  [[nodiscard]] MPI_Offset end_of(std::uint64_t file_bytes) const;
  [[nodiscard]] MPI_Offset etypes_in(const Memory& memory) const;

  /// Each returns how many bytes of `memory` it has moved.
  std::uint64_t write(internal::GroupFile& file, MPI_Offset offset, const Memory& memory) const;
  std::uint64_t read(internal::GroupFile& file, MPI_Offset offset, const Memory& memory) const;

 private:
  static constexpr const char* external = "external32";

  [[noreturn]] void refuse(int error_class, std::string_view cause, std::string_view advice) const;
  [[nodiscard]] bool is_external() const {
    return ::strcasecmp(representation_.c_str(), external) == 0;
  }
  [[nodiscard]] std::uint64_t stored_size_of(MPI_Datatype type) const;
  [[nodiscard]] TypeMap stored_map_of(MPI_Datatype type) const;
  [[nodiscard]] std::uint64_t position_of(MPI_Offset offset) const;
  [[nodiscard]] internal::Range extent_of(std::uint64_t position, std::uint64_t bytes) const;

  /// Calls `move(offset, piece)` for each piece of the file, until one comes back short. Returns
  /// the sum of the results.
  std::uint64_t for_each_piece(std::uint64_t position, std::span<char> bytes,
                               const auto& move) const;
  /// Moves `bytes` between the memory, which `map` describes, and the file.
  void gather(internal::GroupFile& file, std::uint64_t position, void* address, const TypeMap& map,
              std::uint64_t bytes) const;
  std::uint64_t scatter(internal::GroupFile& file, std::uint64_t position, void* address,
                        const TypeMap& map, std::uint64_t bytes) const;

  const std::string location_;
  const MPI_Offset displacement_;
  const std::string representation_;
  const std::uint64_t etype_bytes_;
  const TypeMap map_;
  MPI_Datatype etype_ = MPI_DATATYPE_NULL;
  MPI_Datatype filetype_ = MPI_DATATYPE_NULL;
};

}  // namespace railyard::mpiio
