ulpgate_library(history
  SOURCES change_points.cpp database.cpp date.cpp entry.cpp names.cpp timeline.cpp
  USES runs
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::RE2 PkgConfig::SQLite)

ulpgate_test(history_test SOURCES history_test.cpp USES history numbers)
