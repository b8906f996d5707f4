# The build tree holds an importable package, in python/. pip installs the component "python".
set(package ${PROJECT_BINARY_DIR}/python/railyard)
file(GLOB python_sources CONFIGURE_DEPENDS railyard/*.py railyard/*.pyi railyard/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(source ${python_sources})
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

Python_add_library(railyard_python MODULE WITH_SOABI native.cpp)
target_link_libraries(railyard_python PRIVATE railyard pybind11::headers)
# It only passes calls on, and optimizing it would double the time that it takes to compile.
target_compile_options(railyard_python PRIVATE -O0)
set_target_properties(railyard_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN)

set(in_wheel DESTINATION railyard COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS railyard_python LIBRARY ${in_wheel})
install(FILES ${python_sources} ${in_wheel})
install(FILES $<TARGET_FILE:railyard> RENAME $<TARGET_SONAME_FILE_NAME:railyard> ${in_wheel})
