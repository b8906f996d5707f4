#include "base/list_syntax.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace railyard {
namespace {

constexpr std::size_t npos = std::string_view::npos;
constexpr std::string_view separators = ", \t\r\n\f\v";
constexpr std::size_t longest_template_bytes = 64 * kib;
constexpr std::size_t longest_item_bytes = kib;
constexpr std::ptrdiff_t most_braces = 16;

std::size_t item_length(std::string_view list) {
  bool in_braces = false;
  for (std::size_t at = 0; at < list.size(); ++at) {
    if (list[at] == '{' || list[at] == '}') in_braces = list[at] == '{';
    if (!in_braces && separators.find(list[at]) != npos) return at;
  }
  return list.size();
}

class Expansion {
 public:
  Expansion(std::size_t most_items, std::string_view origin)
      : most_items_(most_items), origin_(origin) {}

  void add(std::string_view item) {
    if (room() == 0) refuse_length();
    require_short(item.size(), longest_template_bytes);
    if (std::ranges::count(item, '{') > most_braces) {
      fail(ErrorKind::invalid, "{} has an item with more than the limit of {} ranges; split it",
           origin_, most_braces);
    }
    std::vector<std::string> stems{""};
    for (std::string_view rest = item; !rest.empty();) {
      const std::size_t open = std::min(rest.find_first_of("{}"), rest.size());
      stems = multiply(stems, {std::string(rest.substr(0, open))});
      if (open == rest.size()) break;

      const std::size_t close = rest.find_first_of("{}", open + 1);
      if (rest[open] != '{' || close == npos || rest[close] != '}') {
        fail(ErrorKind::invalid, "{}: '{}' has a stray brace; write a range as {{1..4}}", origin_,
             item);
      }
      stems = multiply(stems, choices(rest.substr(open + 1, close - open - 1)));
      rest.remove_prefix(close + 1);
    }
    items_.insert(items_.end(), stems.begin(), stems.end());
  }

  std::vector<std::string> finish() { return std::move(items_); }

 private:
  [[nodiscard]] std::size_t room() const { return most_items_ - items_.size(); }

  [[noreturn]] void refuse_length() const {
    fail(ErrorKind::invalid, "{} names more than the limit of {} items; shorten the list", origin_,
         most_items_);
  }

  void require_short(std::size_t bytes, std::size_t longest_bytes) const {
    if (bytes <= longest_bytes) return;
    fail(ErrorKind::invalid, "{} has an item past the limit of {} bytes; shorten it", origin_,
         longest_bytes);
  }

  [[nodiscard]] std::vector<std::string> multiply(const std::vector<std::string>& stems,
                                                  const std::vector<std::string>& endings) const {
    if (endings.size() > room() / stems.size()) refuse_length();
    std::vector<std::string> products;
    for (const std::string& stem : stems) {
      for (const std::string& ending : endings) {
        require_short(stem.size() + ending.size(), longest_item_bytes);
        products.push_back(stem + ending);
      }
    }
    return products;
  }

  [[nodiscard]] std::vector<std::string> choices(std::string_view inside) const {
    if (inside.find(',') == npos) return range(inside);
    std::vector<std::string> alternatives;
    for (const std::string_view piece : split(inside, ',')) alternatives.emplace_back(trim(piece));
    return alternatives;
  }

  [[nodiscard]] std::vector<std::string> range(std::string_view inside) const {
    const std::size_t dots = std::min(inside.find(".."), inside.size());
    const std::string_view tail = inside.substr(dots);
    const std::string_view from = trim(inside.substr(0, dots));
    const std::string_view to =
        tail.empty() ? tail : trim(tail.substr(tail.starts_with("...") ? 3 : 2));
    const auto first = parse_unsigned(from);
    const auto last = parse_unsigned(to);
    if (!first || !last || *first > *last) {
      fail(ErrorKind::invalid, "{}: '{{{}}}' is not a rising range; write it as {{1..4}}", origin_,
           inside);
    }
    if (*last - *first >= room()) refuse_length();

    const auto padded = [](std::string_view bound) { return bound.size() > 1 && bound[0] == '0'; };
    const std::size_t width = padded(from) || padded(to) ? std::max(from.size(), to.size()) : 1;
    require_short(width, longest_item_bytes);
    std::vector<std::string> numbers;
    for (std::uint64_t step = 0; step <= *last - *first; ++step) {
      numbers.push_back(fmt::format("{:0{}}", *first + step, width));
    }
    return numbers;
  }

  std::size_t most_items_;
  std::string_view origin_;
  std::vector<std::string> items_;
};

}  // namespace

std::vector<std::string> expand_list(std::string_view list, std::size_t most_items,
                                     std::string_view origin) {
  Expansion expansion(most_items, origin);
  while (!list.empty()) {
    const std::size_t length = item_length(list);
    if (length > 0) expansion.add(list.substr(0, length));
    list.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return expansion.finish();
}

std::string_view unquote(std::string_view text) {
  text = trim(text);
  const bool opens = text.starts_with('"') || text.starts_with('\'');
  if (!opens || text.find(text.front(), 1) != text.size() - 1) return text;
  return trim(text.substr(1, text.size() - 2));
}

}  // namespace railyard
