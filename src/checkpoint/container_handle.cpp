#include "checkpoint/container_handle.hpp"

#include "base/error.hpp"
#include "container/ops/history.hpp"
#include "container/pool/pooled_store.hpp"

namespace railyard::checkpoint {

Container& Visit::container() {
  if (container_) return *container_;
  store_ = open_container_store(engine_, site_.container);
  require_folder_or_nothing(*store_);
  return container_.emplace(*store_, context());
}

void Visit::read(const VersionRecord& version, const std::function<void(Store&)>& read) {
  read_unless_removed(container(), version, [&] { read(container().store()); });
}

void Liaison::note_absence(std::string_view cause) {
  if (std::exchange(away_, true)) return;
  site_.notify(fmt::format("going on without {} for now: {}", site_.container.text(), cause));
}

}  // namespace railyard::checkpoint
