#pragma once

#include "fs/file_data.hpp"
#include "fs/gc_pin.hpp"
#include "io/task_group.hpp"

namespace railyard::fs {

/// Uploads chunks in the background, and packs small ones into one object. Thread-safe.
class Uploader {
 public:
  /// With `keeps_files_apart`, no object holds bytes of two files.
  Uploader(Store& store, GcPin& pin, bool keeps_files_apart, const Context& context);

  /// Groups chunks into objects, and objects into batches. A batch starts to upload when it is
  /// full, and the last one when the builder is destroyed.
  class BatchBuilder {
   public:
    /// The objects take `epoch` if there is one, and otherwise the newest.
    explicit BatchBuilder(Uploader& uploader, EpochLease epoch = nullptr)
        : uploader_(uploader), epoch_(std::move(epoch)) {}
    BatchBuilder(const BatchBuilder&) = delete;
    ~BatchBuilder();

    /// Says that the chunks which follow belong to another file.
    void begin_file();
    std::pair<std::shared_ptr<Upload>, std::uint64_t> operator()(
        std::shared_ptr<const Chunk> chunk);

   private:
    Uploader& uploader_;
    EpochLease epoch_;
    std::shared_ptr<class UploadBatch> open_;
    bool is_object_closed_ = false;
  };

  /// Writes the objects and returns their extents. They are durable on return.
  std::vector<Extent> store(const std::vector<PendingObject>& pending_objects,
                            const EpochLease& epoch, EditDestination& destination);

 private:
  friend class UploadBatch;

  Extent put(Writer& writer, const PendingObject& pending, const EditDestination& destination);

  Store& store_;
  GcPin& pin_;
  const bool keeps_files_apart_;
  const Context& context_;
  TaskGroup senders_;
};

}  // namespace railyard::fs
