#include "checkpoint/container_history.hpp"

#include "base/error.hpp"
#include "checkpoint/flush_session.hpp"
#include "container/format/tombstone.hpp"
#include "container/ops/first_run.hpp"

namespace railyard::checkpoint {
namespace {

std::optional<Error> find_absent_target(Store& store) {
  try {
    require_all_targets(store);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unavailable) throw;
    return error;
  }
  return std::nullopt;
}

}  // namespace

bool open_unless_first_run(Container& container) {
  if (container.open()) return true;
  try {
    require_first_run(container.store(), OtherFiles::allowed);
    return false;
  } catch (const Error&) {
    // Another worker may have just created the container.
    if (container.open()) return true;
    throw;
  }
}

std::optional<VersionRecord> find_version_of(const Container& container, const Dataset& dataset) {
  auto version = container.find(version_name_for(dataset.name()));
  return version && version->transfer.origin == dataset.id ? version : std::nullopt;
}

ContainerHistory read_history(Container& container, const std::vector<Dataset>& cached) {
  ContainerHistory history;
  bool exists = false;
  try {
    exists = open_unless_first_run(container);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged && error.kind() != ErrorKind::not_found) throw;
    history.fatal_error = error;
    return history;
  }
  history.absent_target = find_absent_target(container.store());
  if (!exists) return history;

  history.last_sequence = container.state().last_sequence;
  if (history.last_sequence > 0) history.lineage = lineage_of(container);
  history.versions = container.versions();
  history.has_unfinished =
      history.last_sequence >
      (history.versions.empty()
           ? number_in(container.state(), destroyed_through_property).value_or(0)
           : history.versions.back().transfer.sequence);
  history.had_checkpoints = has_held_versions(container, is_restartable);
  best_effort(container.context(), "make a dataset's links",
              [&] { finish_publishing(container, history.versions); });
  for (const Dataset& dataset : cached) {
    if (is_flushed_or_superseded(container, dataset))
      history.flushed_or_superseded.insert(dataset.id);
  }
  if (!history.flushed_or_superseded.empty()) container.sync_head();
  return history;
}

}  // namespace railyard::checkpoint
