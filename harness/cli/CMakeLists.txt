add_executable(ulpgate cases.cpp check.cpp command.cpp crosscheck.cpp judge.cpp main.cpp
               shared_options.cpp)
target_link_libraries(ulpgate PRIVATE report Boost::program_options)
target_compile_definitions(ulpgate PRIVATE ULPGATE_VERSION="${PROJECT_VERSION}")
add_dependencies(ulpgate ulpgate-worker kernels)
