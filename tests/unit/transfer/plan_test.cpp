#include "transfer/plan.hpp"

#include <gmock/gmock.h>

#include "base/codec.hpp"
#include "data/extents.hpp"
#include "data/segment_payload.hpp"
#include "support/memory_store.hpp"
#include "support/property.hpp"
#include "support/refusal.hpp"
#include "support/worker.hpp"

namespace railyard {
namespace {

std::uint64_t between(std::uint64_t least, std::uint64_t most) {
  return *rc::gen::resize(100, rc::gen::inRange(least, most + 1));
}

TEST(Extent, ASliceOfASliceReadsTheRightBytesAndZerosAround) {
  expect_property([] {
    const std::string object = noise(200);
    MemoryStore store({});
    store.set("object", Content(object));
    Extent extent = Extent::of_plain(0, "object", {object.size()});
    extent.file_offset = between(0, 20);
    extent.block_bytes = static_cast<std::uint32_t>(between(0, 40));
    for (std::size_t at = 0; extent.is_checked() && at < object.size(); at += extent.block_bytes) {
      extent.checksums.push_back(crc32c(object.substr(at, extent.block_bytes)));
    }
    const std::uint64_t start = extent.file_offset;
    for (int cuts = 0; cuts < 2; ++cuts) {
      const std::uint64_t from = between(extent.file_offset, extent.file_end() - 1);
      const std::uint64_t to = between(from + 1, extent.file_end());
      extent = extent.slice(from, to);
      RC_ASSERT(extent.file_offset == from && extent.file_end() == to);
    }

    std::string wanted(250, '\0');
    wanted.replace(extent.file_offset, extent.length, object, extent.file_offset - start,
                   extent.length);
    const Segment segment{.length = wanted.size(), .sources = {extent}};
    const Sources sources{&store};
    std::string read(wanted.size(), '?');
    SegmentPayload(segment, sources, false).read(0, read);
    RC_ASSERT(read == wanted);
  });
}

TEST(Extent, WritersWhoTookTurnsAtAFineGrainCostOneReadForEachBlock) {
  constexpr std::size_t writers = 3;
  constexpr std::size_t grain = 8;
  constexpr std::uint32_t block_bytes = 100;
  constexpr std::size_t blocks = 4;
  const std::string all = noise(writers * blocks * block_bytes);
  MemoryStore store({});
  std::vector<Extent> objects;
  for (std::size_t writer = 0; writer < writers; ++writer) {
    std::string bytes;
    for (std::size_t at = writer * grain; at < all.size(); at += writers * grain)
      bytes += all.substr(at, grain);
    Extent& object =
        objects.emplace_back(Extent::of_plain(0, std::to_string(writer), {bytes.size()}));
    object.block_bytes = block_bytes;
    for (std::size_t at = 0; at < bytes.size(); at += block_bytes)
      object.checksums.push_back(crc32c(bytes.substr(at, block_bytes)));
    store.set(object.key, Content(bytes));
  }
  std::vector<Extent> extents;
  for (std::size_t turn = 0; turn < all.size() / grain; ++turn) {
    const std::size_t at = turn / writers * grain;
    extents.push_back(objects[turn % writers].slice(at, at + grain));
    extents.back().file_offset = turn * grain;
  }

  Worker reader(system_runtime(), store, store, 0s);
  std::string read(all.size(), '?');
  read_extents(extents, {&reader.source}, 0, read);
  EXPECT_EQ(read, all);
  EXPECT_EQ(reader.source.traffic(StoreRequest::Verb::read).requests, writers * blocks);
}

TEST(Plan, NamesAFileOfTooManyRanges) {
  std::vector extents(64, Extent::of_plain(0, std::string(max_frame_bytes / 64, 'k'), {1}));
  for (std::size_t index = 0; index < extents.size(); ++index) extents[index].file_offset = index;
  ProgressCounters counters;
  Plan plan(false, counters);
  plan.add({.path = "plain"}, {});
  plan.add({.path = "scattered", .size = extents.size()}, extents);
  EXPECT_THAT(refusal([&] { plan.close(); }, ErrorKind::failed), testing::StartsWith("scattered"));
}

TEST(Plan, PartsFitS3sLimitsAtEverySize) {
  expect_property([] {
    const std::uint64_t size = between(1, std::uint64_t{1} << between(1, 45));
    for (const bool remote : {false, true}) {
      const std::uint64_t part = part_bytes_for(size, remote);
      RC_ASSERT(part % mib == 0 && part >= 5 * mib && part <= 5 * gib);
      RC_ASSERT(divide_up(size, part) <= 10'000U);
    }
  });
}

TEST(Plan, CoversEveryByteOnceAndInOrder) {
  expect_property([](bool remote) {
    ProgressCounters counters;
    Plan plan(remote, counters);
    std::vector<std::uint64_t> sizes(between(0, 8));
    for (std::size_t file = 0; file < sizes.size(); ++file) {
      const std::uint64_t size = sizes[file] = between(0, 20) * 5 * mib + between(0, 1);
      const std::string path = std::to_string(file);
      plan.add({.path = path, .size = size},
               std::vector(size > 0 ? 1 : 0, Extent::of_plain(0, path, {size})));
    }
    plan.close();

    std::vector<std::uint64_t> covered;
    for (std::size_t batch = 0; batch < plan.batch_count(); ++batch) {
      for (const Segment& segment : plan.batch(batch)) {
        if (segment.part == 0) covered.push_back(0);
        RC_ASSERT(segment.ordinal + 1 == covered.size() && segment.offset == covered.back());
        for (const Extent& source : segment.sources) {
          RC_ASSERT(source.stored_offset == covered.back());
          covered.back() += source.length;
        }
        RC_ASSERT(covered.back() == segment.offset + segment.length);
        if (segment.part == 1) RC_ASSERT(plan.whole_file(batch, segment).size() == segment.parts);
      }
    }
    RC_ASSERT(covered == sizes);
  });
}

TEST(Plan, ItsDigestFollowsNamesAttributesAndFingerprints) {
  const auto digest = [](const std::string& path, std::uint32_t mode, const std::string& tag) {
    ProgressCounters counters;
    Plan plan(true, counters);
    plan.add({path, FileType::file, 1, {mode}}, {Extent::of_plain(0, "key", {1, tag})});
    plan.close();
    return plan.digest();
  };
  EXPECT_EQ(digest("a", 0644, "x"), digest("a", 0644, "x"));
  EXPECT_THAT(digest("a", 0644, "x"),
              testing::Not(testing::AnyOf(digest("b", 0644, "x"), digest("a", 0600, "x"),
                                          digest("a", 0644, "y"))));
}

TEST(Plan, ChecksumsOfPiecesJoinToThatOfTheWhole) {
  expect_property([](const std::string& first, const std::string& second) {
    RC_ASSERT(crc32c_join(crc32c(first), crc32c(second), second.size()) == crc32c(first + second));
  });
  EXPECT_EQ(crc32c_join(~0U, ~0U, 2 * mib + 3), crc32c(std::string(2 * mib + 3, '\0')));
}

}  // namespace
}  // namespace railyard
