ulpgate_library(tensor
  SOURCES safetensors.cpp tensor.cpp
  USES base numbers
  PRIVATE nlohmann_json::nlohmann_json)
