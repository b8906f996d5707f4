#include "api/new_container.hpp"

#include "base/error.hpp"
#include "container/format/layout.hpp"
#include "container/ops/version_guard.hpp"
#include "container/pool/pool.hpp"
#include "transfer/path_conflicts.hpp"

namespace railyard {
namespace {

// A pool's records do not count as data: a pool is refused later, with a better message.
bool is_data(std::string_view key) {
  return key != layout::home && key != "lost+found/" && without_slash(key) != Pool::home &&
         !key.starts_with(".railyard-probe-") && !key.starts_with(".railyard-check-");
}

}  // namespace

void require_room_for_container(EngineHandle& engine, const Location& location, Store& store) {
  refuse_changing_versions(engine, location);
  if (location.bucket && !location.is_root())
    refuse_object_as_folder(*engine.open(location.parent()), location.name() + '/');

  std::string found;
  store.list_unsorted("", Listing::folder, [&](const ObjectInfo& info) {
    if (is_data(info.key)) found = without_slash(info.key);
    return found.empty();
  });
  // Another node may have made the container meanwhile, and saved in it.
  if (found.empty() || has_pool_record(store) || Container(store, engine.context()).open()) return;
  fail(ErrorKind::conflict,
       "{} is no container, and a new one would not show what it holds, such as {}; name an empty "
       "place, use railyard save to put files in a container, or railyard cont create to make one "
       "beside them",
       location.text(), found);
}

}  // namespace railyard
