#include "checkpoint/parts.hpp"

#include <numeric>

#include "base/error.hpp"
#include "checkpoint/container_history.hpp"
#include "checkpoint/flush_session.hpp"
#include "checkpoint/output.hpp"
#include "container/ops/attributes.hpp"

namespace railyard::checkpoint {

Dataset reserve_parts(Container& container, std::string_view name, Properties attributes,
                      std::uint32_t parts, std::uint64_t bytes) {
  check_version_attributes(attributes);
  if (name.empty()) fail(ErrorKind::invalid, "the version has no name; give it one");
  // If the real container is only out of sight, the checkpoint must not go to a new one.
  open_unless_first_run(container);
  container.open_or_create();
  const DatasetTag last = container.newest_version().value_or(VersionRecord{}).transfer.dataset;
  Runtime& runtime = container.context().runtime;
  Dataset dataset{.id = runtime.random_id(),
                  .attempt = runtime.random_id(),
                  .run = runtime.random_id(),
                  .sequence_is_durable = false,
                  .attributes = std::move(attributes),
                  .tag = {escape_name(name), last.number + 1, last.checkpoint_number + 1, parts},
                  .flush_required = true,
                  .bytes = std::max<std::uint64_t>(bytes, 1),
                  .parts = parts,
                  .part_of_rank = std::vector<std::uint32_t>(parts)};
  std::iota(dataset.part_of_rank.begin(), dataset.part_of_rank.end(), 0);
  dataset.sequence = container.reserve_dataset(dataset.pending_version()).value().transfer.sequence;
  dataset.sequence_is_durable = true;
  return dataset;
}

void send_part(Container& container, const Dataset& dataset, std::uint32_t part,
               MemorySource::Files files, Context& context) {
  RankFiles own{part};
  MemorySource::Files by_key;
  for (auto& [path, content] : files) {
    require_buffer_path(path);
    const Entry entry{.path = path,
                      .size = content.size(),
                      .attributes = {.modified_ns = context.runtime.wall_time_ns()}};
    own.pieces.push_back({entry, 0, entry.size});
    by_key.emplace(CachedDataset::files + path, std::move(content));
  }
  MemorySource source("the list of buffers", std::move(by_key));
  const bool is_last = part + 1 == dataset.parts;
  const FlushSession::Setup setup{.dataset = dataset, .part = part, .team_size = 1};
  FlushSession::run(container, setup, context, [&](FlushSession& session) {
    session.flush_part(part, source, [&] { return std::vector{own}; });
    if (is_last) session.try_commit();
  });
  if (is_last && !(container.open() && find_version_of(container, dataset))) {
    fail(ErrorKind::conflict, "{} was cancelled or replaced while it was saved; save it again",
         dataset.name());
  }
}

}  // namespace railyard::checkpoint
