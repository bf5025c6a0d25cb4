# cmake -DOUTPUT=file.cpp -DASSETS="name=file;..." -P Embed.cmake
# Defines ulpgate::assets::NAME as each file's text. With no file, the text is empty.
set(code "#include \"harness/report/assets.h\"\n")
foreach(asset ${ASSETS})
  string(REGEX MATCH "^([^=]+)=(.*)$" ignored "${asset}")
  set(name ${CMAKE_MATCH_1})
  set(text "")
  if(CMAKE_MATCH_2)
    file(READ "${CMAKE_MATCH_2}" text)
  endif()
  string(APPEND code "const char* const ulpgate::assets::${name} = R\"asset(${text})asset\";\n")
endforeach()
file(WRITE ${OUTPUT} "${code}")
