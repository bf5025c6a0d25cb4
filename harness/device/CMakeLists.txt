ulpgate_library(device USES tensor)
target_compile_definitions(device PUBLIC ULPGATE_CUDART_NAME="${CUDART_NAME}")

file(GLOB sources CONFIGURE_DEPENDS worker/*.cpp)
add_executable(ulpgate-worker ${sources})
target_link_libraries(ulpgate-worker PRIVATE device cuda_headers kernel_interface ${CMAKE_DL_LIBS})
set_target_properties(ulpgate-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${ULPGATE_PRIVATE_DIR})
add_dependencies(ulpgate-worker sim)
