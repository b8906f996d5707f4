#include "data/stream.hpp"

#include <algorithm>

#include "data/prefetch.hpp"

namespace railyard {
namespace {

struct OneFile final : Origin {
  OneFile(Located located, const Sources& sources) : file(std::move(located)), stores(sources) {}

  Located locate(std::size_t /*index*/, std::uint64_t /*likely_bytes*/,
                 const SmallReads::Placer& /*place*/) override {
    return std::move(file);
  }
  const Sources& sources() override { return stores; }

  Located file;
  const Sources& stores;
};

}  // namespace

void stream_file(Store& store, const ObjectInfo& file,
                 const std::function<void(std::string_view)>& sink, Context& context) {
  stream_extents({Extent::of_plain(0, file.key, file.fingerprint)}, file.fingerprint.size, {&store},
                 sink, context);
}

void stream_extents(const std::vector<Extent>& extents, std::uint64_t size, const Sources& sources,
                    const std::function<void(std::string_view)>& sink, Context& context) {
  StopScope scope(context);
  // Bytes count as moved when the sink has them, and not when they are fetched.
  ProgressCounters uncounted;
  Context ahead{context.runtime, context.buffers, uncounted,
                context.stop,    context.notify,  context.log};
  OneFile origin({size, extents}, sources);
  // Local pieces are small, to stay in the CPU's cache.
  const std::uint64_t max_piece_bytes = any_remote(sources) ? 10 * mib : mib;
  Prefetch prefetch(origin,
                    {.end = size > 0 ? 1U : 0U,
                     .budget_bytes = context.buffers.budget_bytes(),
                     .concurrency = concurrency_for(sources),
                     .in_pieces = true,
                     .max_piece_bytes = std::min(context.buffers.fair_bytes(), max_piece_bytes),
                     .lends_pieces = true},
                    ahead);
  try {
    std::atomic<std::size_t> finished = 0;
    while (const auto piece = prefetch.next(finished)) {
      sink(as_view(piece->bytes()));
      context.counters.moved_bytes += piece->size;
    }
  } catch (...) {
    scope.stop();
    throw;
  }
}

}  // namespace railyard
