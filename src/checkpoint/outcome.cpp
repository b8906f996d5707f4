#include "checkpoint/outcome.hpp"

#include "container/format/catalogue.hpp"

namespace railyard::checkpoint {

bool Outcome::is_durable() {
  if (is_durable_) return true;
  ContainerHandle handle(container_config_);
  Container& container = handle.container();
  bool is_committed = false;
  if (container.open())
    container.read_txn(
        [&](const Record&, Catalogue& catalogue) { is_committed = catalogue.has_dataset(id_); });
  if (!is_committed) return false;
  container.sync_head();
  return is_durable_ = true;
}

std::optional<Error> Outcome::failure() const {
  const std::lock_guard lock(mutex_);
  return is_durable_ ? std::nullopt : failure_;
}

void Outcome::set_failure(const Error& error) {
  const std::lock_guard lock(mutex_);
  failure_ = error;
}

}  // namespace railyard::checkpoint
