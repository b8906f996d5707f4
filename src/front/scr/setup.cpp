#include "front/scr/setup.hpp"

#include <algorithm>

#include "base/config.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "front/scr/reader.hpp"

namespace railyard::scr {
namespace {

std::string_view without_end_slashes(std::string_view path) {
  return path.substr(0, path.find_last_not_of('/') + 1);
}

std::optional<Redundancy> redundancy_named(std::string_view name) {
  if (name == "SINGLE" || name == "LOCAL") return Redundancy::single;
  if (name == "PARTNER") return Redundancy::partner;
  if (name == "XOR") return Redundancy::xor_parity;
  if (name == "RS") return Redundancy::reed_solomon;
  return std::nullopt;
}

class Translator {
 public:
  explicit Translator(const Parameters& parameters)
      : parameters_(parameters), settings_(parameters, parameters.settings()) {}

  Setup run() && {
    setup_.debug = settings_.flag("SCR_DEBUG", false);
    read_prefix();
    read_levels();
    read_contents();
    read_flushing();
    read_restarting();
    read_timing();

    // SCR_ENABLE and SCR_CONF_FILE were handled earlier. The other two are not needed: a cache
    // holds its own records, and the container, not the job's id, tells whose they are.
    for (const char* key : {"SCR_ENABLE", "SCR_CONF_FILE", "SCR_CNTL_BASE", "SCR_JOB_ID"}) {
      settings_.accept(key);
    }
    warn_of_unasked(settings_, "");
    for (const std::string& kind : parameters_.kinds()) {
      if (kind != "CKPT" && kind != "STORE" && kind != "GROUPS") warn_unsupported(kind);
    }
    return std::move(setup_);
  }

 private:
  void read_prefix() {
    options_.prefix = settings_.text("SCR_PREFIX").value_or("");
    if (options_.prefix.starts_with("s3://")) {
      settings_.refuse("SCR_PREFIX", "a folder, and name the store in RAILYARD_CONTAINER");
    }
  }

  void read_contents() {
    options_.allow_empty = settings_.flag("SCR_ALLOW_EMPTY", false);
    const bool follows = settings_.flag("SCR_FOLLOW_LINKS", false);
    const bool keeps = settings_.flag("SCR_KEEP_LINKS", false);
    if (follows && keeps) settings_.refuse("SCR_KEEP_LINKS", "0, or unset SCR_FOLLOW_LINKS");
    if (follows) options_.outside_links = OutsideLinks::follow;
    if (keeps) options_.outside_links = OutsideLinks::keep;
  }

  void read_flushing() {
    options_.evict_unflushed = settings_.flag("SCR_EVICT_UNFLUSHED", false);
    options_.flush_every = settings_.count("SCR_FLUSH", 10);
    options_.flush_in_background = settings_.flag("SCR_FLUSH_ASYNC", false);
    options_.incremental = settings_.flag("SCR_INCREMENTAL", false);
    options_.keep = settings_.count("SCR_PREFIX_SIZE", 0);
    const std::uint64_t limit = settings_.bytes("SCR_FLUSH_ASYNC_BW");
    if (options_.flush_in_background) {
      options_.flush_bytes_per_second = limit;
    } else if (limit != 0) {
      setup_.warnings.insert("SCR_FLUSH_ASYNC_BW is ignored without SCR_FLUSH_ASYNC=1");
    }
    read_flush_type(settings_, "SCR_FLUSH_TYPE");
  }

  void read_flush_type(Reader& reader, std::string_view key) {
    const std::string type = uppercase(reader.text(key).value_or("SYNC"));
    if (type != "SYNC" && type != "PTHREAD" && type != "DEFAULT") {
      warn_unsupported(fmt::format("{}={}", key, type));
    }
  }

  void read_restarting() {
    options_.fetch = settings_.flag("SCR_FETCH", true);
    options_.global_restart = settings_.flag("SCR_GLOBAL_RESTART", false);
    options_.purge_cache = settings_.flag("SCR_CACHE_PURGE", false);
    options_.current = settings_.text("SCR_CURRENT").value_or("");
    setup_.flush_on_restart = settings_.flag("SCR_FLUSH_ON_RESTART", false);
  }

  void read_timing() {
    using std::chrono::seconds;
    options_.checkpoint_calls = settings_.count("SCR_CHECKPOINT_INTERVAL", 0);
    options_.checkpoint_period =
        std::chrono::duration<double>(settings_.number("SCR_CHECKPOINT_SECONDS", 1e9));
    options_.checkpoint_overhead = settings_.number("SCR_CHECKPOINT_OVERHEAD", 100);
    options_.halt_margin = seconds(settings_.count("SCR_HALT_SECONDS", 0));
    std::uint64_t end = settings_.count("SCR_END_TIME", 0);
    if (end == 0 && options_.halt_margin.count() != 0) {
      const auto slurm = lookup(parameters_.environment(), "SLURM_JOB_END_TIME");
      end = std::min<std::uint64_t>(parse_unsigned(slurm.value_or("")).value_or(0), UINT32_MAX);
    }
    if (end != 0) options_.end_time = Timestamp(seconds(end));
  }

