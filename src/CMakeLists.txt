# The layers are compiled once: into the shared library, and into tests that reach their insides.
file(GLOB_RECURSE layer_sources CONFIGURE_DEPENDS
  base/*.cpp io/*.cpp net/*.cpp store/*.cpp cluster/*.cpp data/*.cpp transfer/*.cpp
  container/*.cpp checkpoint/*.cpp fs/*.cpp launch/*.cpp api/*.cpp)
add_library(railyard_layers STATIC ${layer_sources})
target_include_directories(railyard_layers PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(railyard_layers PUBLIC PkgConfig::Dependencies fmt::fmt Threads::Threads)
target_include_directories(railyard_layers SYSTEM PRIVATE ${MSGPACK_INCLUDE_DIR})
target_compile_definitions(railyard_layers PRIVATE MSGPACK_NO_BOOST)
# Parsing these takes most of the time that a file takes to compile.
target_precompile_headers(railyard_layers PRIVATE <algorithm> <chrono> <condition_variable>
  <functional> <map> <memory> <mutex> <optional> <string> <thread> <vector> <fmt/core.h>)
set_source_files_properties(base/version.cpp PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS RAILYARD_VERSION="${PROJECT_VERSION}")

add_library(railyard SHARED $<TARGET_OBJECTS:railyard_layers>)
add_library(Railyard::railyard ALIAS railyard)
target_compile_features(railyard PUBLIC cxx_std_20)
target_include_directories(railyard PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(railyard PRIVATE PkgConfig::Dependencies fmt::fmt Threads::Threads)
# Threads of the library may outlive a dlclose.
target_link_options(railyard PRIVATE LINKER:-z,nodelete)

add_subdirectory(front/axl)
add_subdirectory(front/cli)
if(RAILYARD_FUSE AND Fuse_FOUND)
  add_subdirectory(front/fuse)
endif()
if(RAILYARD_HDF5 AND (Hdf5_FOUND OR RAILYARD_HDF5_PLUGIN_FOR))
  add_subdirectory(front/hdf5)
endif()
add_subdirectory(front/intercept)
if(RAILYARD_MPI AND MPI_FOUND)
  add_subdirectory(front/mpiio)
  add_subdirectory(front/scr)
endif()
if(RAILYARD_PYTHON AND pybind11_FOUND)
  add_subdirectory(front/python)
endif()
