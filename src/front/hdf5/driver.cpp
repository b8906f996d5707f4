// The HDF5 virtual file driver. It commits only when HDF5's structures are consistent:
//
//   - H5Fflush calls `truncate` and then `flush`, which commits. H5Dflush and H5Orefresh call
//     `flush` alone, having written one object's metadata but nothing that it refers to.
//   - H5Fclose still frees space and rewrites the superblock after its `flush`, so `close` commits.
//     A file that HDF5 gives up on is closed without `truncate`, and is not committed.
//
// The driver has no `lock` callback. With one, HDF5 flags the superblock as open for writing, and
// refuses a file whose writer died before clearing the flag.

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <utility>

#include "base/log.hpp"
#include "front/hdf5/open_file.hpp"
#include "front/places/place.hpp"
#include "railyard/hdf5.h"
#include "railyard/text.hpp"

#define HAS_PLUGINS H5_VERSION_GE(1, 14, 0)
#if HAS_PLUGINS
#include <H5PLextern.h>
#endif

namespace railyard::hdf5 {
namespace {

// Both are reset when the HDF5 library shuts down.
constinit hid_t registered = H5I_INVALID_HID;
constinit bool is_write_path_initialized = false;

struct Handle : H5FD_t {
  std::string container;
  std::string name;
  std::shared_ptr<OpenFile> file;
  haddr_t allocated_end = 0;
  bool is_whole = false;  ///< HDF5 is flushing or closing all of the file.
};

Handle& own(H5FD_t* handle) { return *static_cast<Handle*>(handle); }
const Handle& own(const H5FD_t* handle) { return *static_cast<const Handle*>(handle); }

// Whether an open failed because of the store. Such a failure must be printed: if HDF5 cannot open
// a virtual dataset's source, it returns fill values and no error.
bool is_stores_failure(const Error* error) {
  return error != nullptr && error->kind() != ErrorKind::not_found &&
         dynamic_cast<const FileError*>(error) == nullptr;
}

// Runs `work`, and pushes a failure onto HDF5's error stack, where h5py looks for "errno = ". Write
// errors and the store's failures to open are also printed, as few programs check H5Fclose. Other
// failures to open are not, as HDF5 tries names that it expects to fail.
herr_t attempt(hid_t what, const std::function<void()>& work) noexcept {
  try {
    work();
    return 0;
  } catch (const std::exception& error) {
    const auto* known = dynamic_cast<const Error*>(&error);
    if (what == H5E_WRITEERROR || (what == H5E_CANTOPENFILE && is_stores_failure(known)))
      log_stderr(error.what());
    H5Epush2(H5E_DEFAULT, "railyard", "driver", 0, H5E_ERR_CLS, H5E_VFL, what, "%s (errno = %d)",
             error.what(), known != nullptr ? errno_of(*known) : EIO);
    return -1;
  }
}

std::string container_in(hid_t fapl) {
  const void* given = nullptr;
  H5E_BEGIN_TRY { given = H5Pget_driver_info(fapl); }
  H5E_END_TRY;
  H5Eclear2(H5E_DEFAULT);
  if (given != nullptr) return static_cast<const char*>(given);
  std::string configured;
#if HAS_PLUGINS
  configured.resize(std::max<ssize_t>(H5Pget_driver_config_str(fapl, nullptr, 0), 0));
  H5Pget_driver_config_str(fapl, configured.data(), configured.size() + 1);
#endif
  return configured;
}

// During HDF5's shutdown, modules that were never used do nothing and report success. As this
// driver writes no superblock flag at open, the write path may be such a module, and a file left
// open at exit would be committed as zeros. Writing a file in memory first initializes the module.
void initialize_write_path() {
  if (is_write_path_initialized) return;
  const hid_t in_memory = H5Pcreate(H5P_FILE_ACCESS);
  is_write_path_initialized =
      H5Pset_fapl_core(in_memory, 4096, false) >= 0 &&
      H5Fclose(H5Fcreate("/dev/null/railyard", H5F_ACC_TRUNC, H5P_DEFAULT, in_memory)) >= 0;
  H5Pclose(in_memory);
  if (is_write_path_initialized) return;
  throw Error(ErrorKind::failed, "HDF5 cannot make a file in memory; check its installation");
}

H5FD_t* open_handle(const char* name, unsigned access, hid_t fapl, haddr_t) {
  const int flags = ((access & H5F_ACC_RDWR) != 0 ? O_RDWR : O_RDONLY) |
                    ((access & H5F_ACC_CREAT) != 0 ? O_CREAT : 0) |
                    ((access & H5F_ACC_TRUNC) != 0 ? O_TRUNC : 0) |
                    ((access & H5F_ACC_EXCL) != 0 ? O_EXCL : 0);
  Handle* handle = nullptr;
  attempt(H5E_CANTOPENFILE, [&] {
    if ((flags & O_RDWR) != 0) initialize_write_path();
    const std::string container = container_in(fapl);
    handle = new Handle{{}, container, name, open_file(container, name, flags)};
  });
  return handle;
}

herr_t close_handle(H5FD_t* raw) {
  const std::unique_ptr<Handle> handle(&own(raw));
  return handle->is_whole ? attempt(H5E_WRITEERROR, [&] { handle->file->commit(); }) : 0;
}

herr_t read_bytes(H5FD_t* handle, H5FD_mem_t, hid_t, haddr_t offset, size_t bytes, void* data) {
  return attempt(H5E_READERROR, [&] {
    const std::span buffer(static_cast<char*>(data), bytes);
    std::ranges::fill(buffer.subspan(own(handle).file->read(offset, buffer)), '\0');
  });
}

herr_t write_bytes(H5FD_t* handle, H5FD_mem_t, hid_t, haddr_t offset, size_t bytes,
                   const void* data) {
  return attempt(H5E_WRITEERROR,
                 [&] { own(handle).file->write(offset, {static_cast<const char*>(data), bytes}); });
}

herr_t truncate_to_allocated(H5FD_t* raw, hid_t, hbool_t) {
  Handle& handle = own(raw);
  handle.is_whole = true;
  return attempt(H5E_WRITEERROR, [&] { handle.file->resize(handle.allocated_end); });
}

// H5Fstart_swmr_write sets the superblock's SWMR flag without asking if the driver supports SWMR.
void refuse_swmr(const Handle& handle) {
  constexpr std::size_t version_at = 8;
  constexpr std::size_t marks_at = 11;
  constexpr char swmr_mark = 4;
  std::array<char, marks_at + 1> superblock{};
  handle.file->read(handle.base_addr, superblock);
  if (superblock[version_at] < 3 || (superblock[marks_at] & swmr_mark) == 0) return;
  throw FileError(ErrorKind::unsupported,
                  printable(handle.name) +
                      ": SWMR is not supported; call H5Fflush, and let readers open the file again",
                  ENOTSUP);
}

herr_t flush_handle(H5FD_t* raw, hid_t, hbool_t closing) {
  Handle& handle = own(raw);
  if (closing) return 0;
  const bool is_whole = std::exchange(handle.is_whole, false);
  return attempt(H5E_WRITEERROR, [&] {
    refuse_swmr(handle);
    if (is_whole) handle.file->commit();
  });
}

// The same features as HDF5's default driver, so that files have the same layout.
herr_t list_features(const H5FD_t*, unsigned long* features) {
  *features = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_ACCUMULATE_METADATA | H5FD_FEAT_DATA_SIEVE |
              H5FD_FEAT_AGGREGATE_SMALLDATA | H5FD_FEAT_DEFAULT_VFD_COMPATIBLE;
  return 0;
}

int compare_handles(const H5FD_t* first, const H5FD_t* second) {
  const auto order = own(first).file <=> own(second).file;
  return order < 0 ? -1 : order > 0 ? 1 : 0;
}

constexpr H5FD_class_t driver = {
#if HAS_PLUGINS
    .version = H5FD_CLASS_VERSION,
    .value = 423,  // In HDF5's range for unregistered drivers. No file records it.
#endif
    .name = "railyard",
    .maxaddr = INT64_MAX,
    .fc_degree = H5F_CLOSE_WEAK,
    .terminate = []() -> herr_t {
      registered = H5I_INVALID_HID;
      is_write_path_initialized = false;
      return 0;
    },
    .fapl_get = [](H5FD_t* handle) -> void* { return ::strdup(own(handle).container.c_str()); },
    .fapl_copy = [](const void* text) -> void* { return ::strdup(static_cast<const char*>(text)); },
    .fapl_free = [](void* text) -> herr_t {
      std::free(text);
      return 0;
    },
    .open = open_handle,
    .close = close_handle,
    .cmp = compare_handles,
    .query = list_features,
    .get_eoa = [](const H5FD_t* handle, H5FD_mem_t) { return own(handle).allocated_end; },
    .set_eoa = [](H5FD_t* handle, H5FD_mem_t, haddr_t end) -> herr_t {
      own(handle).allocated_end = end;
      return 0;
    },
    .get_eof = [](const H5FD_t* handle, H5FD_mem_t) -> haddr_t { return own(handle).file->size(); },
    .read = read_bytes,
    .write = write_bytes,
    .flush = flush_handle,
    .truncate = truncate_to_allocated,
#if HAS_PLUGINS
    .del =
        [](const char* name, hid_t fapl) {
          return attempt(H5E_CANTDELETEFILE, [&] { delete_file(container_in(fapl), name); });
        },
#endif
    .fl_map = H5FD_FLMAP_DICHOTOMY};

}  // namespace
}  // namespace railyard::hdf5

// NOLINTBEGIN(readability-identifier-naming)

herr_t H5Pset_fapl_railyard(hid_t fapl, const char* container) {
  using railyard::hdf5::registered;
  if (registered < 0) registered = H5FDregister(&railyard::hdf5::driver);
  if (registered < 0) return -1;
  return H5Pset_driver(fapl, registered, container != nullptr ? container : "");
}

#if HAS_PLUGINS
H5PL_type_t H5PLget_plugin_type() { return H5PL_TYPE_VFD; }
const void* H5PLget_plugin_info() { return &railyard::hdf5::driver; }
#endif

// NOLINTEND(readability-identifier-naming)
