// Lets a caller keep what it has learnt from the tables for as long as none of them changes.
#pragma once

#include <atomic>
#include <cstdint>

namespace pyinterp {

/// Goes up just after any table is replaced, in any interpreter. Read it before reading the tables.
alignas(64) inline constinit std::atomic<uint64_t> table_changes{0};

}  // namespace pyinterp
