#include "railyard/axl/axl.h"

#include "front/axl/calls.hpp"

namespace axl = railyard::axl;
using axl::Alone;

int AXL_Init() { return axl::init(Alone()); }
int AXL_Finalize() { return axl::finalize(Alone()); }

int AXL_Create(axl_xfer_t type, const char* name, const char* state_file) {
  return axl::create(Alone(), type, name, state_file);
}

int AXL_Add(int id, const char* source, const char* destination) {
  return axl::add(Alone(), id, 1, &source, &destination);
}

int AXL_Dispatch(int id) { return axl::dispatch(Alone(), id); }
int AXL_Resume(int id) { return axl::resume(Alone(), id); }
int AXL_Test(int id) { return axl::test(Alone(), id); }
int AXL_Wait(int id) { return axl::wait(Alone(), id); }
int AXL_Cancel(int id) { return axl::cancel(Alone(), id); }
int AXL_Free(int id) { return axl::release(Alone(), id); }
int AXL_Stop() { return axl::stop(Alone()); }
