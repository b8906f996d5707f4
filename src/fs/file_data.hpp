#pragma once

#include <deque>
#include <future>
#include <memory>

#include "fs/mutation.hpp"
#include "fs/staging.hpp"

namespace railyard::fs {

/// Chunks that go to the store as one object.
struct Parcel {
  std::vector<std::shared_ptr<const Chunk>> chunks;
  std::uint64_t bytes = 0;
};

/// A parcel on its way. The result is one extent over all its chunks' ranges, end to end.
class Upload {
 public:
  virtual ~Upload() = default;

  [[nodiscard]] virtual bool is_done() = 0;
  /// If it has failed, tries once more.
  virtual const Extent& await() = 0;
};

/// A file that is open, or has writes that are not committed, as this node sees it: the stored
/// file, then edits that have their objects, then chunks on their way, then those still being
/// written. Not thread-safe.
class Content {
 public:
  /// Takes a chunk, and says which upload has it and how far into the object.
  using Post = std::function<std::pair<std::shared_ptr<Upload>, std::uint64_t>(
      std::shared_ptr<const Chunk>)>;

  /// What a read needs, to be carried out with no lock held.
  struct Reading {
    std::uint64_t bytes = 0;
    std::vector<Extent> stored;
    std::vector<std::pair<std::shared_ptr<const Chunk>, Chunk::Ranges>> staged;
  };

  Content(IndexEntry stored, Staging& staging) : view_(std::move(stored)), staging_(staging) {}

  [[nodiscard]] FileId id() const { return view_.id; }
  [[nodiscard]] std::uint64_t size() const { return std::max(view_.entry.size, staged_end_); }
  [[nodiscard]] const std::vector<Extent>& extents() const { return view_.extents; }
  [[nodiscard]] Status status() const;
  [[nodiscard]] bool is_dirty() const {
    return !open_.empty() || !sent_.empty() || !edits_.empty() || modified_ns_;
  }
  /// Of the objects that it has uploaded and not handed over, or of all. 0 during an upload.
  [[nodiscard]] std::uint64_t least_epoch(bool of_all) const;
  /// Of the writes that it has not handed over.
  [[nodiscard]] std::uint64_t written_bytes() const;
  /// A digest of where its bytes are stored; 0 while some are only staged.
  [[nodiscard]] std::uint64_t revision();
  [[nodiscard]] Reading plan_read(std::uint64_t offset, std::uint64_t bytes) const;

  /// Within one chunk. Returns whether that is full.
  bool write(std::uint64_t offset, std::string_view bytes, std::int64_t now_ns);
  bool adopt(std::shared_ptr<Chunk> chunk, std::uint64_t offset, std::uint64_t bytes,
             std::int64_t now_ns);
  /// No chunk may be on its way.
  void truncate(std::uint64_t size, std::int64_t now_ns);
  /// For a change of attributes, which has gone into the draft by itself.
  void note(const Edit& edit);

  /// Sends the chunk that has this offset, or all.
  void send(const Post& post, std::optional<std::uint64_t> offset = std::nullopt);
  [[nodiscard]] std::vector<std::shared_ptr<Upload>> uploads() const;
  /// Turns the chunks that have arrived into edits, in order, which frees their slots.
  void settle();
  /// Hands over those edits, for a commit.
  std::vector<Edit> take_edits();
  /// The stored file has changed.
  void rebase(IndexEntry stored);

 private:
  struct Sent {
    std::shared_ptr<const Chunk> chunk;
    std::shared_ptr<Upload> upload;
    std::uint64_t position = 0;
  };

  void touch(std::int64_t now_ns);
  void add(Edit edit);

  IndexEntry view_;
  Staging& staging_;
  std::vector<Edit> edits_;
  std::deque<Sent> sent_;
  std::map<std::uint64_t, std::shared_ptr<Chunk>> open_;
  std::uint64_t staged_end_ = 0;
  std::optional<std::int64_t> modified_ns_;
  std::int64_t changed_ns_ = 0;
  std::uint64_t revision_ = 0;  ///< Of the view, once it has been asked for.
};

}  // namespace railyard::fs
