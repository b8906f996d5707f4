#include "container/gc/ballast.hpp"

#include <vector>

#include "base/codec.hpp"
#include "base/units.hpp"
#include "cluster/rendezvous.hpp"
#include "container/format/layout.hpp"
#include "container/pool/targets.hpp"
#include "data/segment.hpp"

namespace railyard {
namespace {

// Enough for a record and the catalogue's changed shards, in inodes as well as in blocks.
constexpr int ballast_files = 4;
constexpr std::size_t ballast_file_bytes = 64 * kib;

std::string ballast_key(int number) { return fmt::format("{}{}", layout::ballast, number); }

bool has_ballast(Store& target) {
  return target.stat(ballast_key(ballast_files - 1), false).has_value();
}

// Ballast is random, since zeros would take no space in a file system that compresses.
std::string random_bytes(Runtime& runtime) {
  std::string bytes;
  while (bytes.size() < ballast_file_bytes) bytes += to_big_endian(runtime.random());
  return bytes;
}

}  // namespace

void keep_ballast(Store& store, const Context& context) {
  best_effort(context, "set room aside for a later prune", [&] {
    for_each_enabled_target(store, [&](Store& target, std::uint32_t number) {
      if (target.file_system_calls() == nullptr || has_ballast(target)) return;
      std::vector<std::pair<std::string, std::string>> files;
      for (int file = ballast_files; file-- > 0;) {
        files.emplace_back(layout::on_target(number, ballast_key(file)),
                           random_bytes(context.runtime));
      }
      try {
        put_durably(store, files);
      } catch (
          const TransferStateLost&) {  // NOLINT(bugprone-empty-catch): a prune is releasing it.
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::no_space) throw;
      }
    });
  });
}

bool release_ballast(Store& store) {
  std::atomic<bool> all_had_it = true;
  for_each_enabled_target(store, [&](Store& target, std::uint32_t) {
    if (target.file_system_calls() == nullptr) return;
    if (!has_ballast(target)) all_had_it = false;
    ignore_races([&] { remove_tree(target, layout::ballast); });
  });
  return all_had_it;
}

}  // namespace railyard
