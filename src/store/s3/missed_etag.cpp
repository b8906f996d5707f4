#include "store/s3/missed_etag.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "store/s3/http_attempt.hpp"
#include "store/s3/listing.hpp"
#include "store/s3/server_checksum.hpp"

namespace railyard::s3 {
namespace {

// Two MD5s start with the same 8 digits once in 4 billion times, so ETags that do are no MD5s.
constexpr std::size_t pattern_digits = 8;
constexpr std::size_t max_named_objects = 20;
constexpr std::size_t neighbours_listed = 1000;
constexpr std::size_t neighbours_read = 3;
constexpr std::uint64_t max_neighbour_bytes = 10 * mib;

std::string_view pattern_of(std::string_view etag) { return etag.substr(0, pattern_digits); }

bool share_pattern(std::string_view etag, std::string_view other) {
  return etag != other && pattern_of(etag) == pattern_of(other);
}

// The objects whose ETags look like MD5s, from one page of the nearest folder that has any.
std::vector<ObjectInfo> neighbours_of(Session& session, const std::string& key) try {
  std::vector<ObjectInfo> found;
  std::string_view folder = key;
  do {
    folder = parent_of(folder);
    std::size_t listed = 0;
    list_pages(
        session, list_request(std::string(folder), Listing::tree), [&](const ObjectInfo& info) {
          if (info.key != key && !is_folder_key(info.key) && looks_like_md5(info.fingerprint.tag))
            found.push_back(info);
          return ++listed < neighbours_listed;
        });
  } while (found.empty() && !folder.empty());
  return found;
} catch (const Error& error) {
  if (error.kind() != ErrorKind::denied) throw;
  return {};
}

// Reads the smallest of the objects whose ETags show no pattern. True if some could be compared
// with their ETags, and all of those match.
bool have_md5_etags(Session& session, std::vector<ObjectInfo> objects) {
  std::map<std::string, std::set<std::string>, std::less<>> by_pattern;
  for (const ObjectInfo& info : objects)
    by_pattern[std::string(pattern_of(info.fingerprint.tag))].insert(info.fingerprint.tag);
  std::erase_if(objects, [&](const ObjectInfo& info) {
    return info.fingerprint.size > max_neighbour_bytes ||
           by_pattern.find(pattern_of(info.fingerprint.tag))->second.size() > 1;
  });
  std::ranges::sort(objects, {}, [](const ObjectInfo& info) { return info.fingerprint.size; });
  objects.resize(std::min(objects.size(), neighbours_read));

  bool has_match = false;
  for (const ObjectInfo& info : objects) {
    const Reply reply = session.send(Request{.method = "GET", .verb = "read", .key = info.key});
    const auto etag = reply.is_ok() ? possible_md5(reply) : std::nullopt;
    if (etag && *etag != md5(reply.body)) return false;
    has_match = has_match || etag.has_value();
  }
  return has_match;
}

void note_opaque_etag(Session& session, Bucket& bucket, const std::string& key) {
  const std::size_t count = ++bucket.opaque_etags;
  if (count > max_named_objects) return;
  session.context().notify(
      fmt::format("the ETag of {} is not the MD5 of what two reads gave; either the store makes "
                  "other ETags, and such objects cannot be checked, or it has damaged this one{}",
                  printable(session.url(key)),
                  count == max_named_objects ? "; no more such objects will be named" : ""));
}

}  // namespace

bool has_patterned_etag(Bucket& bucket, const Reply& reply) {
  const std::lock_guard lock(bucket.mutex);
  return bucket.etag_pattern == pattern_of(unquoted(reply.header("etag")));
}

bool is_damaged_by_etag(Session& session, const std::string& key, const Reply& reply) {
  const auto bucket = session.bucket();
  const std::string etag(unquoted(reply.header("etag")));
  if (bucket->is_aws || confirms_md5(reply, etag_bytes(etag))) return true;

  std::unique_lock lock(bucket->mutex);
  const bool is_like_last = share_pattern(etag, std::exchange(bucket->last_missed_etag, etag));
  lock.unlock();
  // Once an ETag with no pattern has been opaque, those of other objects prove nothing.
  const bool is_comparable = !is_like_last && bucket->opaque_etags == 0;
  const auto neighbours = is_comparable ? neighbours_of(session, key) : std::vector<ObjectInfo>();
  if (is_like_last || std::ranges::any_of(neighbours, [&](const ObjectInfo& info) {
        return share_pattern(etag, info.fingerprint.tag);
      })) {
    lock.lock();
    bucket->etag_pattern = pattern_of(etag);
    return false;
  }
  if (is_comparable && (bucket->has_md5_etags || have_md5_etags(session, neighbours))) return true;
  note_opaque_etag(session, *bucket, key);
  return false;
}

}  // namespace railyard::s3
