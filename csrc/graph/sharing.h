// Shared passes: runs of one plan that are in flight together read each weight once.
//
// docs/internals/shared-passes.md gives the design. In sharing/, request.h is a run as workers see
// it, queue.h decides which runs go together, pass.h steps them, and scheduler.h has the threads.
#pragma once

#include "graph/run.h"

namespace pyinterp::graph {

/// Finishes `run` without the GIL, with the result that Run::finish would give. It shares its
/// matmuls with the other runs of `plan` that are in this function meanwhile.
void finish_shared(ThreadState& thread, const Plan& plan, Run& run);

}  // namespace pyinterp::graph
