#include "data/degraded_read.hpp"

#include <algorithm>
#include <deque>
#include <numeric>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "io/buffer_pool.hpp"

namespace railyard {
namespace {

std::optional<Error> read_range(const Extent& object, const Sources& sources, std::uint32_t number,
                                std::uint64_t offset, std::span<char> buffer) {
  Source& store = target_of(sources, object.targets[number]);
  try {
    store.open(object.key, {object.fragment_bytes()})->read(offset, buffer);
    return std::nullopt;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;
    if (error.kind() == ErrorKind::unavailable) store.has_timed_out = true;
    if (error.kind() != ErrorKind::not_found && error.kind() != ErrorKind::source_changed)
      return error;
    return Error(ErrorKind::damaged,
                 printable(fmt::format(
                     "{} {}", store.url(object.key),
                     error.kind() == ErrorKind::not_found ? "is missing" : "has another size")));
  }
}

/// One read of an object that may have lost targets. Replication is treated as a code with one data
/// fragment, whose parity fragments equal it.
class DegradedRead {
 public:
  DegradedRead(const Extent& object, const Sources& sources, bool checks_fragments)
      : object_(object),
        sources_(sources),
        checks_fragments_(checks_fragments),
        faults_(object.targets.size()) {}

  void read(std::uint64_t offset, std::span<char> buffer) {
    const std::uint64_t fragment_bytes = object_.fragment_bytes();
    while (!buffer.empty()) {
      const std::size_t count = std::min(buffer.size(), fragment_bytes - offset % fragment_bytes);
      read_in_fragment(static_cast<std::uint32_t>(offset / fragment_bytes), offset % fragment_bytes,
                       buffer.first(count));
      offset += count;
      buffer = buffer.subspan(count);
    }
  }

 private:
  bool fetch(std::uint32_t number, std::uint64_t offset, std::span<char> buffer) {
    if (faults_[number]) return false;
    if (!checks_fragments_)
      return !(faults_[number] = read_range(object_, sources_, number, offset, buffer));
    std::string fragment(object_.fragment_bytes(), '\0');
    faults_[number] = read_fragment(object_, sources_, number, fragment);
    fragment.copy(buffer.data(), buffer.size(), offset);
    return !faults_[number];
  }

  void read_in_fragment(std::uint32_t wanted, std::uint64_t offset, std::span<char> buffer) {
    std::vector<std::uint32_t> order(object_.targets.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::uint32_t number) {
      return std::pair(target_of(sources_, object_.targets[number]).has_timed_out.load(),
                       number != wanted);
    });

    Survivors survivors(object_.code());
    std::deque<std::string> copies;
    for (const std::uint32_t number : order) {
      if (!fetch(number, offset, buffer)) continue;
      if (number == wanted || object_.layout == Layout::replicated) return;
      survivors.add(number, copies.emplace_back(as_view(buffer)));
      if (survivors.are_enough()) return survivors.rebuild({wanted}, {buffer});
    }
    give_up();
  }

  [[noreturn]] void give_up() const {
    std::vector<std::string> causes;
    ErrorKind kind = ErrorKind::damaged;
    for (const auto& fault : faults_) {
      if (!fault) continue;
      causes.emplace_back(fault->what());
      if (fault->kind() == ErrorKind::unavailable || fault->kind() == ErrorKind::denied)
        kind = fault->kind();
    }
    fail(kind,
         "{} of an object's {} targets are lost or damaged, and its class allows {}; bring one "
         "back, or use another version ({})",
         causes.size(), faults_.size(), faults_.size() - std::max(object_.data_cells, 1U),
         join(causes, "; "));
  }

  const Extent& object_;
  const Sources& sources_;
  bool checks_fragments_;
  std::vector<std::optional<Error>> faults_;
};

}  // namespace

std::optional<Error> read_fragment(const Extent& object, const Sources& sources,
                                   std::uint32_t number, std::span<char> fragment) {
  // A second read tells corruption in transit from corruption in the store.
  for (int tries = 0; tries < 2; ++tries) {
    if (auto fault = read_range(object, sources, number, 0, fragment)) return fault;
    if (object.is_fragment(number, as_view(fragment))) return std::nullopt;
  }
  return Error(ErrorKind::damaged,
               printable(fmt::format("{} fails its checksum",
                                     target_of(sources, object.targets[number]).url(object.key))));
}

void read_degraded(const Extent& object, const Sources& sources, std::uint64_t offset,
                   std::span<char> buffer, const std::function<bool()>& is_valid) {
  for (const bool checks_fragments : {false, true}) {
    DegradedRead(object, sources, checks_fragments).read(offset, buffer);
    if (is_valid()) return;
  }
  fail(ErrorKind::damaged, "{} is not what its index says; use another version",
       sources.front()->url(object.key));
}

}  // namespace railyard
