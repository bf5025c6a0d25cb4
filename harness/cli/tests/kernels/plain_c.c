/* For tests: a library in C99, that claims another version of the interface. */
#include <ulpgate/kernel.h>

const UlpgateLibrary* ulpgate_library(void) {
  static const UlpgateLibrary library = {sizeof(UlpgateLibrary), ULPGATE_ABI_VERSION + 1, NULL, 0,
                                         NULL};
  return &library;
}
