#include "host_list.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <functional>
#include <unordered_set>
#include <utility>

#include "base/error.hpp"
#include "base/list_syntax.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"

namespace railyard::cli {
namespace {

constexpr std::size_t npos = std::string_view::npos;
constexpr std::size_t longest_name = 253;
constexpr std::ptrdiff_t most_brackets = 16;
// PBS names a host once for each of its cores.
constexpr std::size_t most_mentions = 40 * most_hosts;

bool is_host_name(const std::string& name) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '.' || letter == '_';
  };
  in6_addr address{};
  return (!name.empty() && name.front() != '-' && std::ranges::all_of(name, is_plain)) ||
         ::inet_pton(AF_INET6, name.c_str(), &address) == 1;
}

void for_each_item(std::string_view list, const std::function<void(std::string_view)>& visit) {
  bool in_brackets = false;
  std::size_t start = 0;
  for (std::size_t at = 0; at <= list.size(); ++at) {
    if (at < list.size()) {
      if (list[at] == '[' || list[at] == ']') in_brackets = list[at] == '[';
      if (in_brackets || std::string_view(", \t\r\n").find(list[at]) == npos) continue;
    }
    if (at > start) visit(unquote(list.substr(start, at - start)));
    start = at + 1;
  }
}

class HostList {
 public:
  explicit HostList(bool keeps_repeats) : keeps_repeats_(keeps_repeats) {}

  void add(std::string_view item, std::string_view origin) {
    item_ = item;
    origin_ = origin;
    for (std::string& name : expand(item)) {
      if (!is_host_name(name)) {
        refuse("is not a host name; use letters, digits, '.', '_' and, after the first, '-'");
      }
      if (keeps_repeats_ || seen_.insert(name).second) names_.push_back(std::move(name));
      if (names_.size() > most_hosts || ++mentions_ > most_mentions) refuse_length();
    }
  }

  std::vector<std::string> finish(std::string_view origin) {
    if (names_.empty()) fail(ErrorKind::invalid, "{} names no host; list at least one", origin);
    return std::move(names_);
  }

 private:
  [[noreturn]] void refuse(std::string_view problem) const {
    fail(ErrorKind::invalid, "{}: '{}' {}", origin_, item_.substr(0, 80), problem);
  }

  [[noreturn]] void refuse_length() const {
    fail(ErrorKind::invalid, "{} names more than the limit of {} hosts; shorten the list", origin_,
         most_hosts);
  }

  [[nodiscard]] std::vector<std::string> expand(std::string_view rest) const {
    if (std::ranges::count(rest, '[') > most_brackets) refuse("has too many ranges; split it");
    std::vector<std::string> stems{""};
    while (!rest.empty()) {
      const std::size_t open = std::min(rest.find_first_of("[]"), rest.size());
      stems = multiply(stems, {std::string(rest.substr(0, open))});
      if (open == rest.size()) break;
      const std::size_t close = rest.find_first_of("[]", open + 1);
      if (rest[open] != '[' || close == npos || rest[close] != ']') {
        refuse("has a stray bracket; write a range as node[01-99]");
      }
      stems = multiply(stems, numbers(rest.substr(open + 1, close - open - 1)));
      rest.remove_prefix(close + 1);
    }
    return stems;
  }

  [[nodiscard]] std::vector<std::string> multiply(const std::vector<std::string>& stems,
                                                  const std::vector<std::string>& endings) const {
    if (stems.size() * endings.size() > most_hosts) refuse_length();
    std::vector<std::string> names;
    for (const std::string& stem : stems) {
      for (const std::string& ending : endings) {
        if (stem.size() + ending.size() > longest_name) refuse("is too long for a host name");
        names.push_back(stem + ending);
      }
    }
    return names;
  }

  // As in Slurm, the first number of a range gives the width.
  [[nodiscard]] std::vector<std::string> numbers(std::string_view ranges) const {
    if (std::cmp_greater_equal(std::ranges::count(ranges, ','), most_hosts)) refuse_length();
    std::vector<std::string> found;
    for (const std::string_view range : split(ranges, ',')) {
      const std::size_t dash = range.find('-');
      const std::string_view from = trim(range.substr(0, dash));
      const auto first = parse_unsigned(from);
      const auto last = dash == npos ? first : parse_unsigned(trim(range.substr(dash + 1)));
      if (!first || !last || *first > *last || from.size() > longest_name) {
        refuse("has no rising range in its brackets; write one as node[01-99]");
      }
      if (*last - *first >= most_hosts - found.size()) refuse_length();
      for (std::uint64_t step = 0; step <= *last - *first; ++step) {
        found.push_back(fmt::format("{:0{}}", *first + step, from.size()));
      }
    }
    return found;
  }

  bool keeps_repeats_;
  std::string_view item_;
  std::string_view origin_;
  std::size_t mentions_ = 0;
  std::vector<std::string> names_;
  std::unordered_set<std::string> seen_;
};

std::vector<std::string> parse(std::string_view list, std::string_view origin, HostList hosts) {
  for_each_item(unquote(list), [&](std::string_view item) { hosts.add(item, origin); });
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
    for_each_item(unquote(text), [&](std::string_view item) {
      if (item.find("slots=") == npos) hosts.add(without_slots(item), origin);
    });
  }
  return hosts.finish(path);
}

}  // namespace railyard::cli
