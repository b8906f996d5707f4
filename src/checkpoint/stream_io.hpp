#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "base/block_hasher.hpp"
#include "base/descriptor.hpp"
#include "checkpoint/dataset.hpp"

// Checksums and writes of a logical stream: the bytes of a list of file ranges, concatenated.
namespace railyard::checkpoint {

/// Sets the checksums and hashes of file ranges from the bytes of their logical stream. The bytes
/// may be added in any order, but each exactly once. Thread-safe.
class StreamSums {
 public:
  explicit StreamSums(std::span<FileRange> ranges);

  void add(std::uint64_t position, std::string_view bytes);

 private:
  struct OpenBlock {
    BlockHasher hasher;
    std::map<std::uint64_t, std::pair<std::uint32_t, std::uint64_t>> checksums_and_sizes;
  };

  std::span<FileRange> ranges_;
  std::vector<std::uint64_t> ends_;
  std::mutex mutex_;
  std::map<std::uint64_t, OpenBlock> open_;  ///< By their positions in the stream.
};

/// Creates the ranges' files below a folder, and writes bytes to them by position in the logical
/// stream. Other ranks may be writing other ranges of the same files.
class StreamWriter {
 public:
  StreamWriter(Store& store, std::string folder, std::span<const FileRange> ranges);

  void write(std::uint64_t position, std::string_view bytes) const;

 private:
  [[nodiscard]] Descriptor open(const FileRange& range) const;
  [[nodiscard]] std::string path_of(const FileRange& range) const;

  Store& store_;
  std::string folder_;
  std::span<const FileRange> ranges_;
  std::vector<std::uint64_t> ends_;
};

/// Syncs the ranges' files and the folders above them. With `as_recorded`, also gives the files the
/// modes and times in their entries.
void make_durable(Store& store, const std::string& folder, std::span<const FileRange> ranges,
                  bool as_recorded = false);

void make_folders(const std::string& path);

/// Creates the folder `path` below `root`, and any missing parents. None gets wider permissions
/// than the folder at the same path below `model`, if that exists. All three arguments end in '/',
/// but `path` may be empty.
void make_folders_like(const std::string& root, const std::string& model, std::string_view path);

/// Sets a file's mode and modification time. A file system that does not support them is no error.
void set_mode_and_time(const std::string& path, const Attributes& attributes);

}  // namespace railyard::checkpoint
