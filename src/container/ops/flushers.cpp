#include "container/ops/flushers.hpp"

#include <algorithm>
#include <map>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/rendezvous.hpp"
#include "io/parallel.hpp"

namespace railyard {
namespace {

constexpr const char* parts_folder = "alive/";
constexpr const char* heartbeat_name = "heart";

std::string folder_of(const std::string& work_folder, std::uint32_t part) {
  return fmt::format("{}{}{}{}/", work_folder, parts_folder, subfolder_for(part), part);
}

}  // namespace

std::string part_heartbeat_key(const std::string& work_folder, std::uint32_t part) {
  return folder_of(work_folder, part) + heartbeat_name;
}

void announce_flusher(Store& store, const std::string& work_folder, std::uint32_t part,
                      const WorkerInfo& worker) {
  const std::string note = fmt::format("{} {}", worker.rank, worker.node);
  store.put_unsynced(fmt::format("{}workers/{}{}", folder_of(work_folder, part),
                                 subfolder_for(worker.rank), short_digest(note)),
                     note);
}

std::vector<WorkerInfo> list_flushers(Store& store, const std::string& work_folder) {
  std::map<std::string, std::int64_t> written_ns;
  std::vector<std::string> notes;
  const std::string folder = work_folder + parts_folder;
  store.list(folder, Listing::tree, [&](const ObjectInfo& info) {
    written_ns[info.key] = info.attributes.modified_ns;
    if (info.type == FileType::file &&
        info.key.find("/workers/", folder.size()) != std::string::npos)
      notes.push_back(info.key);
    return true;
  });

  std::vector<WorkerInfo> workers(notes.size());
  parallel_for(notes.size(), store.traits().concurrency, [&](std::size_t index) {
    const std::string& key = notes[index];
    const std::optional<std::string> note = store.get(key);
    if (!note) return;
    const std::size_t space = note->find(' ');
    const auto rank = parse_unsigned(note->substr(0, space));
    if (!rank || space == std::string::npos) return;
    const auto beat = written_ns.find(key.substr(0, key.rfind("workers/")) + heartbeat_name);
    workers[index] = {
        static_cast<std::uint32_t>(*rank), note->substr(space + 1),
        Timestamp(Duration(beat != written_ns.end() ? beat->second : written_ns.at(key)))};
  });
  std::erase_if(workers, [](const WorkerInfo& worker) { return !worker.last_seen; });
  std::ranges::sort(workers, {},
                    [](const WorkerInfo& worker) { return std::tie(worker.rank, worker.node); });
  return workers;
}

}  // namespace railyard
