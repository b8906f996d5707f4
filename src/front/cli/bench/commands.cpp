#include <unistd.h>

#include <charconv>

#include "../command.hpp"
#include "../format.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "report.hpp"

namespace railyard::cli {
namespace {

using namespace bench;

constexpr std::uint64_t max_flag_value = 1'000'000'000;
// The names and latencies of this many files take about 1 GB of memory.
constexpr std::uint64_t max_files_per_rank = 10'000'000;

constexpr Flag files_flag{"files", "N", "The number of files in the dataset"};
constexpr Flag subfolders_flag{"subfolders", "S",
                               "The number of folders that they are dealt to [0]"};
constexpr Flag staging_flag{"staging", "DIR", "A fast local folder to make the files in [TMPDIR]"};

std::uint64_t number_of(const Arguments& arguments, std::string_view flag, std::uint64_t least,
                        std::optional<std::uint64_t> fallback) {
  if (!arguments.has(flag) && fallback) return *fallback;
  if (!arguments.has(flag)) fail(ErrorKind::invalid, "--{} is missing; add it", flag);
  const auto number = parse_unsigned(trim(arguments.value(flag)));
  if (number && *number >= least && *number <= max_flag_value) return *number;
  fail(ErrorKind::invalid, "--{} is '{}'; give a whole number from {} to {}", flag,
       arguments.value(flag), least, max_flag_value);
}

double scale_of(const Arguments& arguments) {
  if (!arguments.has("scale")) return 1;
  const std::string text(trim(arguments.value("scale")));
  double scale = 0;
  const auto* end = std::from_chars(text.data(), text.data() + text.size(), scale).ptr;
  if (end == text.data() + text.size() && scale > 0 && scale <= 1000) return scale;
  fail(ErrorKind::invalid, "--scale is '{}'; give a number above 0 and up to 1000, such as 0.01",
       text);
}

Dataset dataset_of(const Arguments& arguments) {
  return {training_model(arguments.operands[0]), number_of(arguments, "files", 1, std::nullopt),
          number_of(arguments, "subfolders", 0, 0)};
}

std::string staging_of(const Arguments& arguments, const Context& context) {
  if (arguments.has("staging")) return arguments.value("staging");
  return lookup(context.settings().environment(), "TMPDIR").value_or("/tmp");
}

Launch launch_of(const Context& context) {
  const Launch launch = parse_config(context.settings()).policy.launch;
  if (!launch.size_is_guess) return launch;
  fail(ErrorKind::invalid, "{} gives a rank, but nothing the number of ranks; set --size",
       launch.origin);
}

bool warn_if_it_fits_in_memory(double bytes, const Launch& launch, const Context& context) {
  const std::uint64_t memory =
      ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE) * launch.nodes.value_or(1);
  if (bytes > static_cast<double>(memory)) return false;
  if (launch.rank > 0) return true;
  context.notice(fmt::format(
      "warning: the data ({}) would fit in memory ({}), so caches may flatter the result; MLPerf "
      "asks for 5 times the clients' memory",
      format_size(static_cast<std::uint64_t>(bytes)), format_size(memory)));
  return true;
}

void run_datagen(const Arguments& arguments, Context& context) {
  context.report("Generated",
                 generate(dataset_of(arguments), arguments.operands[1],
                          staging_of(arguments, context), launch_of(context), context));
}

// One set of settings for each --strategy. All are validated here, before the first run starts.
std::vector<Settings> settings_per_strategy(const Arguments& arguments, const Context& context) {
  std::vector<Settings> candidates;
  for (const std::string& list : arguments.values("strategy")) {
    for (const std::string_view strategy : split(list, ',')) {
      parse_config(
          candidates.emplace_back(context.settings()).set("strategy", std::string(strategy)));
    }
  }
  if (candidates.empty()) candidates.push_back(context.settings());
  return candidates;
}

void run_train(const Arguments& arguments, Context& context) {
  const Dataset dataset = dataset_of(arguments);
  const Training training{dataset,
                          workload_of(dataset.model, arguments.value("accelerator-type")),
                          arguments.operands[1],
                          number_of(arguments, "accelerators", 1, 1),
                          number_of(arguments, "epochs", 1, 1),
                          launch_of(context)};
  if (dataset.files < training.launch.size) {
    fail(ErrorKind::invalid, "{} ranks cannot share {}; raise --files", training.launch.size,
         format_count(dataset.files, "file"));
  }
  if (divide_up(dataset.files, training.launch.size) > max_files_per_rank) {
    fail(ErrorKind::invalid, "a rank reads at most {} files; lower --files, or start more ranks",
         max_files_per_rank);
  }
  const std::vector<Settings> candidates = settings_per_strategy(arguments, context);
  const bool fits = warn_if_it_fits_in_memory(
      dataset.model.mean_bytes * static_cast<double>(dataset.files), training.launch, context);
  std::vector<TrainingResult> results;
  for (const Settings& settings : candidates) results.push_back(train(training, settings, context));
  context.print(context.json() ? to_json(training, results, fits) : describe(training, results));
}

void run_checkpoint(const Arguments& arguments, Context& context) {
  const CheckpointModel& model = checkpoint_model(arguments.operands[0]);
  const std::string& store = arguments.operands[1];
  const Checkpointing plan{
      model,
      fmt::format("{}{}{}", store, store.ends_with('/') ? "" : "/", model.name),
      staging_of(arguments, context),
      scale_of(arguments),
      number_of(arguments, "checkpoints", 1, 10),
      launch_of(context)};
  if (plan.launch.size > model.ranks) {
    fail(ErrorKind::invalid, "{} has {} ranks, not {}; start fewer, or name a larger model",
         model.name, model.ranks, plan.launch.size);
  }
  const bool fits = warn_if_it_fits_in_memory(
      model.bytes * plan.scale * static_cast<double>(plan.count), plan.launch, context);
  const CheckpointResult result = checkpoint(plan, context);
  context.print(context.json() ? to_json(plan, result, fits) : describe(plan, result));
}

}  // namespace

