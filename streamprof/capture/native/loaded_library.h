// A shared library as the dynamic linker has laid it out in this process.
#pragma once

#include <link.h>

#include <string>
#include <vector>

namespace streamprof {

class LoadedLibrary {
 public:
  // From a handle that dlopen gave.
  explicit LoadedLibrary(void* handle);

  uintptr_t base() const { return map_->l_addr; }
  uintptr_t end() const;

  // In hexadecimal, as readelf prints it. Empty if it has none.
  std::string build_id() const;

  // Where it keeps the address of a function that it imports, or null. That is writable if it is bound lazily.
  void** import_slot(const char* name) const;

 private:
  ElfW(Xword) dynamic_entry(ElfW(Sxword) tag) const;

  link_map* map_;
  std::vector<ElfW(Phdr)> segments_;
};

}  // namespace streamprof
