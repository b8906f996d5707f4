file(GLOB fuse_sources CONFIGURE_DEPENDS *.cpp)
add_executable(railyard_fuse ${fuse_sources})
target_compile_definitions(railyard_fuse PRIVATE
  FUSE_USE_VERSION=$<IF:$<VERSION_LESS:${Fuse_VERSION},3.12>,35,312>)
# The shared library comes first, so the archive adds only the helpers of base that it hides.
target_link_libraries(railyard_fuse PRIVATE
  railyard railyard_layers PkgConfig::Fuse fmt::fmt Threads::Threads)
# The command looks for it in ../libexec.
set_target_properties(railyard_fuse PROPERTIES
  OUTPUT_NAME railyard-fuse RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec)
install(TARGETS railyard_fuse RUNTIME DESTINATION libexec)
