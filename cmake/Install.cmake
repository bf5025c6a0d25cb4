# `cmake --install` and `cpack`. The program finds the rest from its own path, so the folders' names
# are fixed, and the whole can be moved.

# For libraries outside the system's folders, such as conda's.
set_target_properties(ulpgate ulpgate-worker ulpgate-probe sim PROPERTIES
                      INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS ulpgate DESTINATION bin)
install(TARGETS ulpgate-loader-hook ulpgate-worker ulpgate-probe DESTINATION lib/ulpgate)
install(PROGRAMS ${ULPGATE_PRIVATE_DIR}/cuda_backend.so DESTINATION lib/ulpgate)
install(TARGETS sim DESTINATION lib/ulpgate/sim)
install(TARGETS sim_driver DESTINATION lib/ulpgate/sim_driver)
install(TARGETS driver_stub DESTINATION lib/ulpgate/stubs)
# The kernels go in for every arch, so that `check` needs no compiler there.
install(CODE "execute_process(COMMAND \"${CMAKE_COMMAND}\" --build \"${PROJECT_BINARY_DIR}\"
                              --target kernels COMMAND_ERROR_IS_FATAL ANY)")
install(DIRECTORY ${ULPGATE_PRIVATE_DIR}/kernels DESTINATION lib/ulpgate)
install(DIRECTORY kernels_under_test/include DESTINATION .)
install(DIRECTORY docs examples ci DESTINATION share/ulpgate USE_SOURCE_PERMISSIONS
        PATTERN __pycache__ EXCLUDE PATTERN incidents EXCLUDE)
install(FILES README.md DESTINATION share/ulpgate)

# A wheel leaves NVIDIA's files to NVIDIA's wheels.
if(NOT SKBUILD)
  # With NVIDIA's runtime, a GPU machine needs only a driver.
  file(REAL_PATH ${CUDART_LIBRARY} runtime)
  install(FILES ${runtime} DESTINATION lib/ulpgate/cuda RENAME ${CUDART_NAME})
  # The link to this machine's nvcc stays out of archives.
  install(FILES ${ULPGATE_PRIVATE_DIR}/cuda/nvcc DESTINATION lib/ulpgate/cuda COMPONENT local)
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(ulpgate-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/ulpgate-config.cmake cmake/UlpgateNvcc.cmake
              ${PROJECT_BINARY_DIR}/ulpgate-config-version.cmake
        DESTINATION lib/cmake/ulpgate)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME
    ulpgate-${PROJECT_VERSION}-cuda${CUDA_MAJOR}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};ulpgate;ulpgate;/")
set(CPACK_STRIP_FILES ON)
include(CPack)
