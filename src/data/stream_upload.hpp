#pragma once

#include <deque>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/context.hpp"
#include "io/task_group.hpp"
#include "store/store.hpp"

namespace railyard {

/// Writes a stream of unknown length as one file or object, sending its parts as they fill.
///
/// Nothing shows under the key until finish(). Destroying an unfinished upload frees what it has
/// sent. Parts wait in the memory budget or, if they are too large for it, in TMPDIR. It waits only
/// for its own parts, so that one thread may have any number of uploads open. For one
/// thread at a time; after an exception it may only be destroyed. It holds a StopScope on the
/// context.
class StreamUpload {
 public:
  /// The size in `file` is ignored.
  StreamUpload(Store& store, FileSpec file, Context& context);
  StreamUpload(const StreamUpload&) = delete;
  ~StreamUpload();

  /// Waits while earlier parts fill the room for them, and throws if one of those has failed.
  void write(std::string_view bytes);
  /// Makes the bytes the file, durably.
  void finish();
  /// In place of write() and finish(), for a whole file that lies in memory. It copies nothing.
  void finish_with(std::string_view bytes);
  [[nodiscard]] std::size_t part_count() const { return sent_.size() + in_flight_.size(); }

 private:
  class PartBuffer;

  [[nodiscard]] std::uint64_t next_part_bytes() const;
  void begin_part();
  void send_part(std::shared_ptr<Payload> bytes);
  void put_whole(Payload& bytes);
  void finish_parts();
  void wait_for_parts(std::size_t max_in_flight);

  Store& store_;
  FileSpec file_;  ///< Its size is that of the parts which have been passed on.
  Context& context_;
  StopScope scope_;
  std::string transfer_id_;
  std::unique_ptr<Writer> writer_;
  std::optional<std::string> upload_;
  std::shared_ptr<PartBuffer> filling_;
  std::vector<std::string> sent_;
  std::deque<std::shared_future<std::string>> in_flight_;
  std::optional<TaskGroup> senders_;
};

/// The size of a stream's part in S3, by its index. An upload has at most 10,000 parts, so they
/// grow. Nothing if there can be no such part.
std::optional<std::uint64_t> stream_part_bytes(std::size_t index);

}  // namespace railyard
