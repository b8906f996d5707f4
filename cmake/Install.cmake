# The installed tree can be moved: every path in it is relative to the file that holds it.
include(CMakePackageConfigHelpers)

install(TARGETS railyard EXPORT Railyard LIBRARY DESTINATION lib)
install(DIRECTORY include/railyard DESTINATION include)
install(TARGETS railyard_cli RUNTIME DESTINATION bin)

# The library's own dependencies are private, so the exported target is the whole package.
install(EXPORT Railyard NAMESPACE Railyard:: FILE RailyardConfig.cmake
  DESTINATION lib/cmake/Railyard)
write_basic_package_version_file(RailyardConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/RailyardConfigVersion.cmake DESTINATION lib/cmake/Railyard)

configure_file(${CMAKE_CURRENT_LIST_DIR}/railyard.pc.in railyard.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/railyard.pc DESTINATION lib/pkgconfig)

install(FILES README.md LICENSE DESTINATION share/doc/railyard)
install(DIRECTORY docs examples DESTINATION share/doc/railyard
  PATTERN CMakeLists.txt EXCLUDE PATTERN __pycache__ EXCLUDE)
install(FILES packaging/modulefile DESTINATION share/modulefiles/railyard RENAME ${PROJECT_VERSION})
