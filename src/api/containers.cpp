// The calls of Client that work on containers.

#include <sys/xattr.h>

#include <climits>
#include <utility>

#include "api/call.hpp"
#include "api/describe.hpp"
#include "base/error.hpp"
#include "base/fuse_marks.hpp"
#include "base/text.hpp"
#include "container/format/layout.hpp"
#include "container/ops/afresh.hpp"
#include "container/ops/first_run.hpp"
#include "container/ops/history.hpp"
#include "container/ops/replicate.hpp"
#include "container/ops/restore.hpp"
#include "container/ops/save.hpp"
#include "container/ops/source_guard.hpp"
#include "container/ops/transfers.hpp"
#include "container/ops/version_guard.hpp"
#include "container/pool/pooled_store.hpp"
#include "store/memory_source.hpp"

namespace railyard {
namespace {

// Tells jobs apart that restore from one container at the same time.
std::string job_id(const Settings& settings) {
  for (const char* variable : {"SLURM_JOB_ID", "PBS_JOBID", "FLUX_JOB_ID", "LSB_JOBID"}) {
    if (auto id = lookup(settings.environment(), variable)) return *id;
  }
  return {};
}

// The saved version would include edits that the mount has yet to commit, and the mount would then
// apply them a second time.
void refuse_own_write_back_mount(const Location& folder, const Location& container) {
  if (folder.bucket) return;
  std::string mounted(PATH_MAX, '\0');
  const ssize_t bytes =
      ::getxattr(folder.text().c_str(), write_back_attribute, mounted.data(), mounted.size());
  if (bytes <= 0 || Location::parse(mounted.substr(0, bytes)).resolved().text() != container.text())
    return;
  fail(ErrorKind::invalid,
       "{} is in a --write-back mount of {} itself; unmount it, and use railyard snapshot",
       folder.text(), container.text());
}

// `restore` takes the container first, so the slip is an easy one.
void refuse_swapped_operands(Call& call, Store& source, const Location& container) {
  try {
    if (!source.stat(layout::hint, false)) return;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;
    return;  // The save reports what is wrong with its source.
  }
  const auto store = call.open(container);
  if (is_empty_folder(*store, "") || !is_empty_folder(*store, layout::home)) return;
  fail(ErrorKind::invalid,
       "{0} is a container, and {1} is a folder of other files; swap them or, if that is meant, "
       "run railyard cont create {1} first",
       source.url(""), container.text());
}

// A version's folder has no log, so with --if-exists it would be mistaken for a first run.
void refuse_folder_of_version(Call& call, Store& store, const Location& location) {
  if (location.is_root() || is_empty_folder(store, "")) return;
  try {
    const OpenedContainer parent(call, location.parent());
    if (!parent.exists || !parent.container.find(location.name())) return;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;
    return;
  }
  fail(ErrorKind::invalid, "{} is a version, not a container; restore {} with --name {}",
       location.text(), location.parent().text(), location.name());
}

// Returns nullopt only with --if-exists, on a true first run.
std::optional<VersionRecord> version_to_restore(Call& call, Container& source, const Location& from,
                                                const Location& to, const RestoreOptions& options) {
  Store& store = source.store();
  require_folder_or_nothing(store);
  if (!source.open()) {
    refuse_folder_of_version(call, store, from);
    if (!options.if_exists) fail_no_container(store.url(""));
    // A crew's rendezvous has already made the destination, which must not count as other data.
    const std::string below = from.contains(to) ? from.path_to(to) : "";
    require_first_run(store, OtherFiles::refused, split(below, '/').front());
    return std::nullopt;
  }
  // Edits belong to no node.
  if (options.sharing == Sharing::node_local && options.name.empty()) {
    if (auto version = source.newest_version()) return version;
  }
  // Logs that have outlived every checkpoint are nothing to start from.
  const bool has_only_edits = options.if_exists && options.name.empty() && source.state().newest &&
                              is_only_edits(*source.state().newest) &&
                              has_held_versions(source, is_restartable);
  if (!options.if_exists || (!has_only_edits && source.find(options.name)))
    return source.require(options.name);
  if (!has_held_versions(source)) {
    require_all_targets(store);
    return std::nullopt;
  }
  if (!has_only_edits && source.find("")) return source.require(options.name);
  fail(ErrorKind::not_found,
       "{} has had versions, but has none now; give --start-afresh to go on without one",
       store.url(""));
}

Summary save_to(Call& call, const Location& to, const SaveOptions& options,
                const std::function<VersionRecord(Store&, const SaveRequest&)>& save) {
  const Config& config = call.config();
  const auto store = open_container_store(call, to);
  require_folder_or_nothing(*store);
  SaveRequest request{options.name,
                      options.replace,
                      node_name(config.settings),
                      config.policy.launch.rank,
                      options.oclass,
                      options.pack,
                      options.allow_empty,
                      options.outside_links,
                      options.incremental,
                      {options.attributes.begin(), options.attributes.end()}};
  request.filter = PathFilter(options.include, options.exclude);
  request.archive = options.archive;
  request.check_destination = [&] { check_destination(call, *store, to); };
  // Only a lone save to S3 gains by checking later. A crew writes its rendezvous first.
  if (!to.bucket || options.sharing != Sharing::alone)
    std::exchange(request.check_destination, [] {})();
  const VersionRecord version = save(*store, request);
  Summary summary = call.summary(version.transfer.name);
  summary.totals.files = version.transfer.files;
  summary.totals.bytes = version.transfer.bytes;
  return summary;
}

Summary restore_to(Call& call, const Location& from, const Location& to,
                   const RestoreOptions& options) {
  const Config& config = call.config();
  const auto store = open_container_store(call, from);
  const auto destination = call.open(to);
  require_folder_or_nothing(*destination);
  refuse_object_at(call, to);
  // Check this before a crew's rendezvous in the destination, which could create the missing
  // folder.
  if (options.if_exists) require_parent(*store);
  const auto find_version = [&](Container& source) {
    return version_to_restore(call, source, from, to, options);
  };
  const RestoreGuard guard{
      [&](const Plan& plan, const Sources& sources) {
        refuse_changing_versions(call, to, plan, sources);
      },
      [&](const std::vector<std::string>& keys) { refuse_removing_versions(call, to, keys); }};
  if (options.sharing == Sharing::collective) refuse_changing_versions(call, to);
  const bool alone = options.sharing == Sharing::alone;
  const bool node_local = options.sharing == Sharing::node_local;
  const auto restore = [&]() -> std::string {
    Container source(*store, call.context());
    // A node-local crew has its rendezvous in the container, so the container must exist.
    const auto version = alone || node_local ? find_version(source) : std::nullopt;
    if (!version && (alone || node_local)) return "";
    if (!alone) {
      return restore_with_crew(*store, {find_version, options, job_id(config.settings), guard},
                               *destination, worker_for(config, node_local ? from : to),
                               call.context());
    }
    read_unless_removed(source, version.value(), [&] {
      restore_version(source, version.value(), options, *destination, call.context(), guard);
    });
    return version.value().transfer.name;
  };

  try {
    return call.summary(restore());
  } catch (const Error& error) {
    if (!options.if_exists || !config.start_afresh ||
        (error.kind() != ErrorKind::damaged && error.kind() != ErrorKind::not_found) ||
        !may_start_afresh(*store, alone ? std::nullopt : std::optional(worker_for(config, from)),
                          job_id(config.settings), call.context()))
      throw;
  }
  return {.seconds = call.summary().seconds};
}

}  // namespace

Summary Client::save(std::string_view folder, std::string_view container,
                     const SaveOptions& options, const Monitor& monitor) const {
  Call call(*this, monitor);
  const Location from = Location::parse(folder).resolved();
  const Location to = Location::parse(container).resolved();
  return call.transfer("save", from.text(), to.text(), [&] {
    if (from.contains(to)) {
      fail(ErrorKind::invalid,
           "cannot save {} into {}, which is part of it; put the container elsewhere", from.text(),
           to.text());
    }
    refuse_own_write_back_mount(from, to);
    refuse_misleading_source(call, from);
    const auto source = call.open(from);
    refuse_swapped_operands(call, *source, to);
    return save_to(call, to, options, [&](Store& store, const SaveRequest& request) {
      return options.sharing == Sharing::alone
                 ? save_version(*source, store, request, call.context())
                 : save_with_crew(*source, store, request, worker_for(call.config(), to),
                                  options.sharing == Sharing::node_local, call.context());
    });
  });
}

Summary Client::save_buffers(const std::vector<NamedBuffer>& files, std::string_view container,
                             const SaveOptions& options, const Monitor& monitor) const {
  if (options.sharing != Sharing::alone)
    fail(ErrorKind::invalid, "buffers cannot be saved by a crew; leave sharing as alone");
  if (!options.include.empty() || !options.exclude.empty())
    fail(ErrorKind::invalid, "globs choose among a folder's files; pass only the wanted buffers");
  MemorySource::Files by_path;
  for (const auto& [path, bytes] : files) {
    if (by_path.contains(path))
      fail(ErrorKind::invalid, "two buffers are named '{}'; give each a path of its own", path);
    by_path[path].append(bytes);
  }
  MemorySource source("the list of buffers", std::move(by_path));
  Call call(*this, monitor);
  const Location to = Location::parse(container).resolved();
  return call.transfer("save", "memory", to.text(), [&] {
    return save_to(call, to, options, [&](Store& store, const SaveRequest& request) {
      return save_version(source, store, request, call.context());
    });
  });
}

Replication Containers::replicate(std::string_view source, std::string_view destination,
                                  const ReplicateOptions& options, const Monitor& monitor) const {
  if (options.all && !options.name.empty())
    fail(ErrorKind::invalid, "--name and --all contradict each other; give one of them");
  if (options.sharing == Sharing::node_local)
    fail(ErrorKind::invalid, "a replica has no node-local source; share the work collectively");
  Call call(client_, monitor);
  const Location from = Location::parse(source).resolved();
  const Location to = Location::parse(destination).resolved();
  return call.transfer("replicate", from.text(), to.text(), [&]() -> Replication {
    if (from.contains(to)) {
      fail(ErrorKind::invalid,
           "cannot replicate {} into {}, which is part of it; name another place", from.text(),
           to.text());
    }
    const OpenedContainer original(call, from);
    original.require();
    const auto store = open_container_store(call, to);
    require_folder_or_nothing(*store);
    check_destination(call, *store, to);
    const auto worker = options.sharing == Sharing::alone
                            ? std::nullopt
                            : std::optional(worker_for(call.config(), to));
    std::vector<std::string> names =
        railyard::replicate(original.container, *store, options, worker,
                            node_name(call.config().settings), call.context());
    const Summary summary = call.summary();
    return {std::move(names), summary.totals, summary.seconds};
  });
}

Summary Client::restore(std::string_view container, std::string_view folder,
                        const RestoreOptions& options, const Monitor& monitor) const {
  Call call(*this, monitor);
  const Location from = Location::parse(container).resolved();
  const Location to = Location::parse(folder).resolved();
  return call.transfer("restore", from.text(), to.text(),
                       [&] { return restore_to(call, from, to, options); });
}

std::vector<TransferInfo> Client::transfers(std::string_view container,
                                            const Monitor& monitor) const {
  Call call(state_->config, state_->on_notice, *monitor.state_);
  OpenedContainer opened(call, Location::parse(container));
  opened.require();
  return list_transfers(opened.container);
}

TransferInfo Client::cancel_transfer(std::string_view container, std::string_view id,
                                     const CancelOptions& options, const Monitor& monitor) const {
  Call call(state_->config, state_->on_notice, *monitor.state_);
  OpenedContainer opened(call, Location::parse(container));
  opened.require();
  return railyard::cancel_transfer(opened.container, id, options.dry_run, call.context());
}

std::vector<Version> Client::versions(std::string_view container, const Monitor& monitor) const {
  Call call(state_->config, state_->on_notice, *monitor.state_);
  const OpenedContainer opened(call, Location::parse(container));
  opened.require();
  std::vector<Version> versions;
  for (const VersionRecord& version : opened.container.versions())
    versions.push_back(describe_version(version));
  return versions;
}

}  // namespace railyard
