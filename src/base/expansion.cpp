#include "base/expansion.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace railyard {

void Expansion::for_each_item(std::string_view list,
                              const std::function<void(std::string_view)>& visit) const {
  constexpr std::string_view separators = ", \t\r\n\f\v";
  bool in_brackets = false;
  std::size_t start = 0;
  for (std::size_t at = 0; at < list.size(); ++at) {
    if (list[at] == brackets_[0] || list[at] == brackets_[1])
      in_brackets = list[at] == brackets_[0];
    if (in_brackets || separators.find(list[at]) == std::string_view::npos) continue;
    if (at > start) visit(list.substr(start, at - start));
    start = at + 1;
  }
  if (start < list.size()) visit(list.substr(start));
}

Expansion::Texts Expansion::expand(std::string_view item) const {
  if (std::ranges::count(item, brackets_[0]) > max_brackets) refuse(Fault::too_many_brackets);
  Texts stems{""};
  while (!item.empty()) {
    const std::size_t open = std::min(item.find_first_of(brackets_), item.size());
    stems = multiply(stems, {std::string(item.substr(0, open))});
    if (open == item.size()) break;

    const std::size_t close = item.find_first_of(brackets_, open + 1);
    if (item[open] != brackets_[0] || close >= item.size() || item[close] != brackets_[1])
      refuse(Fault::stray_bracket);
    stems = multiply(stems, choices(item.substr(open + 1, close - open - 1)));
    item.remove_prefix(close + 1);
  }
  return stems;
}

void Expansion::count(std::uint64_t first, std::uint64_t last, std::size_t width,
                      Texts& numbers) const {
  if (last - first >= room() - numbers.size()) refuse(Fault::too_many);
  if (width > max_bytes_) refuse(Fault::too_long);
  for (std::uint64_t step = 0; step <= last - first; ++step)
    numbers.push_back(fmt::format("{:0{}}", first + step, width));
}

Expansion::Texts Expansion::multiply(const Texts& stems, const Texts& endings) const {
  if (endings.size() > room() / stems.size()) refuse(Fault::too_many);
  Texts products;
  for (const std::string& stem : stems) {
    for (const std::string& ending : endings) {
      if (stem.size() + ending.size() > max_bytes_) refuse(Fault::too_long);
      products.push_back(stem + ending);
    }
  }
  return products;
}

}  // namespace railyard
