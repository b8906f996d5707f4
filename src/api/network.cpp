// The calls of Client that look at the network.

#include <algorithm>

#include "api/call.hpp"
#include "base/text.hpp"
#include "net/rail_info.hpp"
#include "store/posix/folder_check.hpp"
#include "store/s3/path_check.hpp"
#include "store/s3/s3_client.hpp"

namespace railyard {
namespace {

std::vector<SettingValue> describe_settings(s3::S3Client& s3_client) {
  const Config& config = s3_client.config();
  std::vector<SettingValue> settings;
  const auto add = [&](std::string_view name, Settings::Value value) {
    settings.push_back({std::string(name), std::move(value.text), std::move(value.origin)});
  };
  for (const SettingInfo& setting : Settings::all()) {
    Settings::Value value = config.settings.get(setting.name);
    if (setting.name == "strategy") {
      value = {std::string(name_of(config.policy.strategy)), config.strategy_origin};
    } else if (setting.name == "rank") {
      value = {std::to_string(config.policy.launch.rank), config.policy.launch.origin};
    } else if (setting.name == "header") {
      value.text = s3_client.headers().describe();
    } else if (setting.name == "endpoints") {
      const auto endpoints = s3::configured_endpoints(config.settings);
      std::vector<std::string> urls;
      if (endpoints) std::ranges::transform(endpoints->peers, std::back_inserter(urls), &Peer::url);
      value = {join(urls, ","), endpoints ? endpoints->origin : value.origin};
    }
    add(setting.name, std::move(value));
  }
  add("region", s3::configured_region(config.settings));
  add("ca-bundle", s3::configured_ca_bundle(config.settings));
  add("credentials",
      {s3_client.credentials().current() ? "found" : "none", s3_client.credentials().origin()});
  return settings;
}

}  // namespace

NetworkView Client::show_network(std::string_view store) const {
  const Config& config = state_->config;
  const Monitor monitor;
  Call call(*this, monitor);
  NetworkView view{.settings = describe_settings(call.s3_client())};

  const bool has_endpoints = s3::configured_endpoints(config.settings).has_value();
  const auto bucket = store.empty() ? std::nullopt : Location::parse(store).bucket;
  if (!has_endpoints && !bucket) {
    view.rails = describe_rails(usable_interfaces(), config);
    return view;
  }

  const auto transport = call.s3_client().bucket(bucket.value_or(""), call.context())->transport;
  const PathSet& path_set = transport->path_set();
  for (const auto& [name, peer, address] : path_set.endpoints) {
    view.endpoints.push_back({peer.url(), address ? address->text() : ""});
  }
  for (const Path& path : path_set.paths) {
    view.endpoints[path.endpoint].rails.push_back(path_set.rails[path.rail].name);
  }
  std::vector<std::string> names;
  std::ranges::transform(path_set.rails, std::back_inserter(names), &Rail::name);
  view.rails = describe_rails(names, config);
  return view;
}

NetworkCheck Client::check_network(std::string_view store, const Monitor& monitor) const {
  Call call(*this, monitor);
  const Location location = Location::parse(store);
  if (!location.bucket) return posix::check_folder(location.text(), call.context());
  s3::Session session(call.s3_client(), *location.bucket, call.context());
  return s3::check_paths(session, location.is_root() ? "" : location.path + '/');
}

}  // namespace railyard
