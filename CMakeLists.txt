cmake_minimum_required(VERSION 3.25)
project(Railyard VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "Moves checkpoints between compute nodes and storage over every NIC and gateway")

option(BUILD_TESTING "Build the tests" ON)
option(RAILYARD_MPI "Build the front ends that need MPI, if there is one" ON)
option(RAILYARD_FUSE "Build the mount, if there is libfuse" ON)
option(RAILYARD_HDF5 "Build the HDF5 driver, if there is HDF5" ON)
set(RAILYARD_HDF5_PLUGIN_FOR "" CACHE PATH "An HDF5 of 1.14 or later to build the plug-in for")
option(RAILYARD_PYTHON "Build the Python package, if there is pybind11" ON)
option(RAILYARD_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${RAILYARD_WERROR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")
# So that libraries from a conda environment or a site's module are found without being loaded.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# GCC 12 sees overlaps and overflows in std::string, and designated initializers omit fields by design.
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion
  -Wno-missing-field-initializers "$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-stringop-overflow;-Wno-array-bounds>")

# `./dev conda --oldest` tries this file's least versions, and docs/start/install.md lists them.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  message(FATAL_ERROR "Railyard needs GCC 11 or later, but ${CMAKE_CXX_COMPILER} is "
    "${CMAKE_CXX_COMPILER_VERSION}. See docs/start/install.md.")
endif()
include(CheckSourceCompiles)
check_source_compiles(C "#include <features.h>
  int main(void) { _Static_assert(__GLIBC_PREREQ(2, 28), \"\"); }" HAS_GLIBC_2_28)
if(NOT HAS_GLIBC_2_28)
  message(FATAL_ERROR "Railyard needs glibc 2.28 or later. See docs/start/install.md.")
endif()

find_package(Threads REQUIRED)
find_package(fmt 8.1 REQUIRED)
if(fmt_VERSION VERSION_GREATER_EQUAL 11)
  # Newer ones no longer declare fmt::format in fmt/core.h unasked.
  target_compile_definitions(fmt::fmt INTERFACE FMT_DEPRECATED_HEAVY_CORE)
endif()
# Its CMake package has had three names, and would ask for Boost, which the parts in use do not need.
find_path(MSGPACK_INCLUDE_DIR msgpack.hpp REQUIRED)
find_package(PkgConfig REQUIRED)
set(libraries libcurl>=7.76 libcrypto>=1.1.1 libisal>=2.30 hwloc>=2.4 pugixml>=1.11 libxxhash>=0.8.1
  libzstd>=1.4 nlohmann_json>=3.10)
pkg_check_modules(Dependencies IMPORTED_TARGET ${libraries})
if(NOT Dependencies_FOUND)
  # With REQUIRED, the error would not say which one is at fault.
  foreach(library IN LISTS libraries)
    pkg_check_modules(Library QUIET ${library})
    if(NOT Library_FOUND)
      message(SEND_ERROR "Railyard needs ${library}, which pkg-config does not find.")
    endif()
  endforeach()
  message(FATAL_ERROR "A library is missing or too old. See docs/start/install.md.")
endif()
if(RAILYARD_FUSE)
  pkg_check_modules(Fuse IMPORTED_TARGET fuse3>=3.10)
  if(NOT Fuse_FOUND)
    message(WARNING "The mount needs libfuse 3.10 or later, so it is left out. "
      "See docs/start/install.md.")
  endif()
endif()
if(RAILYARD_HDF5)
  # On Debian, "hdf5" may be a parallel build.
  pkg_search_module(Hdf5 hdf5-serial>=1.10 hdf5>=1.10)
endif()
if(RAILYARD_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI COMPONENTS C CXX)
  if(MPI_CXX_COMPILER AND NOT MPI_FOUND)
    message(WARNING "The MPI of ${MPI_CXX_COMPILER} does not work with this compiler, so SCR's "
      "interface and MPI-IO are left out. See docs/start/install.md.")
  endif()
endif()
if(RAILYARD_PYTHON)
  # Debian's own comes first: it sees the modules that apt installs.
  set(Python_ROOT_DIR /usr CACHE PATH "Where to look for Python first")
  find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
  if(Python_FOUND)
    find_package(pybind11 2.10 CONFIG QUIET)
  endif()
endif()

add_subdirectory(src)
include(cmake/Libraries.cmake)
include(cmake/Install.cmake)
include(cmake/ScrCompat.cmake)
include(cmake/Package.cmake)

if(TARGET railyard_scr)
  add_subdirectory(examples)
endif()
add_subdirectory(lab)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests/unit)
  add_subdirectory(tests/fuzz)
endif()
