// The benchmarks that write. They make files in a local folder, and then copy or save them.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "railyard/text.hpp"
#include "runs.hpp"

namespace railyard::cli::bench {
namespace {

namespace files = std::filesystem;

constexpr std::uint64_t max_staged_bytes = 512 * mib;

class Scratch {
 public:
  explicit Scratch(const std::string& parent) : path_(parent + "/railyard-bench-XXXXXX") {
    if (::mkdtemp(path_.data()) == nullptr) fail_errno(errno, "make a folder in", parent);
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    files::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

void write_random_file(const std::string& path, std::uint64_t bytes, std::uint64_t seed) {
  Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) fail_errno(errno, "create", path);
  SplitMix64 generator(seed);
  std::vector<std::uint64_t> words(divide_up(std::min(bytes, mib), sizeof(std::uint64_t)));
  for (std::uint64_t done = 0; done < bytes; done += mib) {
    if (stop_signal() != 0) fail_cancelled();
    for (std::uint64_t& word : words) word = generator();
    file.write_at(done, {reinterpret_cast<const char*>(words.data()), std::min(mib, bytes - done)},
                  path);
  }
  file.close(path);
}

// A parameter takes 2 bytes of weights and 12 of the optimizer's state, as in DeepSpeed's ZeRO-3.
void write_shards(const Checkpointing& plan, std::uint64_t shard_bytes, std::uint64_t number,
                  const std::string& folder) {
  for (std::uint32_t rank = plan.launch.rank; rank < plan.model.ranks; rank += plan.launch.size) {
    const std::string stem = fmt::format("{}/zero_pp_rank_{}_mp_rank_0_", folder, rank);
    const std::uint64_t seed = 2 * (number * plan.model.ranks + rank);
    write_random_file(stem + "model_states.pt", shard_bytes / 7, seed);
    write_random_file(stem + "optim_states.pt", shard_bytes - shard_bytes / 7, seed + 1);
  }
}

void require_room(const Checkpointing& plan, double shard_bytes) {
  const double needed =
      shard_bytes * static_cast<double>(divide_up(plan.model.ranks, plan.launch.size));
  std::error_code error;
  const std::uint64_t available = files::space(plan.staging, error).available;
  if (error) fail_errno(error.value(), "stage files in", plan.staging);
  if (needed <= static_cast<double>(available)) return;
  fail(ErrorKind::no_space,
       "a rank's share of a checkpoint is {:.1f} GiB, but {} has {} free; lower --scale, or name "
       "another folder with --staging",
       needed / gib, plan.staging, format_size(available));
}

}  // namespace

Summary generate(const Dataset& dataset, const std::string& store, const std::string& staging,
                 const Launch& launch, const Context& context) {
  const std::string root = store.ends_with('/') ? store : store + '/';
  Summary sum;
  for (std::uint64_t file = launch.rank; file < dataset.files;) {
    const Scratch scratch(staging);
    std::vector<FilePair> pairs;
    for (std::uint64_t bytes = 0; file < dataset.files && bytes < max_staged_bytes;
         file += launch.size) {
      pairs.push_back({fmt::format("{}/{}", scratch.path(), file), root + dataset.name_of(file)});
      write_random_file(pairs.back().source, dataset.bytes_of(file), file);
      bytes += dataset.bytes_of(file);
    }
    const Summary summary = context.with_progress([&](const Monitor& monitor) {
      return context.client().copy_each(pairs, {.keep_attributes = false}, monitor);
    });
    add_to(sum.totals, summary.totals);
    sum.seconds += summary.seconds;
  }
  return sum;
}

CheckpointResult checkpoint(const Checkpointing& plan, const Context& context) {
  const double exact_shard_bytes = plan.model.bytes * plan.scale / plan.model.ranks;
  require_room(plan, exact_shard_bytes);
  const std::uint64_t shard_bytes = std::llround(exact_shard_bytes);

  // Each rank acts as a node with its own folder, and all ranks save one version together.
  Settings settings = context.settings();
  const Sharing sharing = plan.launch.size > 1 ? Sharing::node_local : Sharing::alone;
  if (plan.launch.size > 1) settings.set("node", fmt::format("rank-{:04}", plan.launch.rank));
  const Client client(settings, [&](std::string_view line) { context.notice(line); });

  CheckpointResult result{.bytes = shard_bytes * plan.model.ranks};
  for (std::uint64_t number = 1; number <= plan.count; ++number) {
    const Scratch scratch(plan.staging);
    write_shards(plan, shard_bytes, number, scratch.path());
    const SaveOptions options{fmt::format("step-{}", number), /*replace=*/true, sharing};
    result.saves.push_back(context.with_progress([&](const Monitor& monitor) {
      return client.save(scratch.path(), plan.container, options, monitor);
    }));
  }
  for (const Summary& saved : result.saves) {
    const Scratch scratch(plan.staging);
    result.loads.push_back(context.with_progress([&](const Monitor& monitor) {
      return client.restore(plan.container, scratch.path(),
                            {.name = saved.version, .sharing = sharing}, monitor);
    }));
  }
  return result;
}

}  // namespace railyard::cli::bench
