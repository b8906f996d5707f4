#include "launch/host_list.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/error.hpp"
#include "base/expansion.hpp"
#include "base/list_syntax.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"

namespace railyard::launch {
namespace {

constexpr std::size_t npos = std::string_view::npos;
constexpr std::size_t max_host_name_bytes = 253;
// PBS names a host once for each of its cores.
constexpr std::size_t max_mentions = 40 * max_hosts;

bool is_host_name(const std::string& name) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '.' || letter == '_';
  };
  in6_addr address{};
  return (!name.empty() && name.front() != '-' && std::ranges::all_of(name, is_plain)) ||
         ::inet_pton(AF_INET6, name.c_str(), &address) == 1;
}

class HostList final : public Expansion {
 public:
  explicit HostList(bool keeps_repeats)
      : Expansion("[]", max_host_name_bytes), keeps_repeats_(keeps_repeats) {}

  void add(std::string_view item, std::string_view origin) {
    item_ = item;
    origin_ = origin;
    for (std::string& name : expand(item)) {
      if (!is_host_name(name)) {
        refuse_item("is not a host name; use letters, digits, '.', '_' and, after the first, '-'");
      }
      if (keeps_repeats_ || seen_.insert(name).second) names_.push_back(std::move(name));
      if (names_.size() > max_hosts || ++mentions_ > max_mentions) refuse(Fault::too_many);
    }
  }

  std::vector<std::string> finish(std::string_view origin) {
    if (names_.empty()) fail(ErrorKind::invalid, "{} names no host; list at least one", origin);
    return std::move(names_);
  }

 private:
  [[nodiscard]] std::size_t room() const override { return max_hosts; }

  void refuse(Fault fault) const override {
    switch (fault) {
      case Fault::stray_bracket:
        refuse_item("has a stray bracket; write a range as node[01-99]");
      case Fault::too_many_brackets:
        refuse_item("has too many ranges; split it");
      case Fault::too_many:
        fail(ErrorKind::invalid, "{} names more than the limit of {} hosts; shorten the list",
             origin_, max_hosts);
      case Fault::too_long:
        refuse_item("is too long for a host name");
    }
  }

  [[noreturn]] void refuse_item(std::string_view problem) const {
    fail(ErrorKind::invalid, "{}: '{}' {}", origin_, item_.substr(0, 80), problem);
  }

  // As in Slurm, the first number of a range gives the width.
  [[nodiscard]] Texts choices(std::string_view ranges) const override {
    if (std::cmp_greater_equal(std::ranges::count(ranges, ','), max_hosts)) refuse(Fault::too_many);
    Texts numbers;
    for (const std::string_view range : split(ranges, ',')) {
      const std::size_t dash = range.find('-');
      const std::string_view from = trim(range.substr(0, dash));
      const auto first = parse_unsigned(from);
      const auto last = dash == npos ? first : parse_unsigned(trim(range.substr(dash + 1)));
      if (!first || !last || *first > *last)
        refuse_item("has no rising range in its brackets; write one as node[01-99]");
      count(*first, *last, from.size(), numbers);
    }
    return numbers;
  }

  bool keeps_repeats_;
  std::string_view item_;
  std::string_view origin_;
  std::size_t mentions_ = 0;
  std::vector<std::string> names_;
  std::unordered_set<std::string> seen_;
};

std::vector<std::string> parse(std::string_view list, std::string_view origin, HostList hosts) {
  hosts.for_each_item(unquote(list),
                      [&](std::string_view item) { hosts.add(unquote(item), origin); });
  return hosts.finish(origin);
}

std::string_view without_slots(std::string_view item) {
  const std::size_t colon = item.find(':');
  return colon != npos && parse_unsigned(item.substr(colon + 1)) ? item.substr(0, colon) : item;
}

}  // namespace

std::vector<std::string> parse_hosts(std::string_view list, std::string_view origin) {
  return parse(list, origin, HostList(false));
}

std::vector<std::string> parse_ranked_hosts(std::string_view list, std::string_view origin) {
  return parse(list, origin, HostList(true));
}

std::vector<std::string> read_hosts(const std::string& path) {
  HostList hosts(false);
  for (const TextLine& line : read_text_lines(path)) {
    const std::string origin = fmt::format("{}, line {}", path, line.number);
    const std::string_view text = std::string_view(line.text).substr(0, line.text.find('#'));
    hosts.for_each_item(unquote(text), [&](std::string_view item) {
      if (item.find("slots=") == npos) hosts.add(without_slots(unquote(item)), origin);
    });
  }
  return hosts.finish(path);
}

}  // namespace railyard::launch
