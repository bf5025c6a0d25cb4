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

# The driver is not part of the toolkit, so its names come from the headers. cudaTypedefs.h has a
# type for each form of each function, named by the version of CUDA that brought it.
set(typedefs ${CUDA_INCLUDE_DIR}/cudaTypedefs.h ${CUDA_INCLUDE_DIR}/cudaProfilerTypedefs.h)
set(forms "")
foreach(file ${typedefs})
  if(EXISTS ${file})
    file(STRINGS ${file} lines REGEX "^ *typedef .*PFN_cu[A-Za-z0-9]+_v[0-9]+\\)")
    string(REGEX MATCHALL "PFN_cu[A-Za-z0-9]+_v[0-9]+" found "${lines}")
    list(APPEND forms ${found})
  endif()
endforeach()
list(TRANSFORM forms REPLACE "PFN_(.*)_v([0-9]+)" "ULPGATE_FORM(\\1, \\2)\n")
string(JOIN "" forms ${forms})
file(CONFIGURE OUTPUT driver_forms.inc CONTENT "${forms}")

file(READ ${CUDA_INCLUDE_DIR}/cuda.h driver_header)
string(REGEX MATCHALL "CUDAAPI +cu[A-Za-z0-9_]+|#define +cu[A-Za-z0-9_]+ +[A-Z_(]*cu[A-Za-z0-9_]+"
       symbols "${driver_header}")
list(TRANSFORM symbols REPLACE ".*[ (](cu[A-Za-z0-9_]+)$" "\\1")
list(APPEND symbols cuProfilerStart cuProfilerStop)
list(REMOVE_DUPLICATES symbols)
list(TRANSFORM symbols REPLACE ".+" "ULPGATE_FUNCTION(\\0)\n" OUTPUT_VARIABLE functions)
string(JOIN "" functions ${functions})
file(CONFIGURE OUTPUT driver_names.inc CONTENT "${functions}")
