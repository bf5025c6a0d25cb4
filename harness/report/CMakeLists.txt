ulpgate_library(case_report
  SOURCES compare_report.cpp costs.cpp diagnosis_wording.cpp failure_text.cpp json_report.cpp
          styled.cpp summary.cpp table.cpp text_report.cpp wording.cpp
  USES trials
  PRIVATE nlohmann_json::nlohmann_json)
if(NOT ULPGATE_PROGRAM)
  return()
endif()

ulpgate_library(report
  SOURCES bisect_json.cpp bisect_text.cpp chart.cpp dashboard.cpp dashboard_parts.cpp
          doctor_report.cpp gate_files.cpp markup.cpp merge.cpp ops_report.cpp progress.cpp
          run_html.cpp run_json.cpp run_text.cpp run_wording.cpp selftest_report.cpp
          simulation_report.cpp
  USES bisect case_report check golden history runs simulation
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::RE2)
