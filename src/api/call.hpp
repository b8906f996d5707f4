#pragma once

#include <stop_token>

#include "base/config.hpp"
#include "cluster/rendezvous.hpp"
#include "container/container.hpp"
#include "railyard/client.hpp"
#include "store/engine.hpp"

namespace railyard {

struct Monitor::State {
  std::stop_source stop;
  Tally tally;
};

struct Client::State {
  Config config;
  NoticeHandler on_notice;
};

/// One call of a Client, from start to end.
class Call : public EngineUse {
 public:
  Call(const Config& config, const Client::NoticeHandler& on_notice, Monitor::State& monitor);
  Call(const Client& client, const Monitor& monitor)
      : Call(client.state_->config, client.state_->on_notice, *monitor.state_) {}

  [[nodiscard]] Summary summary(std::string version = {});

 private:
  Instant started_;
};

/// Both must outlive it.
Notify notifier(const Config& config, const Client::NoticeHandler& on_notice);

/// The container at a location, as of now, if there is one.
struct Opened {
  Opened(Call& call, const Location& location);

  /// These throw ErrorKind::not_found.
  void require() const;
  [[nodiscard]] VersionRecord require(std::string_view name) const;

  std::unique_ptr<Store> store;
  Container container;
  bool exists = false;
};

[[noreturn]] void fail_no_container(std::string_view location);

std::string node_name(const Settings& settings);

/// This process as one of a crew that meets at a location.
WorkerSetup worker_for(const Config& config, const Location& meeting_place);

/// For a location that is to be written below: see transfer/path_conflicts.hpp.
void refuse_object_at(Call& call, const Location& folder);

/// A file, or a folder that exists, with the store that it is found in.
struct Found {
  std::unique_ptr<Store> store;
  ObjectInfo info;  ///< Its key is empty if it is the store's root.
};

struct Search {
  bool follow_link = true;
  /// In S3 one name may be both an object and a prefix.
  bool prefer_folder = false;
};

/// Throws ErrorKind::not_found if there is neither.
Found find(Call& call, const Location& location, Search search);

}  // namespace railyard
