ulpgate_library(launcher SOURCES timing.cpp USES tensor)
if(NOT ULPGATE_PROGRAM)
  return()
endif()

ulpgate_library(device
  SOURCES channel.cpp device.cpp protocol.cpp
  USES launcher
  PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(device PUBLIC ULPGATE_CUDART_NAME="${CUDART_NAME}")

add_executable(ulpgate-worker worker/guarded_buffer.cpp worker/kernel_call.cpp
               worker/kernel_library.cpp worker/main.cpp worker/placed_input.cpp worker/runtime.cpp
               worker/stopwatch.cpp)
target_link_libraries(ulpgate-worker PRIVATE device cuda_headers kernel_interface ${CMAKE_DL_LIBS})
set_target_properties(ulpgate-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${ULPGATE_PRIVATE_DIR})
add_dependencies(ulpgate-worker sim)
