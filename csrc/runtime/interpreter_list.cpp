#include "runtime/interpreter_list.h"

#include <algorithm>
#include <thread>

#include "core/per_thread.h"
#include "runtime/cpython.h"

namespace pyinterp {
namespace {

struct ThreadsInterpreters {
  std::shared_ptr<Interpreter> recent;
  // Finalisers still run after the list has let go of an interpreter.
  std::shared_ptr<Interpreter> ending;
};

}  // namespace

InterpreterList& InterpreterList::instance() {
  static InterpreterList& list = *new InterpreterList;
  return list;
}

InterpreterList::InterpreterList() {
  install_python_hooks();
  const auto before = [] { instance().lock_for_fork(); };
  const auto in_parent = [] { instance().unlock_after_fork(); };
  const auto in_child = [] {
    instance().forget_other_threads();
    instance().unlock_after_fork();
  };
  pthread_atfork(before, in_parent, in_child);
}

void InterpreterList::lock_for_fork() {
  mutex_.lock();
  if (by_id_.contains(0)) by_id_[0]->mutex_.lock();
}

void InterpreterList::unlock_after_fork() {
  if (by_id_.contains(0)) by_id_[0]->mutex_.unlock();
  mutex_.unlock();
}

void InterpreterList::forget_other_threads() {
  starting_ = 0;
  for (const auto& [id, interpreter] : by_id_) {
    if (interpreter->ours_) interpreter->phase_ = Interpreter::Phase::Abandoned;
    if (id != 0) continue;
    // CPython is about to delete these states, and new threads will get the old ones' ids.
    std::erase_if(interpreter->visitors_, [](const auto& item) {
      const auto& [thread_id, visitor] = item;
      return thread_id != PyThread_get_thread_ident() || !visitor.is_running();
    });
    std::erase_if(interpreter->releases_, [](const Interpreter::Release& release) {
      return release.function == Interpreter::delete_thread_state;
    });
  }
  cpython::hide_subinterpreters();
}

InterpreterList::Reservation::Reservation() {
  InterpreterList& list = instance();
  const std::lock_guard lock(list.mutex_);
  PYINTERP_CHECK_AS(Interpreter, !list.exiting_, "cannot create an interpreter during exit");
  const auto alive = std::ranges::count_if(list.by_id_, [](const auto& item) {
    return item.second->ours_ && item.second->phase_ != Interpreter::Phase::Abandoned;
  });
  PYINTERP_CHECK_AS(Interpreter, alive + list.starting_ < Interpreter::kLimit,
                    "a process is limited to ", Interpreter::kLimit,
                    " interpreters; close one first");
  ++list.starting_;
}

InterpreterList::Reservation::~Reservation() {
  const std::lock_guard lock(instance().mutex_);
  --instance().starting_;
}

void InterpreterList::stop_creating() {
  // Polled, since a condition variable would not survive a fork.
  std::unique_lock lock(mutex_);
  exiting_ = true;
  while (starting_ > 0) {
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    lock.lock();
  }
}

bool InterpreterList::is_exiting() {
  const std::lock_guard lock(mutex_);
  return exiting_;
}

std::shared_ptr<Interpreter> InterpreterList::find(int64_t id) {
  const std::lock_guard lock(mutex_);
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

std::shared_ptr<Interpreter> InterpreterList::add(std::shared_ptr<Interpreter> interpreter) {
  const std::lock_guard lock(mutex_);
  const auto [place, added] = by_id_.try_emplace(interpreter->id(), interpreter);
  if (added) id_by_context_[&interpreter->context()] = interpreter->id();
  return place->second;
}

std::shared_ptr<Interpreter> InterpreterList::owner_of(const Context& context) {
  const std::lock_guard lock(mutex_);
  const auto found = id_by_context_.find(&context);
  return found == id_by_context_.end() ? nullptr : by_id_.at(found->second);
}

void InterpreterList::remove(Interpreter& interpreter) {
  per_thread<ThreadsInterpreters>().ending = interpreter.shared_from_this();
  const std::lock_guard lock(mutex_);
  id_by_context_.erase(&interpreter.context());
  by_id_.erase(interpreter.id());
}

std::vector<std::shared_ptr<Interpreter>> InterpreterList::created() {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Interpreter>> all;
  for (const auto& [id, interpreter] : by_id_) {
    if (interpreter->ours_ && interpreter->phase_ != Interpreter::Phase::Abandoned) {
      all.push_back(interpreter);
    }
  }
  return all;
}

Interpreter* Interpreter::attached() {
  const PyThreadState* thread = PyThreadState_GetUnchecked();
  if (!thread) return nullptr;
  const int64_t id = PyInterpreterState_GetID(thread->interp);
  auto& [recent, ending] = per_thread<ThreadsInterpreters>();
  if (recent && recent->id() == id) return recent.get();
  const bool is_ending = ending && ending->id() == id;
  recent = is_ending ? ending : InterpreterList::instance().find(id);
  return recent.get();
}

}  // namespace pyinterp
