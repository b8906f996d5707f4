#include "report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "../format.hpp"
#include "railyard/text.hpp"

namespace railyard::cli::bench {
namespace {

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::string rank_of(const Launch& launch) {
  return launch.size > 1 ? fmt::format("Rank {} of {}: ", launch.rank, launch.size) : "";
}

// Adds a row for each rail or endpoint that was used in any column.
void add_share_rows(std::vector<Row>& rows, std::string_view kind,
                    const std::vector<Progress>& columns, std::vector<Share> Progress::* shares) {
  std::map<std::string, Row> found;
  for (std::size_t column = 0; column < columns.size(); ++column) {
    double total = 0;
    for (const Share& share : columns[column].*shares) total += static_cast<double>(share.bytes);
    for (const Share& share : columns[column].*shares) {
      Row& row = found.try_emplace(share.name, columns.size() + 1, percent(0)).first->second;
      row[0] = fmt::format("{} {}", kind, share.name);
      row[column + 1] = percent(static_cast<double>(share.bytes) / std::max(total, 1.0));
    }
  }
  for (auto& [name, row] : found) rows.push_back(std::move(row));
}

std::string finish(std::string heading, std::vector<Row> rows,
                   const std::vector<Progress>& columns) {
  add_share_rows(rows, "Rail", columns, &Progress::rails);
  add_share_rows(rows, "Endpoint", columns, &Progress::endpoints);
  return fmt::format("{}\n\n{}\n{}\n", heading, format_table(rows), disclaimer);
}

}  // namespace

double percentile(const TrainingResult& result, double share) {
  const auto count = std::ceil(share * static_cast<double>(result.latencies.size()));
  return result.latencies.at(static_cast<std::size_t>(count) - 1);
}

Summary sum_of(const std::vector<Summary>& runs) {
  Summary sum;
  for (const Summary& run : runs) {
    add_to(sum.totals, run.totals);
    sum.seconds += run.seconds;
  }
  return sum;
}

std::string describe(const Training& training, const std::vector<TrainingResult>& results) {
  const TrainingModel& model = training.dataset.model;
  std::vector<Row> rows{
      {"Strategy"},    {"Utilization"}, {fmt::format("Pass mark {:.0f}%", 100 * model.pass_mark)},
      {"Samples/s"},   {"Speed"},       {"Latency p50"},
      {"Latency p90"}, {"Latency p99"}, {"Latency max"}};
  std::vector<Progress> columns;
  for (const TrainingResult& result : results) {
    Row cells{result.strategy, percent(result.utilization),
              result.utilization >= model.pass_mark ? "pass" : "fail",
              fmt::format("{:.1f}", static_cast<double>(result.totals.files) / result.seconds),
              format_speed(static_cast<double>(result.totals.bytes) / result.seconds)};
    for (const double share : {0.5, 0.9, 0.99, 1.0}) {
      cells.push_back(fmt::format("{:.1f} ms", 1000 * percentile(result, share)));
    }
    for (std::size_t row = 0; row < rows.size(); ++row) rows[row].push_back(cells[row]);
    columns.push_back(result.totals);
  }
  const std::string text =
      finish(fmt::format("{}{} on {} {}, {} of {}", rank_of(training.launch), model.name,
                         training.accelerators, training.workload.accelerator,
                         format_count(training.epochs, "epoch"),
                         format_count(training.dataset.files, "file")),
             std::move(rows), columns);
  return training.launch.size > 1 ? fmt::format("{}{}\n", text, no_barrier_disclaimer) : text;
}

std::string describe(const Checkpointing& plan, const CheckpointResult& result) {
  std::vector<Row> rows{{"", "Save", "Load"}, {"Speed"}, {"Mean time"}, {"Longest"}};
  std::vector<Progress> columns;
  for (const auto* runs : {&result.saves, &result.loads}) {
    const Summary sum = sum_of(*runs);
    const double mean = sum.seconds / static_cast<double>(plan.count);
    rows[1].push_back(format_speed(static_cast<double>(result.bytes) / mean));
    rows[2].push_back(fmt::format("{:.2f} s", mean));
    rows[3].push_back(
        fmt::format("{:.2f} s", std::ranges::max(*runs, {}, &Summary::seconds).seconds));
    columns.push_back(sum.totals);
  }
  return finish(fmt::format("{}{} at scale {:g}, {} of {} in {}", rank_of(plan.launch),
                            plan.model.name, plan.scale, format_count(plan.count, "checkpoint"),
                            format_size(result.bytes), printable(plan.container)),
                std::move(rows), columns);
}

}  // namespace railyard::cli::bench
