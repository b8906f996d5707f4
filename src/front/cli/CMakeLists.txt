find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS *.cpp)
# `run` reads SCR's files, to learn where its job checkpoints.
add_executable(railyard_cli ${cli_sources} ../scr/parameters.cpp ../scr/statement.cpp)
# The shared library comes first, so the archive adds only what it hides of base and launch.
target_link_libraries(railyard_cli PRIVATE
  railyard railyard_layers CLI11::CLI11 nlohmann_json::nlohmann_json fmt::fmt Threads::Threads)
set_target_properties(railyard_cli PROPERTIES OUTPUT_NAME railyard)

# The command writes its own manual page and completion, so neither can go stale.
if(NOT CMAKE_CROSSCOMPILING)
  set(generated ${CMAKE_CURRENT_BINARY_DIR})
  add_custom_command(TARGET railyard_cli POST_BUILD
    COMMAND railyard_cli print-manual-page > railyard.1
    COMMAND railyard_cli print-completion > railyard.bash
    BYPRODUCTS railyard.1 railyard.bash)
  install(FILES ${generated}/railyard.1 DESTINATION share/man/man1)
  install(FILES ${generated}/railyard.bash DESTINATION share/bash-completion/completions
    RENAME railyard)
endif()
