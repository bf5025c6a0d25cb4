ulpgate_library(report
  SOURCES json_report.cpp progress.cpp summary.cpp table.cpp text_report.cpp wording.cpp
  USES check
  PRIVATE nlohmann_json::nlohmann_json)
