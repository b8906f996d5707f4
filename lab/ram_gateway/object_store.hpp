#pragma once

#include <ctime>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "arena.hpp"
#include "http.hpp"

namespace lab {

/// The part of the S3 API that Railyard and its peers use. Every bucket exists, and no signature is
/// checked. Safe for any thread: one lock covers the maps, and no data is copied under it.
class ObjectStore {
 public:
  explicit ObjectStore(const Arena& arena) : arena_(arena) {}

  Reply handle(const Request& request);
  /// Removes all objects and uploads.
  void clear();

 private:
  struct Object {
    Content content;
    std::string etag;
    std::string metadata;  // Header lines.
    std::time_t modified = 0;
  };
  struct Upload {
    std::string path;
    std::string metadata;
    std::time_t initiated = 0;
    std::map<size_t, Object> parts;
  };

  Reply handle_bucket(const Request& request, const std::string& bucket);
  Reply list_objects(const Fields& query, const std::string& bucket) const;
  Reply list_uploads(const Fields& query, const std::string& bucket) const;

  Reply handle_object(const Request& request);
  Reply get_object(const Request& request) const;
  Reply put_object(const Request& request);

  Reply handle_upload(const Request& request);
  Reply complete_upload(const Request& request, const Upload& upload);

  /// The body of a PUT, or the range of another object that it copies.
  Content content_to_put(const Request& request) const;
  Object new_object(Content content, std::string metadata);
  const Object& existing(const std::string& path) const;
  void check_preconditions(const Request& request) const;
  std::string_view body_of(const Request& request) const;

  const Arena& arena_;
  std::mutex mutex_;
  std::map<std::string, Object> objects_;  // By "bucket/key".
  std::map<std::string, Upload> uploads_;  // By id.
  size_t serial_ = 0;
};

}  // namespace lab