std::vector<Command> bench_commands() {
  return {
      {.name = "bench datagen",
       .operands = "MODEL STORE",
       .summary = "Write a dataset with MLPerf Storage's names and sizes",
       .details = "MODEL is retinanet, unet3d or cosmoflow. The ranks of a launch share the files.",
       .flags = {files_flag, subfolders_flag, staging_flag},
       .examples =
           {"railyard bench datagen retinanet s3://bucket/data --files 3000 --subfolders 10"},
       .run = run_datagen},
      {.name = "bench train",
       .operands = "MODEL STORE",
       .summary = "Measure how busy a store keeps accelerators",
       .details =
           "Reads what 'bench datagen' wrote. Modelled on MLPerf Storage; no official result.\n"
           "Ranks share the files and report apart; unlike MLPerf's, they do not meet at each "
           "step.",
       .flags = {files_flag,
                 subfolders_flag,
                 {"accelerator-type", "NAME",
                  "b200, mi355, h100 or a100; the model's fastest by default"},
                 {"accelerators", "K", "How many each rank plays [1]"},
                 {"epochs", "E", "How often every sample is read [1]"},
                 {.name = "strategy",
                  .placeholder = "LIST",
                  .help = "Strategies to compare side by side; may be repeated",
                  .repeats = true}},
       .examples = {"railyard bench train retinanet s3://bucket/data --files 3000 --subfolders 10"},
       .run = run_train},
      {.name = "bench checkpoint",
       .operands = "MODEL STORE",
       .summary = "Time saves and loads of checkpoints shaped like Llama 3's",
       .details =
           "MODEL is llama3-8b, llama3-70b, llama3-405b or llama3-1t. The checkpoints stay in\n"
           "the container STORE/MODEL. Modelled on MLPerf Storage; no official result.",
       .flags = {{"scale", "F", "Multiply the size of a checkpoint [1]"},
                 {"checkpoints", "N", "How many to save, and then load [10]"},
                 staging_flag},
       .examples = {"railyard bench checkpoint llama3-8b s3://bucket/scratch --scale 0.01"},
       .run = run_checkpoint},
  };
}

}  // namespace railyard::cli
