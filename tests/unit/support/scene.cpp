#include "support/scene.hpp"

#include "base/error.hpp"
#include "container/ops/restore.hpp"
#include "store/memory_payload.hpp"

namespace railyard {

Contents contents_of(MemoryStore& store) {
  Contents contents;
  for (const std::string& key : store.files()) {
    const Content content = store.content(key);
    contents[key] = fmt::format("{} bytes, {:08x}{}", content.size(), content.checksum(),
                                store.stat(key, false).value().link_target);
  }
  return contents;
}

void fill_small(MemoryStore& store, std::uint64_t seed) {
  store.set("config", Content::computed(100, seed));
  store.set("ranks/0/empty", {});
  store.set("ranks/1/state", Content::computed(3000, seed + 1));
  MemoryPayload nothing("");
  const auto writer = store.writer("0");
  writer->put({.key = "latest", .type = FileType::link, .link_target = "ranks/1"}, nothing);
  writer->flush();
}

void fill_large(MemoryStore& store, std::uint64_t seed) {
  fill_small(store, seed);
  store.set("model", Content::computed(10 * mib + 1, seed + 2));
}

Scene::Scene(StoreFlavor flavor, std::uint64_t seed)
    : simulation(seed),
      source({flavor == StoreFlavor::s3 ? StoreFlavor::posix : StoreFlavor::s3, "source"}),
      store({flavor, "container"}) {}

std::vector<std::string> Scene::versions() {
  Worker reader = saver();
  Container container(store, reader.context);
  std::vector<std::string> names;
  if (!container.open()) return names;
  for (const VersionRecord& version : container.versions()) names.push_back(version.transfer.name);
  return names;
}

Contents Scene::restored(const std::string& name) {
  MemoryStore target({.name = "target", .checksums_only = true});
  const WorkerResult outcome = restore(restorer(target), name);
  return outcome.succeeded() ? contents_of(target)
                             : Contents{{"the restore failed", outcome.message}};
}

WorkerResult save(Worker& worker, const SaveRequest& request) {
  return worker.attempt(
      [&] { save_version(worker.source, worker.destination, request, worker.context); });
}

WorkerResult restore(Worker& worker, const std::string& name) {
  return worker.attempt([&] {
    Container container(worker.source, worker.context);
    const auto version = container.open() ? container.find(name) : std::nullopt;
    if (!version) fail(ErrorKind::not_found, "there is no version '{}'", name);
    restore_version(container, *version, {}, worker.destination, worker.context);
  });
}

void at_write(Worker& worker, std::size_t number, Fault fault) {
  worker.script.before = [&worker, number, fault, seen = 0UL](const StoreRequest& request) mutable {
    if (request.writes() && seen++ == number) worker.script.at(request.step, fault);
  };
}

}  // namespace railyard
