// Ends the leak of graph_leak.h, in the builds of CUPTI where it has been traced.
//
// One call of malloc in CUPTI makes a block for each kernel, the driver's own for copies and sets included. A graph
// keeps those of its nodes, and frees them. That of eager work is dropped. So CUPTI's imports of malloc and free are
// bound to us, and when that one call is made for eager work, its block comes from a ring. Every other allocation is
// passed on as it is.
#pragma once

namespace streamprof::leak_plug {

// For good, if the loaded CUPTI is a build that is listed. It comes after `learn_calls`.
void fit();

// False if it is not fitted, or if many blocks were made in calls that it could not tell, as on some other driver.
bool holds();

}  // namespace streamprof::leak_plug
