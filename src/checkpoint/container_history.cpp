#include "checkpoint/container_history.hpp"

#include <algorithm>
#include <ranges>
#include "base/error.hpp"
#include "base/mount_table.hpp"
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

bool open_unless_first_run(Container& container, const std::vector<Dataset>& cached) {
  if (container.open()) return true;
  for (const Dataset& dataset : cached) {
    const std::string& point = dataset.mount_point;
    if (point.empty() || mount_point_of(point) == point) continue;
    fail(ErrorKind::not_found, "cannot find {}, as {} is no longer mounted; mount it",
         container.store().url(""), point);
  }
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
    exists = open_unless_first_run(container, cached);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged && error.kind() != ErrorKind::not_found) throw;
    history.fatal_error = error;
    return history;
  }
  history.absent_target = find_absent_target(container.store());
  // The job's own datasets will get higher sequences than these, if they are adopted now.
  const auto newest =
      std::ranges::find_if(cached | std::views::reverse, [&](const Dataset& dataset) {
        return !dataset.container_id.empty() && !(exists && is_foreign(container, dataset));
      });
  history.has_gone = (!exists || container.state().last_sequence == 0) &&
                     std::ranges::any_of(cached, &Dataset::sequence_is_durable);
  if (newest == cached.rend()) {
    if (!exists) return history;
  } else if (!exists || newest->container_id != container.state().container) {
    open_for(container, *newest, IfGone::create);
  }

  history.last_sequence = container.state().last_sequence;
  history.id = container.state().container;
  history.versions = container.versions();
  history.has_unfinished =
      !history.has_gone &&
      history.last_sequence >
          (history.versions.empty()
               ? number_in(container.state(), destroyed_through_property).value_or(0)
               : history.versions.back().transfer.sequence);
  history.had_checkpoints = has_held_versions(container, is_restartable);
  best_effort(container.context(), "make a dataset's links",
              [&] { finish_publishing(container, history.versions); });
  for (const Dataset& dataset : cached) {
    if (is_foreign(container, dataset)) history.foreign.insert(dataset.id);
    if (is_flushed_or_superseded(container, dataset))
      history.flushed_or_superseded.insert(dataset.id);
  }
  if (!history.flushed_or_superseded.empty()) container.sync_head();
  return history;
}

}  // namespace railyard::checkpoint
