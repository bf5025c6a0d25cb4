ulpgate_library(modes COLD USES check)
ulpgate_test(modes_test USES modes)
