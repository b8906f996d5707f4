// The calls of Client that work on containers.

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "client/call.hpp"
#include "client/describe.hpp"
#include "container/history.hpp"
#include "container/layout.hpp"
#include "container/pooled_store.hpp"
#include "container/restore.hpp"
#include "container/save.hpp"
#include "container/transfers.hpp"

namespace railyard {
namespace {

// Tells jobs apart that restore from one container at the same time.
std::string job_id(const Settings& settings) {
  for (const char* variable : {"SLURM_JOB_ID", "PBS_JOBID", "FLUX_JOB_ID", "LSB_JOBID"}) {
    if (auto id = lookup(settings.environment(), variable)) return *id;
  }
  return {};
}

// Versions lie in their container as plain files, which a restore could overwrite.
void refuse_overwriting(const Container& container, const Location& root, const Location& target) {
  const std::string below = root.path_to(target) + '/';
  const auto holds_target = [&](const VersionRecord& version) {
    return below.starts_with(version.transfer.folder);
  };
  if (target.contains(root) || below.starts_with(layout::home) ||
      std::ranges::any_of(container.versions(), holds_target)) {
    fail(ErrorKind::invalid,
         "cannot restore into {}, which the container uses; name another folder", target.text());
  }
}

// With --if-exists, it would pass for a first run.
void refuse_folder_of_version(Call& call, Store& store, const Location& location) {
  if (location.is_root() || is_empty_folder(store, "")) return;
  try {
    const Opened parent(call, location.parent());
    if (!parent.exists || !parent.container.find(location.name())) return;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;
    return;
  }
  fail(ErrorKind::invalid, "{} is a version, not a container; restore {} with --name {}",
       location.text(), location.parent().text(), location.name());
}

}  // namespace

Summary Client::save(std::string_view folder, std::string_view container,
                     const SaveOptions& options, const Monitor& monitor) const {
  const Config& config = state_->config;
  Call call(config, state_->on_notice, *monitor.state_);
  const Location from = Location::parse(folder).resolved();
  const Location to = Location::parse(container).resolved();
  if (from.contains(to)) {
    fail(ErrorKind::invalid,
         "cannot save {} into {}, which is part of it; put the container elsewhere", from.text(),
         to.text());
  }
  const auto source = call.open(from);
  const auto store = open_container_store(call, to);
  require_folder_or_nothing(*store);
  refuse_object_at(call, to);
  const SaveRequest request{
      options.name,   options.replace, node_name(config.settings), config.policy.launch.rank,
      options.oclass, options.pack};
  const VersionRecord version =
      options.sharing == Sharing::alone
          ? save_version(*source, *store, request, call.context())
          : save_with_crew(*source, *store, request, worker_for(config, to),
                           options.sharing == Sharing::node_local, call.context());
  Summary summary = call.summary(version.transfer.name);
  summary.totals.files = version.transfer.files;
  summary.totals.bytes = version.transfer.bytes;
  return summary;
}

Summary Client::restore(std::string_view container, std::string_view folder,
                        const RestoreOptions& options, const Monitor& monitor) const {
  const Config& config = state_->config;
  Call call(config, state_->on_notice, *monitor.state_);
  const Location from = Location::parse(container).resolved();
  const Location to = Location::parse(folder).resolved();
  const auto store = open_container_store(call, from);
  const auto destination = call.open(to);
  require_folder_or_nothing(*destination);
  refuse_object_at(call, to);
  const auto find_version = [&]() -> std::optional<VersionRecord> {
    const Opened opened(call, from);
    if (!opened.exists) refuse_folder_of_version(call, *opened.store, from);
    if (options.if_exists && (!opened.exists || !opened.container.find(options.name))) return {};
    const VersionRecord version = opened.require(options.name);
    if (from.contains(to)) refuse_overwriting(opened.container, from, to);
    return version;
  };

  const bool node_local = options.sharing == Sharing::node_local;
  // A node-local crew meets in the container, so there has to be one.
  if (options.sharing == Sharing::alone || node_local) {
    const auto version = find_version();
    if (!version) return call.summary();
    if (!node_local) {
      Container watched(*store, call.context());
      read_unless_removed(watched, *version, [&] {
        restore_version(*store, *version, options.include, *destination, call.context());
      });
      return call.summary(version->transfer.name);
    }
  }
  const CrewRestore request{find_version, options.name, options.include, node_local,
                            job_id(config.settings)};
  return call.summary(restore_with_crew(
      *store, request, *destination, worker_for(config, node_local ? from : to), call.context()));
}

std::vector<TransferInfo> Client::transfers(std::string_view container,
                                            const Monitor& monitor) const {
  Call call(state_->config, state_->on_notice, *monitor.state_);
  Opened opened(call, Location::parse(container));
  opened.require();
  return list_transfers(opened.container);
}

TransferInfo Client::cancel_transfer(std::string_view container, std::string_view id,
                                     const CancelOptions& options, const Monitor& monitor) const {
  Call call(state_->config, state_->on_notice, *monitor.state_);
  Opened opened(call, Location::parse(container));
  opened.require();
  return railyard::cancel_transfer(opened.container, id, options.dry_run, call.context());
}

std::vector<Version> Client::versions(std::string_view container, const Monitor& monitor) const {
  Call call(state_->config, state_->on_notice, *monitor.state_);
  const Opened opened(call, Location::parse(container));
  opened.require();
  std::vector<Version> versions;
  for (const VersionRecord& version : opened.container.versions()) {
    if (version.transfer.kind != edit_kind) versions.push_back(describe_version(version));
  }
  return versions;
}

}  // namespace railyard
