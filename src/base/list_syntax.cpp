#include "base/list_syntax.hpp"

#include <algorithm>
#include <iterator>

#include "base/error.hpp"
#include "base/expansion.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace railyard {
namespace {

constexpr std::size_t max_template_bytes = 64 * kib;
constexpr std::size_t max_item_bytes = kib;

class ItemList final : public Expansion {
 public:
  ItemList(std::size_t max_items, std::string_view origin)
      : Expansion("{}", max_item_bytes), max_items_(max_items), origin_(origin) {}

  void add(std::string_view item) {
    item_ = item;
    if (item.size() > max_template_bytes) refuse_longer_than(max_template_bytes);
    std::ranges::move(expand(item), std::back_inserter(items_));
  }

  Texts finish() { return std::move(items_); }

 private:
  [[nodiscard]] std::size_t room() const override { return max_items_ - items_.size(); }

  void refuse(Fault fault) const override {
    switch (fault) {
      case Fault::stray_bracket:
        fail(ErrorKind::invalid, "{}: '{}' has a stray brace; write a range as {{1..4}}", origin_,
             item_);
      case Fault::too_many_brackets:
        fail(ErrorKind::invalid, "{} has an item with more than the limit of {} ranges; split it",
             origin_, max_brackets);
      case Fault::too_many:
        fail(ErrorKind::invalid, "{} names more than the limit of {} items; shorten the list",
             origin_, max_items_);
      case Fault::too_long:
        refuse_longer_than(max_item_bytes);
    }
  }

  [[noreturn]] void refuse_longer_than(std::size_t bytes) const {
    fail(ErrorKind::invalid, "{} has an item past the limit of {} bytes; shorten it", origin_,
         bytes);
  }

  [[nodiscard]] Texts choices(std::string_view inside) const override {
    if (inside.find(',') == std::string_view::npos) return range(inside);
    Texts alternatives;
    for (const std::string_view piece : split(inside, ',')) alternatives.emplace_back(trim(piece));
    return alternatives;
  }

  [[nodiscard]] Texts range(std::string_view inside) const {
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
    const auto padded = [](std::string_view bound) { return bound.size() > 1 && bound[0] == '0'; };
    Texts numbers;
    count(*first, *last, padded(from) || padded(to) ? std::max(from.size(), to.size()) : 1,
          numbers);
    return numbers;
  }

  std::size_t max_items_;
  std::string_view origin_;
  std::string_view item_;
  Texts items_;
};

}  // namespace

std::vector<std::string> expand_list(std::string_view list, std::size_t max_items,
                                     std::string_view origin) {
  ItemList items(max_items, origin);
  items.for_each_item(list, [&](std::string_view item) { items.add(item); });
  return items.finish();
}

std::string_view unquote(std::string_view text) {
  text = trim(text);
  const bool opens = text.starts_with('"') || text.starts_with('\'');
  if (!opens || text.find(text.front(), 1) != text.size() - 1) return text;
  return trim(text.substr(1, text.size() - 2));
}

}  // namespace railyard
