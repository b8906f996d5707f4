#pragma once

#include <stop_token>

#include "base/config.hpp"
#include "cluster/rendezvous.hpp"
#include "container/ops/opened_container.hpp"
#include "io/operation.hpp"
#include "railyard/client.hpp"
#include "store/engine.hpp"

namespace railyard {

struct Monitor::State {
  std::stop_source stop;
  ProgressCounters counters;
};

struct Client::State {
  Config config;
  NoticeHandler on_notice;
};

/// The engine handle and the timing for one call of a Client.
class Call : public EngineHandle {
 public:
  Call(const Config& config, const Client::NoticeHandler& on_notice, Monitor::State& monitor);
  Call(const Client& client, const Monitor& monitor)
      : Call(client.state_->config, client.state_->on_notice, *monitor.state_) {}

  [[nodiscard]] Summary summary(std::string version = {});

  /// Returns what `work` does, and records it as a transfer. A verify has no destination.
  template <class Work>
  auto transfer(std::string_view operation, std::string_view source, std::string_view destination,
                const Work& work) {
    decltype(work()) result;
    run_logged(context(), transfer_event(operation, source, destination), [&](Event& event) {
      result = work();
      if constexpr (requires { result.version; }) event.name = result.version;
    });
    return result;
  }

 private:
  static Event transfer_event(std::string_view operation, std::string_view source,
                              std::string_view destination);

  Instant started_;
};

/// Returns a function that passes notices to `on_notice`, or else to standard error. Both arguments
/// must outlive it.
Notify notifier(const Config& config, const Client::NoticeHandler& on_notice);

/// Describes this process as a worker of a crew that has its rendezvous at the given location.
WorkerSetup worker_for(const Config& config, const Location& rendezvous_location);

/// Throws if an S3 object has the name of a folder that is about to be written in. See
/// transfer/path_conflicts.hpp.
void refuse_object_at(Call& call, const Location& folder);

/// Throws unless a version may be saved into a container at this location, whose store is given.
void check_destination(Call& call, const Store& store, const Location& container);

/// For a call that removes data. Location drops doubled slashes, but to S3 they are part of a key:
/// "s3://bucket//" is how other tools name the keys that begin with a slash. An unset shell
/// variable also leaves them.
void refuse_dropped_slashes(std::string_view location, std::string_view action);

/// A file, or a folder that exists, with the store that it is found in.
struct Found {
  std::unique_ptr<Store> store;
  ObjectInfo info;  ///< The key is empty for a folder, which is the root of `store`.
};

struct Search {
  bool follow_link = true;
  /// In S3 one name may be both an object and a prefix.
  bool prefer_folder = false;
};

/// Finds the file or folder at a location. Throws ErrorKind::not_found if there is neither.
Found find(Call& call, const Location& location, Search search);
std::optional<Found> find_if_present(Call& call, const Location& location, Search search);
/// Like find(), but a folder is an error too.
Found find_file(Call& call, const Location& location);
[[noreturn]] void fail_is_folder(const Location& location);

}  // namespace railyard
