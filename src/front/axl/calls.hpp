#pragma once

#include "front/axl/group.hpp"
#include "railyard/export.hpp"

// The implementation of AXL's calls. Those of axl.h are the collective calls on a group of one.
// They return what the C calls return. They are exported only for the library that links MPI.
namespace railyard::axl {

RAILYARD_API int init(const Group& group) noexcept;
RAILYARD_API int finalize(const Group& group) noexcept;
RAILYARD_API int create(const Group& group, int type, const char* name,
                        const char* state_file) noexcept;
RAILYARD_API int add(const Group& group, int id, int count, const char* const* sources,
                     const char* const* destinations) noexcept;
RAILYARD_API int dispatch(const Group& group, int id) noexcept;
RAILYARD_API int resume(const Group& group, int id) noexcept;
RAILYARD_API int test(const Group& group, int id) noexcept;
RAILYARD_API int wait(const Group& group, int id) noexcept;
RAILYARD_API int cancel(const Group& group, int id) noexcept;
RAILYARD_API int release(const Group& group, int id) noexcept;
RAILYARD_API int stop(const Group& group) noexcept;

}  // namespace railyard::axl
