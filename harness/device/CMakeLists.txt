ulpgate_library(device COLD USES tensor)
target_compile_definitions(device PUBLIC ULPGATE_CUDART_NAME="${CUDART_NAME}")

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} worker/*.cpp)
add_executable(ulpgate-worker ${sources})
target_link_libraries(ulpgate-worker PRIVATE device cuda_headers kernel_interface ${CMAKE_DL_LIBS})
set_target_properties(ulpgate-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${ULPGATE_PRIVATE_DIR})
ulpgate_compile_by_folder(ulpgate-worker)
add_dependencies(ulpgate-worker sim sim_driver driver_stub)
