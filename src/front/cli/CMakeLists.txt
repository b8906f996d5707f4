find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS *.cpp)
add_executable(railyard_cli ${cli_sources})
# The shared library comes first, so the archive adds only the helpers of base that it hides.
target_link_libraries(railyard_cli PRIVATE
  railyard railyard_layers CLI11::CLI11 nlohmann_json::nlohmann_json fmt::fmt Threads::Threads)
set_target_properties(railyard_cli PROPERTIES OUTPUT_NAME railyard)
