find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
target_compile_options(nanobind-static PRIVATE -Wno-shadow)
target_compile_definitions(_core PRIVATE ULPGATE_VERSION="${PROJECT_VERSION}")
# A RUNPATH would hide conda's own libstdc++ behind the system's, with which its PyTorch cannot load.
target_link_options(_core PRIVATE -Wl,--exclude-libs,ALL -Wl,--disable-new-dtags)
set_target_properties(_core PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
target_link_libraries(_core PRIVATE report ptx)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION .)
else()
  # PYTHONPATH=build/python finds the package with its sources as they are.
  set(package ${PROJECT_BINARY_DIR}/python/ulpgate)
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(GLOB sources CONFIGURE_DEPENDS ulpgate/*)
  file(MAKE_DIRECTORY ${package})
  foreach(source ${sources})
    cmake_path(GET source FILENAME name)
    file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
  endforeach()
  # The worker, the runtimes and kernel.h, where a wheel has them.
  foreach(name include lib)
    file(CREATE_LINK ${PROJECT_BINARY_DIR}/${name} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
