#include "net/rail_list.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/list_syntax.hpp"

namespace railyard {
namespace {

[[noreturn]] void refuse(std::string_view list, std::string_view origin) {
  fail(ErrorKind::invalid, "{} cannot be '{}'; write ib0,ib1 or ib{{0..3}} or o2ib(ib0,ib1)",
       origin, list);
}

// Turns "o2ib(ib0,ib1),eth0" into ",ib0,ib1,,eth0".
std::string without_networks(std::string_view list, std::string_view origin) {
  std::string plain;
  bool in_network = false;
  for (const char letter : list) {
    if (letter != '(' && letter != ')') {
      plain += letter;
      continue;
    }
    if (in_network == (letter == '(')) refuse(list, origin);
    in_network = !in_network;
    if (in_network) {
      while (plain.ends_with(' ')) plain.pop_back();
      while (!plain.empty() && plain.back() != ',' && plain.back() != ' ') plain.pop_back();
    }
    plain += ',';
  }
  if (in_network) refuse(list, origin);
  return plain;
}

}  // namespace

std::vector<std::string> parse_rails(std::string_view list, std::string_view origin) {
  std::vector<std::string> names;
  for (auto& name : expand_list(without_networks(unquote(list), origin), max_rails, origin)) {
    if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  }
  if (names.empty()) refuse(list, origin);
  return names;
}

}  // namespace railyard
