# The build tree holds an importable package, in python/. pip installs the component "python".
set(package ${PROJECT_BINARY_DIR}/python/railyard)
file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/railyard
  railyard/*.py railyard/*.pyi railyard/py.typed)
foreach(source ${python_sources})
  cmake_path(GET source PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/railyard/${source} ${package}/${source} SYMBOLIC)
endforeach()

Python_add_library(railyard_python MODULE WITH_SOABI native.cpp checkpoints.cpp containers.cpp
  objects.cpp)
target_include_directories(railyard_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(railyard_python PRIVATE railyard pybind11::headers)
# A Python may bring newer copies of these and of libstdc++, as conda's does, and its other modules
# then fail beside the system's. Only with an RPATH, not a RUNPATH, does its own path count too.
set(shared_with_python ${Dependencies_LINK_LIBRARIES})
list(FILTER shared_with_python INCLUDE REGEX "lib(crypto|zstd)[^/]*$")
target_link_libraries(railyard_python PRIVATE ${shared_with_python})
target_link_options(railyard_python PRIVATE LINKER:--disable-new-dtags,--no-as-needed)
# It only passes calls on, and optimizing it would double the time that it takes to compile.
target_compile_options(railyard_python PRIVATE -O0)
set_target_properties(railyard_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)

# The wheel's folder is a small prefix, in which the command finds its library and the mount's daemon.
set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
add_custom_target(railyard_wheel DEPENDS railyard_python railyard_cli)
# As a target, the library loses the build's search path, which includes the working folder.
install(TARGETS railyard LIBRARY DESTINATION railyard/lib ${in_wheel} NAMELINK_SKIP)
install(TARGETS railyard_python LIBRARY DESTINATION railyard ${in_wheel})
install(TARGETS railyard_cli RUNTIME DESTINATION railyard/bin ${in_wheel})
if(TARGET railyard_fuse)
  add_dependencies(railyard_wheel railyard_fuse)
  install(TARGETS railyard_fuse RUNTIME DESTINATION railyard/libexec ${in_wheel})
endif()
install(DIRECTORY railyard/ DESTINATION railyard ${in_wheel} PATTERN __pycache__ EXCLUDE)
install(FILES _railyard_command.py DESTINATION . ${in_wheel})
