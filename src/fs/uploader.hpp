#pragma once

#include "container/gc/edits.hpp"
#include "fs/file_data.hpp"
#include "io/background.hpp"

namespace railyard::fs {

/// Sends chunks to the store in the background, small ones together. Thread-safe.
class Uploader {
 public:
  /// `destination` is asked before each object is written.
  using Destination = std::function<EditDestination()>;

  /// If it `keeps_files_apart`, no object has bytes of two files.
  Uploader(Store& store, Destination destination, bool keeps_files_apart,
           std::uint64_t budget_bytes, const Context& context);

  /// Gathers chunks into batches of parcels. Each leaves when it is full, and the last when this
  /// goes.
  class Posting {
   public:
    explicit Posting(Uploader& uploader) : uploader_(uploader) {}
    Posting(const Posting&) = delete;
    ~Posting();

    /// The chunks that follow are another file's.
    void begin_file();
    std::pair<std::shared_ptr<Upload>, std::uint64_t> operator()(
        std::shared_ptr<const Chunk> chunk);

   private:
    Uploader& uploader_;
    std::shared_ptr<class UploadBatch> open_;
    bool is_parcel_closed_ = false;
  };

 private:
  friend class UploadBatch;

  /// An object for each, durable on return.
  std::vector<Extent> store(const std::vector<Parcel>& parcels);
  Extent put(Writer& writer, const Parcel& parcel, const EditDestination& destination);

  Store& store_;
  Destination destination_;
  const bool keeps_files_apart_;
  const Context& context_;
  Background senders_;
};

}  // namespace railyard::fs
