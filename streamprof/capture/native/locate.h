// Where libcupti may be. The order matters: the loader keeps one library for each name, so a wrong copy loaded first
// breaks a later `import torch`.
#pragma once

#include <string>
#include <vector>

namespace streamprof {

// Whether a library whose name starts so is in the process.
bool is_mapped(const char* prefix);

// The libcupti that is already in the process, or nothing.
std::string mapped_cupti();

// Libraries to try, best first, none too new for the driver: the program's own, the toolkit's, the one installed
// beside streamprof, and last the bare names, for the loader to find.
std::vector<std::string> cupti_candidates(const std::vector<std::string>& package_dirs, int driver_major);

}  // namespace streamprof
