ulpgate_library(report COLD USES bisect history modes simulation PRIVATE PkgConfig::RE2 pugixml::pugixml)

find_file(ULPGATE_CHART_JS chart.min.js PATHS /usr/share/javascript/chart.js DOC "Chart.js 3 or 4, as one script")
if(ULPGATE_CHART_JS)
  set(chart_library ${ULPGATE_CHART_JS})
else()
  message(WARNING "Chart.js was not found, so the nightly page will have no charts. "
                  "Install libjs-chart.js, or name the file with -DULPGATE_CHART_JS.")
endif()
set(folder ${CMAKE_CURRENT_SOURCE_DIR}/assets)
set(assets page_style=${folder}/page.css dashboard_style=${folder}/dashboard.css
           dashboard_script=${folder}/dashboard.js chart_library=${chart_library})
add_custom_command(OUTPUT assets.cpp
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=assets.cpp "-DASSETS=${assets}" -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
  DEPENDS ${folder}/page.css ${folder}/dashboard.css ${folder}/dashboard.js ${chart_library}
  VERBATIM)
target_sources(report PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/assets.cpp)
