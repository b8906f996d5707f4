#include "format.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>

#include "railyard/text.hpp"

namespace railyard::cli {
namespace {

std::uint64_t count_used(const std::vector<Share>& shares) {
  return std::ranges::count_if(shares, [](const Share& share) { return share.bytes > 0; });
}

}  // namespace

std::string format_table(const std::vector<Row>& rows, std::string_view indent) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], printable(row[column]).size());
    }
  }

  std::string table;
  for (const Row& row : rows) {
    std::string line(indent);
    for (std::size_t column = 0; column < row.size(); ++column) {
      line += fmt::format("{:<{}}  ", printable(row[column]), widths[column]);
    }
    line.erase(line.find_last_not_of(' ') + 1);
    table += line + '\n';
  }
  return table;
}

std::string format_time(Timestamp time) {
  const std::time_t seconds =
      std::chrono::floor<std::chrono::seconds>(time).time_since_epoch().count();
  return fmt::format("{:%FT%TZ}", fmt::gmtime(seconds));
}

std::string format_speed(double bytes_per_second) {
  return format_size(static_cast<std::uint64_t>(bytes_per_second)) + "/s";
}

std::string format_count(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_amount(const Progress& totals) {
  return fmt::format("{}, {}", format_count(totals.files, "file"), format_size(totals.bytes));
}

std::string format_transfer(const Progress& totals, double seconds) {
  std::string text = fmt::format("{} in {:.1f} s", format_amount(totals), seconds);
  // Where nearly all was there already, the time went into comparing, and the rate would mislead.
  if (totals.moved_bytes > totals.skipped_bytes / 100 && seconds > 0) {
    text += " (" + format_speed(static_cast<double>(totals.moved_bytes) / seconds);
    if (const std::uint64_t rails = count_used(totals.rails); rails > 0) {
      text += fmt::format(" over {} and {}", format_count(rails, "rail"),
                          format_count(count_used(totals.endpoints), "endpoint"));
    }
    text += ')';
  }
  if (totals.skipped_bytes > 0) {
    text += fmt::format("; {} was there already", format_size(totals.skipped_bytes));
  }
  return text;
}

}  // namespace railyard::cli
