# Lists what the toolkit declares and exports, so that the stand-in follows its version.

set(header ${CUDA_INCLUDE_DIR}/driver_types.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header} ${CUDART_LIBRARY})

file(STRINGS ${header} errors REGEX "^[ ,]*cuda(Success|Error[A-Za-z0-9]+) *= *[0-9]+")
list(TRANSFORM errors REPLACE "^[ ,]*([A-Za-z0-9]+).*" "ULPGATE_ERROR(\\1)\n")
string(JOIN "" errors ${errors})
file(CONFIGURE OUTPUT error_names.inc CONTENT "${errors}")

execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only ${CUDART_LIBRARY}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " T _*cuda[A-Za-z0-9_]+" symbols "${symbols}")
list(TRANSFORM symbols REPLACE " T " "")
set(functions "")
set(aliases "")
foreach(symbol ${symbols})
  # Code that is built with per-thread default streams calls a function's alias.
  string(REGEX REPLACE "_pt(ds|sz)$" "" plain ${symbol})
  if(NOT plain STREQUAL symbol AND plain IN_LIST symbols
     AND NOT plain STREQUAL cudaStreamBeginCapture)
    string(APPEND aliases "${symbol} = ${plain};\n")
  else()
    string(APPEND functions "ULPGATE_FUNCTION(${symbol})\n")
  endif()
endforeach()
file(CONFIGURE OUTPUT function_names.inc CONTENT "${functions}")
file(CONFIGURE OUTPUT aliases.ld CONTENT "${aliases}")
