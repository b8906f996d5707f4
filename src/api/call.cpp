#include "api/call.hpp"

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "container/ops/version_guard.hpp"
#include "container/pool/pooled_store.hpp"
#include "railyard/file_system.hpp"
#include "store/doubled_slash.hpp"
#include "store/posix/posix_store.hpp"
#include "transfer/path_conflicts.hpp"

namespace railyard {

Notify notifier(const Config& config, const Client::NoticeHandler& on_notice) {
  return [&config, &on_notice](std::string_view line) {
    if (config.quiet) return;
    if (on_notice) return on_notice(printable(line));
    log_stderr(line);
  };
}

Monitor::Monitor() : state_(std::make_shared<State>()) {}

Progress Monitor::progress() const { return state_->counters.progress(); }

void Monitor::cancel() const { state_->stop.request_stop(); }

Client::Client(Settings settings, NoticeHandler on_notice)
    : state_(std::make_shared<const State>(
          State{parse_config(std::move(settings)), std::move(on_notice)})) {}

Call::Call(const Config& config, const Client::NoticeHandler& on_notice, Monitor::State& monitor)
    : EngineHandle(config, monitor.counters, monitor.stop.get_token(), notifier(config, on_notice)),
      started_(context().runtime.now()) {
  throw_if_stopped(context().stop);
}

Summary Call::summary(std::string version) {
  context().counters.planned = true;
  return {std::move(version), context().counters.progress(),
          to_seconds(context().runtime.now() - started_)};
}

Event Call::transfer_event(std::string_view operation, std::string_view source,
                           std::string_view destination) {
  Event event{.kind = "transfer",
              .message = fmt::format("{} of {}", operation, source),
              .details = {{"operation", std::string(operation)}, {"source", std::string(source)}}};
  if (destination.empty()) return event;
  event.message += fmt::format(" to {}", destination);
  event.details["destination"] = destination;
  return event;
}

WorkerSetup worker_for(const Config& config, const Location& rendezvous_location) {
  const Launch& launch = config.policy.launch;
  const bool has_rank = launch.origin != "default";
  if (has_rank ? launch.size_is_guess : launch.size > 1) {
    fail(ErrorKind::invalid, "a collective transfer needs both a rank and a size; set {}",
         has_rank ? "--size" : "--rank");
  }
  // With --node, one machine plays many nodes, and they do share its disks.
  const bool on_own_disk = config.settings.get("node").text.empty() &&
                           !rendezvous_location.bucket &&
                           posix::is_on_local_disk(rendezvous_location.text());
  return {launch.rank, launch.size, printable(node_name(config.settings)),
          config.wait, on_own_disk, launch.nodes > 1U};
}

void refuse_object_at(Call& call, const Location& folder) {
  if (folder.bucket && !folder.is_root())
    refuse_object_as_folder(*call.open(folder.parent()), folder.name() + '/');
}

void check_destination(Call& call, const Store& store, const Location& container) {
  run_together(store, {[&] { refuse_object_at(call, container); },
                       [&] { refuse_changing_versions(call, container); }});
}

void refuse_dropped_slashes(std::string_view location, std::string_view action) {
  const Location where = Location::parse(location);
  if (!where.typed_key.empty()) {
    fail(ErrorKind::invalid, "will not {} {}, which has a doubled slash; if {} is meant, say so",
         action, location, where.text());
  }
  // As "s3://bucket/$NAME" is, if the variable is empty.
  if (where.bucket && where.is_root() && location.ends_with('/')) {
    fail(ErrorKind::invalid, "will not {} {}; if the whole bucket is meant, leave out the slash",
         action, location);
  }
}

std::optional<Found> find_if_present(Call& call, const Location& location, Search search) {
  const auto as_folder = [&]() -> std::optional<Found> {
    auto store = call.open(location);
    auto info = store->stat("", true);
    if (info && info->type != FileType::folder) {
      fail(ErrorKind::invalid, "{} is not a folder; drop the slash", location.text());
    }
    // Listing a bucket shows that it exists, even if it is empty.
    if (!info && location.bucket && (!is_empty_folder(*store, "") || location.is_root())) {
      info = ObjectInfo{.type = FileType::folder};
    }
    return info ? std::optional(Found{std::move(store), *info}) : std::nullopt;
  };

  if (!location.typed_key.empty())
    refuse_key_with_dropped_slashes(*call.open(Location{location.bucket}), location);
  const bool folder_first = location.names_folder || (search.prefer_folder && location.bucket);
  if (auto folder = folder_first ? as_folder() : std::nullopt) return folder;
  if (!location.names_folder) {
    auto store = call.open(location.parent());
    const auto info = store->stat(location.name(), search.follow_link);
    if (info && info->type != FileType::folder) return Found{std::move(store), *info};
  }
  return folder_first ? std::nullopt : as_folder();
}

Found find(Call& call, const Location& location, Search search) {
  if (auto found = find_if_present(call, location, search)) return std::move(*found);
  fail(ErrorKind::not_found, "{} does not exist; check the name", location.text());
}

Found find_file(Call& call, const Location& location) {
  Found found = find(call, location, {});
  if (found.info.type == FileType::folder) fail_is_folder(location);
  return found;
}

void fail_is_folder(const Location& location) {
  throw FileError(ErrorKind::invalid, printable(location.text() + " is a folder; name a file"),
                  EISDIR);
}

}  // namespace railyard
