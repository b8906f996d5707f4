#include <fmt/core.h>
#include <sys/mman.h>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "base/value_syntax.hpp"
#include "front/cli/time_syntax.hpp"
#include "front/scr/parameters.hpp"
#include "launch/host_list.hpp"
#include "net/rail_list.hpp"
#include "store/s3/endpoint_list.hpp"
#include "store/s3/profile.hpp"
#include "targets.hpp"

namespace railyard::fuzz {
namespace {

class InputFile {
 public:
  explicit InputFile(std::string_view input) { file_.write_at(0, input, "the input"); }
  [[nodiscard]] std::string path() const { return fmt::format("/proc/self/fd/{}", file_.get()); }

 private:
  Descriptor file_{::memfd_create("input", MFD_CLOEXEC)};
};

void take_hosts(std::string_view input) {
  const std::vector<std::string> hosts = launch::read_hosts(InputFile(input).path());
  expect(!hosts.empty() && hosts.size() <= launch::max_hosts, "the count of hosts is out of range");
  for (const std::string& host : hosts) {
    expect(is_printable(host) && !host.starts_with('-') &&
               host.find_first_of(" '\"$;&|`\\<>*") == std::string::npos,
           "a shell or a launcher could take a host for something else");
  }
}

void take_endpoints(std::string_view input) {
  const InputFile file(input);
  const Settings settings(Environment{{"S3_ENDPOINT_FILE", file.path()}});
  const std::vector<Peer> peers = s3::configured_endpoints(settings).value().peers;
  expect(!peers.empty() && peers.size() <= s3::max_endpoints, "the count is out of range");
  const Peer& last = peers.back();
  expect(s3::parse_endpoints(last.url(), "a URL") == std::vector{last}, "an endpoint changes");
}

void take_rails(std::string_view input) {
  expect(parse_rails(input, "--rails").size() <= max_rails, "there are too many rails");
}

void take_value(std::string_view input) {
  const auto size = parse_size(input);
  const auto duration = parse_duration(input);
  const auto time = cli::parse_time(input, Timestamp(1'700'000'000s));
  expect(duration.value_or(0s) >= 0s, "a duration is negative");
  expect(is_printable(printable(input)), "a control character gets through");
  if (!size && !duration && !time && !parse_switch(input)) {
    fail(ErrorKind::invalid, "it is no value");
  }
}

void take_scrconf(std::string_view input) {
  const InputFile file(input);
  scr::Parameters parameters({{"SCR_CONF_FILE", file.path()}, {"USER", "ann"}}, {});
  parameters.read_files();
  for (const auto& [key, value] : parameters.settings()) {
    expect(parameters.answer({{key}}) == parameters.expand(value) ||
               !parameters.descriptors(key).empty() || !key.starts_with("SCR_"),
           "a setting has two values");
  }
  for (const std::string& kind : parameters.kinds()) {
    for (const auto& [name, descriptor] : parameters.descriptors(kind)) {
      static_cast<void>(parameters.answer({{kind, name}, {"TYPE"}}));
    }
  }
}

void take_profile(std::string_view input) {
  const InputFile file(input);
  const Settings settings(
      Environment{{"AWS_CONFIG_FILE", file.path()}, {"AWS_SHARED_CREDENTIALS_FILE", "/dev/null"}});
  for (const auto& value :
       {s3::profile_endpoint(settings), s3::Profile::load(settings).get("aws_access_key_id")}) {
    expect(!value || !value->text.empty(), "a blank value counts as set");
  }
}

}  // namespace

Targets typed_targets() {
  return {{"hosts", take_hosts}, {"endpoints", take_endpoints}, {"rails", take_rails},
          {"value", take_value}, {"scrconf", take_scrconf},     {"profile", take_profile}};
}

}  // namespace railyard::fuzz