  void read_levels() {
    CacheLevel common{.cache = settings_.text("SCR_CACHE_BASE").value_or("/dev/shm"),
                      .cache_size = settings_.count("SCR_CACHE_SIZE", 1),
                      .bypass = settings_.flag("SCR_CACHE_BYPASS", true),
                      .set_size = settings_.count("SCR_SET_SIZE", 8, 2),
                      .set_failures = settings_.count("SCR_SET_FAILURES", 2, 1),
                      .failure_group = settings_.text("SCR_GROUP").value_or("NODE")};
    const Descriptors& described = parameters_.descriptors("CKPT");
    options_.levels.clear();
    if (uppercase(settings_.text("SCR_COPY_TYPE").value_or("")) == "FILE") {
      for (const auto& [name, descriptor] : described) read_level(descriptor, common);
    } else {
      common.redundancy =
          read_redundancy(settings_, "SCR_COPY_TYPE", "SINGLE, PARTNER, XOR, RS or FILE");
      add_level(common);
      if (!described.empty()) {
        setup_.warnings.insert("CKPT descriptors are ignored without SCR_COPY_TYPE=FILE");
      }
    }
    if (std::ranges::count(options_.levels, 1U, &CacheLevel::interval) == 0) {
      fail(ErrorKind::invalid,
           "no CKPT descriptor with INTERVAL=1 is enabled and has an enabled STORE; add one, such "
           "as CKPT=0 INTERVAL=1 TYPE=XOR, with SCR_COPY_TYPE=FILE");
    }
  }

  void read_level(const Descriptor& descriptor, const CacheLevel& common) {
    Reader fields(parameters_, descriptor.fields);
    if (!fields.flag("ENABLED", true)) return;
    add_level({.cache = fields.text("STORE").value_or(common.cache),
               .cache_size = common.cache_size,
               .bypass = fields.flag("BYPASS", common.bypass),
               .redundancy = read_redundancy(fields, "TYPE", "SINGLE, PARTNER, XOR or RS"),
               .set_size = fields.count("SET_SIZE", common.set_size, 2),
               .set_failures = fields.count("SET_FAILURES", common.set_failures, 1),
               .failure_group = fields.text("GROUP").value_or(common.failure_group),
               .interval = fields.count("INTERVAL", 1, 1),
               .for_output = fields.flag("OUTPUT", false)});
    warn_of_unasked(fields, "CKPT's ");
  }

  static std::optional<Redundancy> read_redundancy(Reader& reader, std::string_view key,
                                                   std::string_view choices) {
    const auto name = reader.text(key);
    if (!name) return std::nullopt;
    if (const auto redundancy = redundancy_named(uppercase(*name))) return redundancy;
    reader.refuse(key, choices);
  }

  /// On entry, `level.failure_group` is a kind of group, such as NODE. own_group() resolves it.
  void add_level(CacheLevel level) {
    for (const auto& [name, store] : parameters_.descriptors("STORE")) {
      const std::string folder = expand_variables(name, parameters_.environment()).text;
      if (without_end_slashes(folder) != without_end_slashes(level.cache)) continue;
      Reader fields(parameters_, store.fields);
      if (!fields.flag("ENABLED", true)) return;
      level.cache_size = fields.count("COUNT", level.cache_size);
      fields.accept("GROUP");  // Railyard detects who shares a cache.
      read_flush_type(fields, "FLUSH");
      warn_of_unasked(fields, "STORE's ");
    }
    // Set SCR's default explicitly, so that the user is warned if there are too few nodes for it.
    if (!level.redundancy && !level.bypass) level.redundancy = Redundancy::xor_parity;
    level.failure_group = own_group(uppercase(level.failure_group));
    options_.levels.push_back(std::move(level));
  }

  [[nodiscard]] std::string own_group(const std::string& kind) const {
    if (kind == "NODE") return {};
    if (kind == "WORLD") return kind;
    const Descriptors& hosts = parameters_.descriptors("GROUPS");
    const std::string node = node_name(Settings(parameters_.environment()));
    for (const std::string& name : {node, node.substr(0, node.find('.'))}) {
      const auto host = hosts.find(name);
      if (host == hosts.end()) continue;
      if (auto value = Reader(parameters_, host->second.fields).text(kind)) return *value;
    }
    fail(ErrorKind::invalid, "the node {0} is in no group {1}; add the line GROUPS={0} {1}=VALUE",
         node, kind);
  }

  void warn_unsupported(std::string_view what) {
    setup_.warnings.insert(fmt::format("{} is not supported, and is ignored", what));
  }

  void warn_of_unasked(const Reader& reader, std::string_view owner) {
    for (const std::string& key : reader.unasked()) warn_unsupported(std::string(owner) + key);
  }

  const Parameters& parameters_;
  Reader settings_;
  Setup setup_;
  CheckpointOptions& options_ = setup_.options;
};

}  // namespace

Setup translate(const Parameters& parameters) { return Translator(parameters).run(); }

bool is_enabled(const Parameters& parameters) {
  return Reader(parameters, parameters.settings()).flag("SCR_ENABLE", true);
}

}  // namespace railyard::scr
