// Lets a large kernel use the cores that no other caller is using.
//
// The process has one pool of helper threads. A kernel cuts its work into pieces and starts on them
// itself; helpers take pieces while cores are free, and leave when another caller needs one. So a
// kernel never waits for a core, and which thread gets a piece must not change any result.
#pragma once

#include <cstdint>

namespace pyinterp {

/// Counts this thread as using a core for a scope, so that the pool leaves one free for it. Code
/// that runs many kernels in a row holds one. Scopes may nest.
class UsingCore {
 public:
  UsingCore();
  UsingCore(const UsingCore&) = delete;
  ~UsingCore();
};

/// The most threads that one kernel of the calling interpreter may use. Until the interpreter sets
/// it, that is OMP_NUM_THREADS, as in PyTorch, or else every usable core.
int thread_limit();
void set_thread_limit(int threads);

/// For a scope, takes the place of `thread_limit()` on this thread: for work that serves many
/// interpreters.
class SharedThreadLimit {
 public:
  explicit SharedThreadLimit(int threads);
  SharedThreadLimit(const SharedThreadLimit&) = delete;
  ~SharedThreadLimit();
};

/// If this thread is a helper, it ends after its piece, and the pool starts another when it needs
/// one. That is the only way for a thread to get back the priority that it has given up.
void retire_helper();

/// How many threads a kernel with this much work would get just now, its own included. `work` is in
/// multiply-adds of a product that runs at full speed; count 8 for each byte that comes from
/// memory. The answer is a hint for choosing the size of pieces.
int threads_for(int64_t work);

/// How many pieces helpers have run in this process. Nothing else shows that the pool was used.
int64_t helped_piece_count();

namespace detail {
void run_pieces(int64_t pieces, int64_t work, void (*run)(const void*, int64_t), const void* body);
}

/// Calls `body(piece)` for each piece from 0 to `pieces`, in any order and on any thread. Pieces of
/// 20 to 200 microseconds suit it. The body calls no operator, unless it acts for a request, and
/// the caller waits for as long as any piece takes. If it throws, some pieces are left out and the
/// caller gets the exception. A nested call stays on its thread.
template <class Body>
void parallel_for(int64_t pieces, int64_t work, const Body& body) {
  const auto run = [](const void* erased, int64_t piece) {
    (*static_cast<const Body*>(erased))(piece);
  };
  detail::run_pieces(pieces, work, run, &body);
}

}  // namespace pyinterp
