#include "checkpoint/container_handle.hpp"

#include "base/error.hpp"
#include "container/ops/history.hpp"
#include "container/pool/pooled_store.hpp"

namespace railyard::checkpoint {

Container& ContainerHandle::container() {
  if (container_) return *container_;
  store_ = open_container_store(engine_, container_config_.container);
  require_folder_or_nothing(*store_);
  return container_.emplace(*store_, context());
}

void ContainerHandle::read(const VersionRecord& version, const std::function<void(Store&)>& read) {
  read_unless_removed(container(), version, [&] { read(container().store()); });
}

void AsyncLogClient::mark_unreachable(std::string_view cause) {
  if (is_unreachable_.exchange(true)) return;
  handle_.context().notify(
      fmt::format("going on without {} for now: {}", container_config_.container.text(), cause));
}

}  // namespace railyard::checkpoint
