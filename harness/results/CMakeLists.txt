ulpgate_library(results COLD USES base nlohmann_json::nlohmann_json)
ulpgate_test(results_test USES results)
