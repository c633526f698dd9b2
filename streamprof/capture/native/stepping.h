// What lies in a buffer where CUPTI stops stepping through it.
#pragma once

#include "buffers.h"

namespace streamprof {

// The place after a buffer's last finished record, or null.
const uint8_t* after_finished(const Buffer& buffer);

// 0 where there is no record.
inline uint32_t kind_at(const uint8_t* place) { return place ? *reinterpret_cast<const volatile uint32_t*>(place) : 0; }

}  // namespace streamprof
