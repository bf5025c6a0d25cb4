# Flags for all C++, and the functions that each folder declares its targets with.

# Contraction would make results depend on the processor. The two other flags change no value; they
# let loops with square roots and comparisons vectorise.
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12")
  add_compile_options(-Wno-restrict) # it misfires on every "text" + std::string
endif()
include_directories(${PROJECT_SOURCE_DIR})

if(ULPGATE_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=${ULPGATE_SANITIZE} -fno-sanitize-recover=all)
  add_compile_definitions(ULPGATE_NO_DISPATCH _GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${ULPGATE_SANITIZE})
endif()

# Code that a program never calls stays out of it, and so does a library that it never calls.
add_compile_options(-ffunction-sections -fdata-sections)
add_link_options(-Wl,--gc-sections -Wl,--as-needed)

# Compiles the files of each folder as one, so their private names must differ.
function(ulpgate_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${ULPGATE_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "${target}/${folder}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# ulpgate_library(NAME [COLD] [SOURCES patterns] [USES public libraries] [PRIVATE libraries])
# By default it takes every .cpp file in and below the folder, but for tests and programs. COLD is
# for code in which no time is spent, and halves the time to compile it.
function(ulpgate_library name)
  cmake_parse_arguments(ARG "COLD" "" "SOURCES;USES;PRIVATE" ${ARGN})
  if(NOT ARG_SOURCES)
    set(ARG_SOURCES *.cpp)
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${ARG_SOURCES})
  list(FILTER sources EXCLUDE REGEX "_(test|main)\\.cpp$|(^|/)(tests/|oracles/|worker/|fuzz_)")
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_PRIVATE})
  if(ARG_COLD)
    target_compile_options(${name} PRIVATE -O1)
  endif()
  ulpgate_compile_by_folder(${name})
endfunction()

# ulpgate_test(NAME [SOURCES patterns] USES libraries [NEEDS targets that it runs or loads])
# By default it takes every _test.cpp file in and below the folder.
function(ulpgate_test name)
  if(NOT ULPGATE_TESTS)
    return()
  endif()
  cmake_parse_arguments(ARG "" "" "SOURCES;USES;NEEDS" ${ARGN})
  if(NOT ARG_SOURCES)
    set(ARG_SOURCES *_test.cpp)
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARG_SOURCES})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${ARG_USES} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O1)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  if(ARG_NEEDS)
    add_dependencies(${name} ${ARG_NEEDS})
  endif()
  include(GoogleTest)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()
