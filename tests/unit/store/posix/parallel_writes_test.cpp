#include "store/posix/parallel_writes.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/units.hpp"
#include "io/parallel.hpp"
#include "support/content.hpp"

namespace railyard::posix {
namespace {

Descriptor file_of_size(std::size_t size) {
  Descriptor file(::memfd_create("file", MFD_CLOEXEC));
  EXPECT_EQ(::ftruncate(file.get(), static_cast<off_t>(size)), 0);
  return file;
}

std::string bytes_in(const Descriptor& file) {
  std::string bytes(::lseek(file.get(), 0, SEEK_END), '\0');
  bytes.resize(file.read_at(0, bytes, "file"));
  return bytes;
}

TEST(ParallelWritesThreads, PiecesThatSharePagesAllArrive) {
  constexpr std::size_t piece = 100'001;
  constexpr std::size_t pieces = 64;
  const std::string bytes = noise(pieces * piece, 1);
  for (const unsigned max_mapped : {0U, 2U, 8U}) {
    const Descriptor file = file_of_size(bytes.size());
    ParallelWrites writes(max_mapped);
    parallel_for(pieces, 8, [&](std::size_t index) {
      writes.write(file, index * piece, std::string_view(bytes).substr(index * piece, piece),
                   "file");
    });
    EXPECT_TRUE(bytes_in(file) == bytes) << max_mapped;
  }
}

TEST(MappedWrite, OneThatDoesNotFitFailsWithNoSignal) {
  const Descriptor file = file_of_size(10);
  EXPECT_FALSE(write_through_mapping(file, 0, std::string(mib, '\0')));
  EXPECT_FALSE(write_through_mapping(file, 8, std::string(3, '\0')));
  EXPECT_TRUE(write_through_mapping(file, 7, "end"));
  EXPECT_EQ(bytes_in(file), std::string(7, '\0') + "end");
}

}  // namespace
}  // namespace railyard::posix
