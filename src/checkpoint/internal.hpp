#pragma once

#include <atomic>
#include <functional>

#include "railyard/checkpoint.hpp"

/// The steps of Checkpointer::save() and load(), for front ends that copy the bytes themselves.
/// This header is not installed. Calls on a Checkpointer are collective unless they say otherwise.
namespace railyard::internal {

/// A file of the dataset that is being written, as memory. Once the cache has evicted that dataset,
/// a later one gets the same MappedFile for a file of the same path and size.
struct MappedFile {
  std::span<char> bytes;
  bool is_in_memory = false;  ///< Its pages never go to a disk, so they may be pinned.
  /// It will not be given out again, and must not be written after this save.
  std::atomic<bool> is_retired = false;
};

struct FileSize {
  std::string path;
  std::uint64_t bytes = 0;
};

/// Like Checkpointer::start_output(), for a checkpoint that finish_save() ends.
RAILYARD_API void start_save(Checkpointer& job, std::string_view name,
                             const AttributeMap& attributes);
/// Not collective. Adds files to the checkpoint. They hold arbitrary bytes.
RAILYARD_API std::vector<std::shared_ptr<MappedFile>> map_files(Checkpointer& job,
                                                                const std::vector<FileSize>& files);
using PutFile = std::function<void(const std::string& path, std::string_view bytes)>;
/// `rest` finishes the writing, in the background where the group allows that, and may add files.
/// If it throws on any rank, the checkpoint is dropped. To drop it earlier, call
/// Checkpointer::complete_output(false) in place of this.
RAILYARD_API SavedCheckpoint finish_save(Checkpointer& job,
                                         std::function<void(const PutFile&)> rest);

/// Returns the name of the checkpoint that the next calls read, or nullopt on a first run.
RAILYARD_API std::optional<std::string> start_load(Checkpointer& job, std::string_view name);
/// Throws ErrorKind::not_found for a file that the checkpoint lacks.
RAILYARD_API std::vector<std::uint64_t> sizes_of(Checkpointer& job,
                                                 const std::vector<std::string>& paths);
RAILYARD_API void read(Checkpointer& job, const std::vector<ReadRange>& ranges);
/// All ranks give the same `failure`, which is empty after success. Returns true if the checkpoint
/// was damaged, and start_load() will offer an older one.
RAILYARD_API bool finish_load(Checkpointer& job, std::string_view failure);

/// For use between a start and its finish. Rank 0 gets, or gives, one value for each rank.
RAILYARD_API std::vector<std::string> gather(Checkpointer& job, const std::string& own);
RAILYARD_API std::string scatter(Checkpointer& job, const std::vector<std::string>& values);

// A checkpoint that several processes send straight from memory, with no group and no cache. One
// reserves it, and passes the ticket to the others. Each sends one of the parts, and then the last
// part commits it. Buffers with the same path follow each other in one file.

/// `bytes` is an estimate, for quotas.
RAILYARD_API std::string reserve_parts(const Client& client, std::string_view container,
                                       std::string_view name, const AttributeMap& attributes,
                                       std::uint32_t parts, std::uint64_t bytes,
                                       const Monitor& monitor);
RAILYARD_API void send_part(const Client& client, std::string_view container,
                            std::string_view ticket, std::uint32_t part,
                            const std::vector<NamedBuffer>& buffers, const Monitor& monitor);

}  // namespace railyard::internal
