#include "harness/bisect/label.h"

#include "harness/base/text.h"
#include "harness/runs/secrets.h"

namespace ulpgate::bisect {

std::string short_id(const Label& label) {
  return runs::redacted(
      stripped(label.repo + " " + (label.is_commit ? label.id.substr(0, 12) : label.id)));
}

std::string line_of(const Label& label) {
  return stripped(short_id(label) + " " + runs::redacted(label.title));
}

}  // namespace ulpgate::bisect
