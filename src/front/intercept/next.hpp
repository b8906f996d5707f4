#pragma once

#include <dlfcn.h>

#include <atomic>

namespace railyard::intercept {

template <auto function>
decltype(function) next_definition(const char* name) {
  static constinit std::atomic<void*> known = nullptr;
  void* address = known.load(std::memory_order_relaxed);
  if (address == nullptr) {
    address = ::dlsym(RTLD_NEXT, name);
    known.store(address, std::memory_order_relaxed);
  }
  return reinterpret_cast<decltype(function)>(address);
}

}  // namespace railyard::intercept

/// The function that the program would have called without this library.
#define NEXT(name) (::railyard::intercept::next_definition<&::name>(#name))
