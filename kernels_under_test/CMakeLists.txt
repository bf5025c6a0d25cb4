add_library(kernel_interface INTERFACE)
target_include_directories(kernel_interface INTERFACE include)
target_compile_definitions(kernel_interface INTERFACE ULPGATE_C_ONLY)
configure_file(include/ulpgate/kernel.h ${PROJECT_BINARY_DIR}/include/ulpgate/kernel.h COPYONLY)

# The target `kernels` builds them for every arch. Without it, the program compiles those that a
# command needs, from here.
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${ULPGATE_PRIVATE_DIR}/kernel_sources SYMBOLIC)
add_custom_target(kernels)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cu)
foreach(source ${sources})
  cmake_path(REPLACE_EXTENSION source .so OUTPUT_VARIABLE library)
  string(MAKE_C_IDENTIFIER ${source} target)
  ulpgate_kernel(${target} ${source} ${ULPGATE_PRIVATE_DIR}/kernels/${library})
  add_dependencies(kernels ${target})
endforeach()
