#include "railyard/settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"

namespace railyard {
namespace {

constexpr auto declarations = std::to_array<SettingInfo>({
    {"endpoints", "LIST", "", "The S3 store's gateways, such as http://gateway{1..4}:9000"},
    {"rails", "LIST", "", "Interfaces to use, as ib0,ib1 or o2ib(ib0,ib1); all by default"},
    {"strategy", "NAME", "adaptive", "adaptive, round_robin, least_connections or rank"},
    {"memory", "SIZE", "128MiB", "Budget for data buffers"},
    {"profile", "NAME", "", "AWS profile to take credentials and the region from"},
    {"anonymous", "", "0", "Send S3 requests unsigned, even if there are credentials"},
    {"header", "TEXT", "", "Add a signed 'NAME: VALUE' to S3 requests; may repeat"},
    {"rank", "N", "", "This process's rank; the launcher's by default"},
    {"size", "N", "", "The number of ranks; the launcher's by default"},
    {"wait", "DURATION", "30", "How long scavenging or a node-local transfer waits for a node"},
    {"node", "NAME", "", "This node's name; the host name by default"},
    {"gpu", "N", "", "Prefer the rails closest to this GPU"},
    {"numa-range", "N", "0", "NUMA distances up to this count as equally near"},
    {"near-only", "", "0", "Leave far rails idle while a near one is healthy"},
    {"health-sensitivity", "N", "100", "Health, of 1000, that a failure costs; 0 turns health off"},
    {"retry-count", "N", "10", "Times that a failed request is sent again"},
    {"transaction-timeout", "DURATION", "30", "How long a request may go without progress"},
    {"no-discovery", "", "0", "Use one address of an endpoint's host name, not all"},
    {"start-afresh", "", "0", "Let a job start from nothing if none of its checkpoints is usable"},
    {"protect-first", "", "0", "Take a checkpoint's checksums and parity before its call returns"},
    {"verbose", "", "0", "Tell of phases and rates; twice, of requests too"},
    {"log-file", "FILE", "", "Append a line of JSON for each event; may have {node} and {rank}"},
    {"metrics-file", "FILE", "", "Keep totals there in Prometheus's text format"},
    {"quiet", "", "0", "Print no progress, summary or notices"},
});

const SettingInfo& declaration_of(std::string_view name) {
  const auto* found = std::ranges::find(declarations, name, &SettingInfo::name);
  if (found == declarations.end()) fail(ErrorKind::invalid, "there is no setting '{}'", name);
  return *found;
}

}  // namespace

std::string SettingInfo::variable() const {
  std::string result = "RAILYARD_";
  for (const char letter : name) {
    result += letter == '-' ? '_' : static_cast<char>(letter - 'a' + 'A');
  }
  return result;
}

Settings::Settings() {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals == std::string_view::npos) continue;
    environment_.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
}

Settings::Settings(Environment environment) : environment_(std::move(environment)) {}

std::span<const SettingInfo> Settings::all() { return declarations; }

Settings& Settings::set(std::string_view name, std::string value) {
  given_.insert_or_assign(std::string(declaration_of(name).name), std::move(value));
  return *this;
}

Settings::Value Settings::get(std::string_view name) const {
  const SettingInfo& info = declaration_of(name);
  if (auto text = lookup(given_, name)) return {*text, fmt::format("--{}", name)};
  if (auto text = lookup(environment_, info.variable())) return {*text, info.variable()};
  return {std::string(info.fallback), "default"};
}

}  // namespace railyard
