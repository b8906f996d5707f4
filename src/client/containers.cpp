// The calls of Client that work on containers.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/error.hpp"
#include "base/text.hpp"
#include "client/call.hpp"
#include "container/layout.hpp"
#include "container/restore.hpp"
#include "container/save.hpp"
#include "container/verify.hpp"

namespace railyard {
namespace {

std::string node_name(const Settings& settings) {
  if (std::string given = settings.get("node").text; !given.empty()) return given;
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

void require_folder_or_nothing(Store& store) {
  const auto info = store.stat("", true);
  if (info && info->type != FileType::folder) {
    fail(ErrorKind::invalid, "{} is a file; name a folder", store.locate(""));
  }
}

// Versions lie in their container as plain files, which a restore could overwrite.
void refuse_overwriting(const Container& container, const Location& root, const Location& target) {
  const std::string below =
      (target.path + '/').substr(root.is_root() && root.bucket ? 0 : root.path.size() + 1);
  const auto holds_target = [&](const VersionRecord& version) {
    return below.starts_with(version.transfer.folder);
  };
  if (target.contains(root) || below.starts_with(layout::home) ||
      std::ranges::any_of(container.versions(), holds_target)) {
    fail(ErrorKind::invalid,
         "cannot restore into {}, which the container uses; name another folder", target.text());
  }
}

/// A container for reading.
struct Opened {
  Opened(Call& call, const Location& location)
      : store(call.open(location)), container(*store, call.context()) {
    require_folder_or_nothing(*store);
    exists = container.open();
  }

  void require() const {
    if (exists) return;
    fail(ErrorKind::not_found, "there is no container at {}; check the location",
         store->locate(""));
  }

  [[nodiscard]] VersionRecord require(std::string_view name) const {
    require();
    if (auto version = container.find(name)) return *version;
    if (name.empty()) {
      fail(ErrorKind::not_found, "{} has no version yet: no save has finished", store->locate(""));
    }
    fail(ErrorKind::not_found, "{} has no version named '{}'; railyard versions lists them",
         store->locate(""), name);
  }

  std::unique_ptr<Store> store;
  Container container;
  bool exists = false;
};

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
  const auto store = call.open(to);
  require_folder_or_nothing(*source);
  require_folder_or_nothing(*store);
  const SaveRequest request{options.name, options.replace, node_name(config.settings),
                            config.policy.launch.rank};
  return call.summary(save_version(*source, *store, request, call.context()).transfer.name);
}

Summary Client::restore(std::string_view container, std::string_view folder,
                        const RestoreOptions& options, const Monitor& monitor) const {
  Call call(state_->config, state_->on_notice, *monitor.state_);
  const Location from = Location::parse(container).resolved();
  const Location to = Location::parse(folder).resolved();
  const Opened opened(call, from);
  if (options.if_exists && (!opened.exists || !opened.container.find(options.name))) {
    return call.summary();
  }
  const VersionRecord version = opened.require(options.name);
  if (from.contains(to)) refuse_overwriting(opened.container, from, to);
  const auto destination = call.open(to);
  require_folder_or_nothing(*destination);
  restore_version(*opened.store, version, options.include, *destination, call.context());
  return call.summary(version.transfer.name);
}

std::vector<Version> Client::versions(std::string_view container, const Monitor& monitor) const {
  Call call(state_->config, state_->on_notice, *monitor.state_);
  const Opened opened(call, Location::parse(container));
  opened.require();
  std::vector<Version> versions;
  for (const auto& [transfer, tree, committed_ns] : opened.container.versions()) {
    versions.push_back({transfer.name, transfer.kind, transfer.sequence, transfer.files,
                        transfer.bytes, Timestamp(Duration(committed_ns)),
                        std::string(without_slash(transfer.folder))});
  }
  return versions;
}

Verification Client::verify(std::string_view container, const VerifyOptions& options,
                            const Monitor& monitor) const {
  Call call(state_->config, state_->on_notice, *monitor.state_);
  const Opened opened(call, Location::parse(container));
  opened.require();
  Verification report;
  for (const VersionRecord& version : options.name.empty()
                                          ? opened.container.versions()
                                          : std::vector{opened.require(options.name)}) {
    verify_version(*opened.store, version, report, call.context());
  }
  const Summary summary = call.summary();
  report.totals = summary.totals;
  report.seconds = summary.seconds;
  return report;
}

}  // namespace railyard
