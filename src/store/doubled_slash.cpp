#include "store/doubled_slash.hpp"

#include "base/error.hpp"

namespace railyard {

void refuse_key_with_dropped_slashes(Store& bucket, const Location& location) {
  const std::string& typed = location.typed_key;
  const bool is_folder = is_folder_key(typed);
  bool exists = false;
  try {
    // A listing, because some servers drop the slashes from the path of a request too.
    bucket.list(is_folder ? typed : parent_of(typed), Listing::folder, [&](const ObjectInfo& info) {
      exists = is_folder || without_slash(info.key) == typed;
      return !exists;
    });
  } catch (const Error& error) {
    // The store cannot hold such keys, or they are not for this user to see.
    if (error.kind() != ErrorKind::invalid && error.kind() != ErrorKind::denied) throw;
  }
  if (!exists) return;
  fail(ErrorKind::invalid,
       "{} exists, but a location cannot name a key with such slashes; rename it with another "
       "tool, or write {} if that is meant",
       bucket.url(typed), location.text());
}

}  // namespace railyard
