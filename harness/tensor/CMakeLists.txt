ulpgate_library(tensor
  SOURCES safetensors.cpp tensor.cpp
  USES base numbers
  PRIVATE nlohmann_json::nlohmann_json)

ulpgate_test(tensor_test SOURCES safetensors_test.cpp USES tensor)
