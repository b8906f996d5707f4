#pragma once

#include <deque>
#include <future>
#include <map>
#include <memory>
#include <set>

#include "fs/mutation.hpp"
#include "fs/staging.hpp"

namespace railyard::fs {

/// Chunks that go to the store as one object.
struct PendingObject {
  std::vector<std::shared_ptr<const Chunk>> chunks;
  std::uint64_t bytes = 0;
  std::string_view key_suffix;
};

/// The upload of a PendingObject. Its result is one extent that holds the ranges of all its chunks,
/// end to end.
class Upload {
 public:
  virtual ~Upload() = default;

  [[nodiscard]] virtual bool is_done() = 0;
  /// Waits for the upload and returns its extent, or throws. An upload that had already failed is
  /// tried once more.
  virtual const Extent& await() = 0;
};

/// This node's view of a file that is open, or has uncommitted writes. It has four layers, of which
/// later ones win: the stored file, mutations whose objects are uploaded, chunks being uploaded,
/// and chunks still being written. Not thread-safe.
///
/// Appended bytes have no offset until they are committed, as other nodes may append first. They
/// are staged at offsets of their own, from `first_append_offset` on, and shown after all other
/// bytes.
class FileData {
 public:
  /// Queues a chunk for upload. Returns the upload, and the chunk's offset in the object.
  using Post = std::function<std::pair<std::shared_ptr<Upload>, std::uint64_t>(
      std::shared_ptr<const Chunk>)>;

  static constexpr std::uint64_t first_append_offset = 1ULL << 63;

  struct StagedRanges {
    std::shared_ptr<const Chunk> chunk;
    RangeSet ranges;          ///< Of the file.
    std::uint64_t shift = 0;  ///< What to add to those for the chunk's own offsets.
  };

  /// Where the bytes of a read are, so that it can be carried out with no lock held.
  struct ReadPlan {
    std::uint64_t bytes = 0;
    std::vector<Extent> stored;
    std::vector<StagedRanges> staged;
  };

  FileData(IndexEntry stored, Staging& staging) : view_(std::move(stored)), staging_(staging) {}

  [[nodiscard]] FileId id() const { return view_.id; }
  [[nodiscard]] std::uint64_t size() const {
    return size_before_appends() + (append_end_ - append_begin_);
  }
  /// Whether staged appends are shown below this offset.
  [[nodiscard]] bool has_appends_below(std::uint64_t offset) const {
    return append_end_ > append_begin_ && offset > size_before_appends();
  }
  /// The offset at which write() appends.
  [[nodiscard]] std::uint64_t append_offset() const { return append_end_; }
  /// How often rebase() has brought other content.
  [[nodiscard]] std::uint64_t outside_changes() const { return outside_changes_; }
  [[nodiscard]] const std::vector<Extent>& extents() const { return view_.extents; }
  [[nodiscard]] const std::vector<WriteToken>& write_tokens() const { return view_.write_tokens; }
  [[nodiscard]] Status status() const;
  [[nodiscard]] bool is_dirty() const {
    return !open_.empty() || !uploading_.empty() || !mutations_.empty() || modified_ns_;
  }
  /// The epochs of the uploaded objects that take_mutations() has not taken or, with `of_all`, of
  /// all the file's objects.
  [[nodiscard]] std::set<std::uint64_t> epochs(bool of_all) const;
  /// The size of the writes that take_mutations() has not taken.
  [[nodiscard]] std::uint64_t written_bytes() const;
  /// A digest of where the file's bytes are stored; 0 while some are only staged.
  [[nodiscard]] std::uint64_t revision();
  [[nodiscard]] ReadPlan plan_read(std::uint64_t offset, std::uint64_t bytes) const;

  /// Stages a write, which must lie within one chunk. Returns whether the chunk is now full. The
  /// write must not reach staged appends.
  bool write(std::uint64_t offset, std::string_view bytes, std::int64_t now_ns);
  /// Like write(), for bytes that have been put in `chunk` under a write lease.
  bool adopt_chunk(std::shared_ptr<Chunk> chunk, std::uint64_t offset, std::uint64_t bytes,
                   std::int64_t now_ns);
  /// Must not be called while a chunk is being uploaded, or appends are staged.
  void truncate(std::uint64_t size, std::int64_t now_ns);
  /// Shows a change of attributes in this view. The caller queues the mutation for commit.
  void apply_attributes(const Mutation& mutation);

  /// Queues the chunk that holds `offset` for upload, or all chunks if there is no offset.
  void send(const Post& post, std::optional<std::uint64_t> offset = std::nullopt);
  [[nodiscard]] std::vector<std::shared_ptr<Upload>> uploads() const;
  /// Turns the chunks whose uploads have finished into mutations, in order, and frees their staging
  /// slots.
  void collect_uploads();
  /// Removes and returns the mutations that are ready for a commit.
  std::vector<Mutation> take_mutations();
  /// How many mutations there are, which is one for each chunk that collect_uploads() has taken.
  [[nodiscard]] std::size_t uploaded_count() const { return mutations_.size(); }
  /// Removes and returns the oldest of them.
  std::vector<Mutation> take_first(std::size_t count);
  /// Replaces the stored file with a newer one, and applies the remaining mutations to it.
  void rebase(IndexEntry stored);

 private:
  struct UploadingChunk {
    std::shared_ptr<const Chunk> chunk;
    std::shared_ptr<Upload> upload;
    std::uint64_t position = 0;
  };

  [[nodiscard]] std::uint64_t size_before_appends() const {
    return std::max(view_.entry.size, staged_end_);
  }
  void touch(std::int64_t now_ns);
  void take_back_appends(std::uint64_t size);
  void add(Mutation mutation);

  IndexEntry view_;
  Staging& staging_;
  std::vector<Mutation> mutations_;
  std::deque<UploadingChunk> uploading_;
  std::map<std::uint64_t, std::shared_ptr<Chunk>> open_;
  std::uint64_t staged_end_ = 0;
  std::uint64_t append_begin_ = first_append_offset;
  std::uint64_t append_end_ = first_append_offset;
  std::uint64_t outside_changes_ = 0;
  std::optional<std::int64_t> modified_ns_;
  std::int64_t changed_ns_ = 0;
  std::uint64_t revision_ = 0;  ///< Caches revision(); 0 if not computed.
};

}  // namespace railyard::fs
