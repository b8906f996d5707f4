#pragma once

#include "base/background.hpp"
#include "container/edits.hpp"
#include "fs/content.hpp"

namespace railyard::fs {

/// Sends chunks to the store in the background, small ones together. Thread-safe.
class Uploader {
 public:
  /// `destination` is asked before each object is written.
  using Destination = std::function<EditDestination()>;

  Uploader(Store& store, Destination destination, std::uint64_t budget_bytes,
           const Context& context);

  /// Gathers chunks into parcels. Each leaves when it is full, and the last when this goes.
  class Posting {
   public:
    explicit Posting(Uploader& uploader) : uploader_(uploader) {}
    Posting(const Posting&) = delete;
    ~Posting();

    std::pair<std::shared_ptr<Upload>, std::uint64_t> operator()(
        std::shared_ptr<const Chunk> chunk);

   private:
    Uploader& uploader_;
    std::shared_ptr<class ParcelUpload> open_;
  };

 private:
  friend class ParcelUpload;

  Extent store(const Parcel& parcel);

  Store& store_;
  Destination destination_;
  const Context& context_;
  Background senders_;
};

}  // namespace railyard::fs
