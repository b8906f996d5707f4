#include "checkpoint/past.hpp"

#include "base/error.hpp"
#include "checkpoint/flush_session.hpp"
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

Past read_past(Container& container, const std::vector<Dataset>& cached) {
  Past past;
  bool exists = false;
  try {
    exists = open_unless_first_run(container);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged && error.kind() != ErrorKind::not_found) throw;
    past.obstacle = error;
    return past;
  }
  past.absent_target = find_absent_target(container.store());
  if (!exists) return past;

  past.last_sequence = container.state().last_sequence;
  past.versions = container.versions();
  past.had_checkpoints = has_held_versions(container, is_restartable);
  try_to(container.context(), "make a dataset's links",
         [&] { finish_publishing(container, past.versions); });
  for (const Dataset& dataset : cached) {
    if (is_settled(container, dataset)) past.settled.insert(dataset.id);
  }
  if (!past.settled.empty()) container.confirm();
  return past;
}

}  // namespace railyard::checkpoint
