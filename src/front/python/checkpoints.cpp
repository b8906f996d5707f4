// The bindings for checkpoints, and for reading into memory.

#include <atomic>
#include <bit>
#include <deque>
#include <thread>

#include "checkpoint/internal.hpp"
#include "front/python/binding.hpp"
#include "railyard/containers.hpp"

namespace railyard::python {
namespace {

using PythonRanges = std::vector<std::tuple<std::string, std::uint64_t, py::buffer>>;
using PythonBuffers = std::vector<std::pair<std::string, py::buffer>>;

// For the other ranks, which may have died, while this one protects its last checkpoint.
constexpr std::chrono::seconds max_wait_for_background(30);

// A thread that takes the GIL while Python shuts down would abort the process.
std::atomic<bool> is_python_exiting = false;

// Each piece of work in the background has a copy. It is never destroyed, as those may outlive
// main.
const std::shared_ptr<void>& background_work() {
  static const auto* const work = new std::shared_ptr<void>(std::make_shared<char>());
  return *work;
}

// A call that Ctrl-C has abandoned still holds its job, so no destructor waits for this work.
void await_background_work(bool is_exiting) {
  const auto deadline = std::chrono::steady_clock::now() + max_wait_for_background;
  while (background_work().use_count() > 1 && std::chrono::steady_clock::now() < deadline &&
         PyErr_CheckSignals() == 0)
    without_gil([] { std::this_thread::sleep_for(std::chrono::milliseconds(2)); });
  if (is_exiting) is_python_exiting = true;
  if (PyErr_Occurred() != nullptr) throw py::error_already_set();
}

class LoneGroup final : public Group {
 public:
  [[nodiscard]] std::uint32_t rank() const override { return 0; }
  [[nodiscard]] std::uint32_t size() const override { return 1; }
  void exchange(std::span<const Outgoing> /*outgoing*/,
                std::span<const Incoming> /*incoming*/) override {}
  std::shared_ptr<void> keep_open() override { return background_work(); }
};

// For any thread of the library. A Python exception becomes an Error.
void call_python(std::string_view action, std::string_view advice,
                 const std::function<void()>& call) {
  if (is_python_exiting) throw Error(ErrorKind::cancelled, "Python is exiting");
  const py::gil_scoped_acquire gil;
  try {
    call();
  } catch (const py::error_already_set& error) {
    const std::string cause = printable(std::string(py::repr(error.value())));
    throw Error(
        ErrorKind::failed,
        std::string("cannot ").append(action).append(": ").append(cause).append("; ").append(
            advice));
  }
}

// Borrows the Python object, which the Checkpointer's binding keeps alive, so that no thread needs
// the GIL to destroy a PythonGroup.
class PythonGroup final : public Group {
 public:
  explicit PythonGroup(py::handle group)
      : group_(group),
        rank_(group.attr("rank").cast<std::uint32_t>()),
        size_(group.attr("size").cast<std::uint32_t>()),
        message_bytes_(py::getattr(group, "message_bytes", py::int_(Group::message_bytes()))
                           .cast<std::size_t>()) {}

  [[nodiscard]] std::uint32_t rank() const override { return rank_; }
  [[nodiscard]] std::uint32_t size() const override { return size_; }

  [[nodiscard]] std::size_t message_bytes() const override { return message_bytes_; }

  void exchange(std::span<const Outgoing> outgoing, std::span<const Incoming> incoming) override {
    call_python("reach the other ranks", "restart the job",
                [&] { group_.attr("exchange")(messages_of(outgoing), messages_of(incoming)); });
  }

  std::shared_ptr<void> keep_open() override { return background_work(); }

  // The Python group keeps its duplicate alive.
  std::shared_ptr<Group> duplicate() override {
    std::shared_ptr<Group> other;
    call_python("reach the other ranks", "restart the job", [&] {
      const py::object made =
          py::hasattr(group_, "duplicate") ? group_.attr("duplicate")() : py::none();
      if (!made.is_none()) other = std::make_shared<PythonGroup>(made);
    });
    return other;
  }

 private:
  // Outgoing views are writable too, since PyTorch has no read-only tensors.
  static py::list messages_of(const auto& messages) {
    py::list list;
    for (const auto& [peer, bytes] : messages) {
      list.append(py::make_tuple(
          peer, py::memoryview::from_memory(const_cast<char*>(bytes.data()), std::ssize(bytes))));
    }
    return list;
  }

