ulpgate_library(report
  SOURCES bisect_json.cpp bisect_text.cpp chart.cpp compare_report.cpp costs.cpp dashboard.cpp
          dashboard_parts.cpp diagnosis_wording.cpp gate_files.cpp json_report.cpp markup.cpp
          merge.cpp progress.cpp run_html.cpp run_json.cpp run_text.cpp run_wording.cpp
          selftest_report.cpp styled.cpp summary.cpp table.cpp text_report.cpp wording.cpp
  USES bisect check golden history runs
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::RE2)
