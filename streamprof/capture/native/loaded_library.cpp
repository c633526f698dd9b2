#include "loaded_library.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

namespace streamprof {
namespace {

size_t padded(size_t bytes) { return (bytes + 3) / 4 * 4; }

std::string build_id_among(const uint8_t* notes, size_t bytes) {
  std::string id;
  for (const uint8_t* end = notes + bytes; notes + sizeof(ElfW(Nhdr)) <= end;) {
    const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(notes);
    const uint8_t* content = notes + sizeof *note + padded(note->n_namesz);
    notes = content + padded(note->n_descsz);
    for (size_t i = 0; note->n_type == NT_GNU_BUILD_ID && notes <= end && i < note->n_descsz; ++i) {
      char digits[3];
      std::snprintf(digits, sizeof digits, "%02x", content[i]);
      id += digits;
    }
  }
  return id;
}

}  // namespace

LoadedLibrary::LoadedLibrary(void* handle) {
  dlinfo(handle, RTLD_DI_LINKMAP, &map_);
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* out) {
        auto& self = *static_cast<LoadedLibrary*>(out);
        if (info->dlpi_addr != self.base()) return 0;
        self.segments_.assign(info->dlpi_phdr, info->dlpi_phdr + info->dlpi_phnum);
        return 1;
      },
      this);
}

uintptr_t LoadedLibrary::end() const {
  uintptr_t bytes = 0;
  for (const auto& segment : segments_) bytes = std::max(bytes, segment.p_vaddr + segment.p_memsz);
  return base() + bytes;
}

std::string LoadedLibrary::build_id() const {
  std::string id;
  for (const auto& segment : segments_) {
    if (segment.p_type != PT_NOTE) continue;
    id += build_id_among(reinterpret_cast<const uint8_t*>(base() + segment.p_vaddr), segment.p_memsz);
  }
  return id;
}

void** LoadedLibrary::import_slot(const char* name) const {
  // glibc has made these addresses absolute.
  const auto* imports = reinterpret_cast<const ElfW(Rela)*>(dynamic_entry(DT_JMPREL));
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(dynamic_entry(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(dynamic_entry(DT_STRTAB));
  for (size_t i = 0; i < dynamic_entry(DT_PLTRELSZ) / sizeof *imports; ++i) {
    if (std::strcmp(names + symbols[ELF64_R_SYM(imports[i].r_info)].st_name, name) != 0) continue;
    return reinterpret_cast<void**>(base() + imports[i].r_offset);
  }
  return nullptr;
}

ElfW(Xword) LoadedLibrary::dynamic_entry(ElfW(Sxword) tag) const {
  for (const auto* entry = map_->l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

}  // namespace streamprof
