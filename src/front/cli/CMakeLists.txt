find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB cli_sources CONFIGURE_DEPENDS *.cpp)
add_executable(railyard_cli ${cli_sources})
target_link_libraries(railyard_cli PRIVATE
  railyard CLI11::CLI11 nlohmann_json::nlohmann_json fmt::fmt Threads::Threads)
set_target_properties(railyard_cli PROPERTIES OUTPUT_NAME railyard)
