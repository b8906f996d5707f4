#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "base/descriptor.hpp"
#include "checkpoint/dataset.hpp"

// A stream is some pieces, end to end.
namespace railyard::checkpoint {

/// Takes the pieces' checksums from ranges of their stream, which come in any order, each byte
/// once. Thread-safe.
class StreamSums {
 public:
  explicit StreamSums(std::span<Piece> pieces);

  void add(std::uint64_t position, std::string_view bytes);
  /// Gives the pieces their checksums.
  void finish();

 private:
  struct Fragment {
    std::size_t piece = 0;
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
    std::uint32_t checksum = 0;
  };

  std::span<Piece> pieces_;
  std::vector<std::uint64_t> ends_;
  std::mutex mutex_;
  std::map<std::uint64_t, Fragment> fragments_;
};

/// Makes the pieces' files below a folder, and writes ranges of their stream. Other ranks may be
/// writing other pieces of the same files.
class StreamWriter {
 public:
  StreamWriter(Store& store, std::string folder, std::span<const Piece> pieces);

  void write(std::uint64_t position, std::string_view bytes) const;

 private:
  [[nodiscard]] Descriptor open(const Piece& piece) const;
  [[nodiscard]] std::string path_of(const Piece& piece) const;

  Store& store_;
  std::string folder_;
  std::span<const Piece> pieces_;
  std::vector<std::uint64_t> ends_;
};

/// Makes files that are written durable, with the folders above them. With `as_recorded`, they get
/// their entries' modes and times too.
void make_durable(Store& store, const std::string& folder, std::span<const Piece> pieces,
                  bool as_recorded = false);

void make_folders(const std::string& path);

/// Makes the folder `path` below `root`, with those between. None is more open than the one at the
/// same path below `model`, if that exists. All three end in '/', unless `path` is empty.
void make_folders_like(const std::string& root, const std::string& model, std::string_view path);

/// Where the file system has them.
void set_mode_and_time(const std::string& path, const Attributes& attributes);

}  // namespace railyard::checkpoint
