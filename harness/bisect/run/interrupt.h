#pragma once

namespace ulpgate::bisect {

/// From now on Ctrl-C, SIGTERM and a hang-up only ask this process to stop.
void catch_interrupts();
bool is_interrupted();

}  // namespace ulpgate::bisect