  py::handle group_;
  std::uint32_t rank_;
  std::uint32_t size_;
  std::size_t message_bytes_;
};

CheckpointOptions checkpoint_options_of(const py::dict& given) {
  CheckpointOptions options;
  const auto take = [&]<class Value>(const char* name, Value& value) {
    value = given[name].cast<Value>();
  };
  take("container", options.container);
  take("prefix", options.prefix);
  take("flush_every", options.flush_every);
  take("keep", options.keep);
  take("incremental", options.incremental);
  take("global_restart", options.global_restart);
  take("evict_unflushed", options.evict_unflushed);
  take("allow_empty", options.allow_empty);
  if (given["follow_links"].cast<bool>()) options.outside_links = OutsideLinks::follow;
  if (given["keep_links"].cast<bool>()) options.outside_links = OutsideLinks::keep;
  options.restarts_from_folder = true;
  CacheLevel& level = options.levels[0];
  take("cache", level.cache);
  take("cache_size", level.cache_size);
  if (!given["redundancy"].is_none()) {
    level.redundancy = static_cast<Redundancy>(given["redundancy"].cast<int>());
  }
  if (!given["end_time"].is_none()) {
    options.end_time = Timestamp(std::chrono::seconds(given["end_time"].cast<std::int64_t>()));
  }
  options.halt_margin = std::chrono::seconds(given["halt_margin"].cast<std::int64_t>());
  return options;
}

struct Ranges {
  explicit Ranges(const PythonRanges& given) {
    for (const auto& [path, offset, buffer] : given)
      all.push_back({path, offset, views.emplace_back(buffer, PyBUF_WRITABLE).span()});
  }

  std::deque<View> views;
  std::vector<ReadRange> all;
};

struct Buffers {
  explicit Buffers(const PythonBuffers& given) {
    for (const auto& [path, buffer] : given) {
      const std::span<char> bytes = views.emplace_back(buffer, PyBUF_SIMPLE).span();
      all.push_back({path, {bytes.data(), bytes.size()}});
    }
  }

  std::deque<View> views;
  std::vector<NamedBuffer> all;
};

/// Bytes that belong to an object with no buffer of its own, such as a tensor.
struct Memory {
  py::object owner;
  std::uintptr_t address = 0;
  py::ssize_t size = 0;
};

std::vector<std::shared_ptr<internal::MappedFile>> map_files(
    Checkpointer& job, const std::vector<std::pair<std::string, std::uint64_t>>& given) {
  std::vector<internal::FileSize> files;
  files.reserve(given.size());
  for (const auto& [path, bytes] : given) files.push_back({path, bytes});
  return internal::map_files(job, files);
}

// `rest` returns more files. It is called, and released, on a thread that may not have the GIL.
SavedCheckpoint finish_save(Checkpointer& job, const py::function& rest) {
  const std::shared_ptr<py::function> held(new py::function(rest),
                                           [](const py::function* function) {
                                             if (is_python_exiting) return;
                                             const py::gil_scoped_acquire gil;
                                             delete function;
                                           });
  return without_gil([&] {
    return internal::finish_save(job, [held](const internal::PutFile& put) {
      call_python("finish the copy of the state", "save it again", [&] {
        const Buffers files((*held)().cast<PythonBuffers>());
        const GilRelease guard;
        for (const auto& [path, bytes] : files.all) put(path, bytes);
      });
    });
  });
}

void bind_memory(py::module_& module) {
  py::class_<Memory>(module, "Memory", py::buffer_protocol())
      .def(py::init<py::object, std::uintptr_t, py::ssize_t>())
      .def_buffer([](const Memory& memory) {
        return py::buffer_info(std::bit_cast<std::uint8_t*>(memory.address), memory.size);
      });

  using internal::MappedFile;
  py::class_<MappedFile, std::shared_ptr<MappedFile>>(module, "MappedFile", py::buffer_protocol())
      .def_readonly("is_in_memory", &MappedFile::is_in_memory)
      .def_property_readonly("is_retired",
                             [](const MappedFile& file) { return file.is_retired.load(); })
      .def_buffer([](const MappedFile& file) {
        return py::buffer_info(reinterpret_cast<std::uint8_t*>(file.bytes.data()),
                               std::ssize(file.bytes));
      });

  module.def("read_version", [](const Client& client, Text container, Text name,
                                const PythonRanges& given, const Monitor& monitor) {
    const Ranges ranges(given);
    return py::bytes(without_gil([&] {
      return Containers(client).read_ranges(container, ranges.all, {.name = name}, monitor).version;
    }));
  });
  module.def("read_plain", [](const Client& client, Text folder, const PythonRanges& given,
                              const Monitor& monitor) {
    const Ranges ranges(given);
    without_gil([&] { client.read_ranges(folder, ranges.all, monitor); });
  });
  module.def("reserve_parts", [](const Client& client, Text container, Text name,
                                 const AttributeMap& attributes, std::uint32_t parts,
                                 std::uint64_t bytes, const Monitor& monitor) {
    return py::bytes(without_gil([&] {
      return internal::reserve_parts(client, container, name, attributes, parts, bytes, monitor);
    }));
  });
  module.def("send_part", [](const Client& client, Text container, Text ticket, std::uint32_t part,
                             const PythonBuffers& given, const Monitor& monitor) {
    const Buffers buffers(given);
    without_gil(
        [&] { internal::send_part(client, container, ticket, part, buffers.all, monitor); });
  });
}

void bind_checkpointer(py::module_& module) {
  Threaded<Checkpointer>(module, "Checkpointer")
      .def(py::init([](const py::dict& wanted, py::handle peers, const SettingOverrides& given) {
             const CheckpointOptions options = checkpoint_options_of(wanted);
             std::shared_ptr<Group> group = std::make_shared<LoneGroup>();
             if (!peers.is_none()) group = std::make_shared<PythonGroup>(peers);
             const Settings settings = settings_of(given);
             return without_gil([&] { return Checkpointer(options, group, settings); });
           }),
           py::keep_alive<1, 3>())
      .def("start_output", [](Checkpointer& job,
                              Text name) { without_gil([&] { return job.start_output(name); }); })
      .def("start_restart",
           [](Checkpointer& job) -> py::object {
             if (!without_gil([&] { return job.have_restart(); })) return py::none();
             return py::bytes(without_gil([&] { return job.start_restart(); }));
           })
      .def("folder",
           [](Checkpointer& job) { return py::bytes(without_gil([&] { return job.folder(); })); })
      .def("complete_output", &Checkpointer::complete_output, release_gil)
      .def("complete_restart", &Checkpointer::complete_restart, release_gil)
      .def("should_exit", &Checkpointer::should_exit, release_gil)
      .def("wait_until_protected", &Checkpointer::wait_until_protected, release_gil)
      .def("wait_until_durable", &Checkpointer::wait_until_durable, release_gil)
      .def("start_save", &internal::start_save, release_gil)
      .def("map_files", &map_files, release_gil)
      .def("finish_save", &finish_save)
      .def("start_load",
           [](Checkpointer& job, Text name) -> py::object {
             const auto found = without_gil([&] { return internal::start_load(job, name); });
             return found ? py::object(py::bytes(*found)) : py::none();
           })
      .def("sizes_of", &internal::sizes_of, release_gil)
      .def("read",
           [](Checkpointer& job, const PythonRanges& given) {
             const Ranges ranges(given);
             without_gil([&] { internal::read(job, ranges.all); });
           })
      .def("finish_load", &internal::finish_load, release_gil)
      .def("gather",
           [](Checkpointer& job, Text own) {
             py::list list;
             for (Text value : without_gil([&] { return internal::gather(job, own); }))
               list.append(py::bytes(value));
             return list;
           })
      .def("scatter",
           [](Checkpointer& job, const std::vector<std::string>& values) {
             return py::bytes(without_gil([&] { return internal::scatter(job, values); }));
           })
      .def("wait", &Checkpointer::wait, release_gil)
      .def("finish", &Checkpointer::finish, release_gil);
}

}  // namespace

void bind_checkpoints(py::module_& module) {
  bind_memory(module);
  module.def("await_background_work", &await_background_work);
  py::class_<SavedCheckpoint>(module, "SavedCheckpoint")
      .def("name", [](const SavedCheckpoint& saved) { return py::bytes(saved.name()); })
      .def("is_protected", &SavedCheckpoint::is_protected)
      .def("is_durable", &SavedCheckpoint::is_durable, release_gil)
      .def("failure", [](const SavedCheckpoint& saved) {
        const auto failure = saved.failure();
        return failure ? exception_for(*failure) : py::none();
      });
  bind_checkpointer(module);
}

}  // namespace railyard::python
