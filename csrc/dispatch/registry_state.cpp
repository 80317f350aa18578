// Builds and publishes tables, keeps the trampolines in step, and frees what they replace.
#include "dispatch/registry_state.h"

#include <pthread.h>

#include <algorithm>

#include "dispatch/table_changes.h"
#include "dispatch/thread_state.h"

namespace pyinterp {
namespace {

void add_builtin_fallback(DispatchKey key, std::shared_ptr<const Kernel> kernel) {
  base_context().fallbacks.emplace_back(
      new Registration{.kind = Registration::Kind::Fallback,
                       .origin = Origin::Builtin,
                       .key = key,
                       .kernel = std::move(kernel),
                       .site = {"csrc/dispatch/registry_state.cpp", __LINE__}});
}

// Never destroyed, so the order of exit cannot matter.
RegistryState& registry_state() {
  static RegistryState& state = *[] {
    using enum DispatchKey;
    for (DispatchKey key : {BackendSelect, ADInplaceOrView, Autograd, AutocastCPU}) {
      add_builtin_fallback(key, fallthrough_kernel());
    }
    add_builtin_fallback(Python, python_key_kernel());
    const auto unlock = [] { registry_state().mutex.unlock(); };
    pthread_atfork([] { registry_state().mutex.lock(); }, unlock, unlock);
    return new RegistryState;
  }();
  return state;
}

// The table of `context` alone with the base; null for an interpreter that adds nothing to it.
std::unique_ptr<Table> compute_table(OperatorEntry& entry, Context& context) {
  Context& base = base_context();
  const OperatorEntry::Share* shared = find_share(entry, base);
  const Registration* definition = visible_definition(entry, context);
  Registrations all = base.fallbacks;
  const auto add = [&](const Registrations& more) {
    all.insert(all.end(), more.begin(), more.end());
  };

  if (!context.is_base()) {
    const OperatorEntry::Share* own = find_share(entry, context);
    const bool registered = own && (own->definition || !own->kernels.empty());
    const bool usable = definition || (registered && entry.name == kModuleOverrides);
    if (!usable || (!registered && context.fallbacks.empty())) return nullptr;
    add(context.fallbacks);
    if (own) add(own->kernels);
    // The base defined this name later, and its kernels are for another schema.
    if (own && own->definition && shared && shared->definition) shared = nullptr;
  }
  if (shared) add(shared->kernels);

  Registrations everywhere = all;
  std::erase_if(everywhere,
                [](const auto& registration) { return registration->where != nullptr; });
  std::unique_ptr<Table> table = build_table(definition ? definition->op : nullptr, everywhere);
  if (everywhere.size() < all.size()) {
    table->by_module = std::make_unique<TablesByModule>(std::move(all));
  }
  return table;
}

uint32_t differences(const Table* own, const Table& base) {
  if (!own || !own->op) return 0;
  const uint32_t in_modules = own->by_module ? own->by_module->affected_keys(*own) : 0;
  return differing_keys(*own, base) | in_modules;
}

void count_trampolines(OperatorEntry& entry, uint32_t keys, int change) {
  for (int i = 0; i < kNumRuntimeKeys; ++i) {
    if (keys & (1u << i)) entry.trampoline_users[i] += change;
  }
}

// Stores only what changed, to leave the cache lines of callers alone.
void write_shared_row(OperatorEntry& entry) {
  const Table& base = *entry.base.load();
  DispatchKeySet live = base.live;
  for (int i = 0; i < kNumRuntimeKeys; ++i) {
    const Kernel* kernel = entry.trampoline_users[i] ? trampoline() : base.top[i];
    if (entry.kernels[i].load() != kernel) entry.kernels[i] = kernel;
    if (entry.trampoline_users[i]) live = live | DispatchKeySet::from_bits(1u << i);
  }
  if (entry.live.load() != live) entry.live = live;
}

// An interpreter's next table. Its trampolines go in before it is published, and those of the old
// table come out after, so that no call in between can miss a registration.
struct Update {
  Update(OperatorEntry& entry, Context& context, const Table& base)
      : context(&context),
        table(compute_table(entry, context)),
        differs(differences(table.get(), base)) {
    count_trampolines(entry, differs, +1);
  }

  /// Returns the table that it replaces.
  const Table* publish(OperatorEntry& entry) {
    OperatorEntry::Share& share = make_share(entry, *context);
    count_trampolines(entry, std::exchange(share.differs, differs), -1);
    if (!table && share.kernels.empty() && share.epitaph.empty()) {
      entry.shares.erase(context);
      context->entries.erase(&entry);
    }
    return context->exchange_table(entry, table.release());
  }

  Context* context;
  std::unique_ptr<Table> table;
  uint32_t differs;
};

}  // namespace

const Registration* visible_definition(OperatorEntry& entry, Context& context) {
  for (Context* owner : {&context, &base_context()}) {
    const OperatorEntry::Share* share = find_share(entry, *owner);
    if (share && share->definition) return share->definition.get();
  }
  return nullptr;
}

const OperatorEntry& module_overrides_entry() {
  static constinit std::atomic<const OperatorEntry*> entry{nullptr};
  if (!entry.load()) entry = &RegistryLock().entry(kModuleOverrides);
  return *entry.load();
}

RegistryLock::RegistryLock() : state_(registry_state()), lock_(state_.mutex) {}

OperatorEntry& RegistryLock::entry(std::string_view name) {
  if (const auto found = state_.entries.find(name); found != state_.entries.end()) {
    return *found->second;
  }
  PYINTERP_CHECK(state_.entries.size() < Context::kMaxOperators, "a process is limited to ",
                 Context::kMaxOperators, " operator names");
  auto* entry = new OperatorEntry(std::string(name), state_.entries.size());
  entry->base = compute_table(*entry, base_context()).release();
  write_shared_row(*entry);
  state_.entries.emplace(entry->name, entry);
  state_.overloads[std::string(name.substr(0, name.find('.')))].push_back(entry);
  return *entry;
}

void RegistryLock::refresh(OperatorEntry& entry, Context& context) {
  if (context.is_base()) return refresh_base(entry);
  Update update(entry, context, *entry.base.load());
  write_shared_row(entry);
  const Table* replaced = update.publish(entry);
  write_shared_row(entry);
  retire(context, replaced);
}

void RegistryLock::refresh_base(OperatorEntry& entry) {
  std::unique_ptr<Table> base = compute_table(entry, base_context());
  std::vector<Update> updates;
  for (const auto& [context, share] : entry.shares) {
    if (!context->is_base()) updates.emplace_back(entry, *context, *base);
  }
  for (Context* context : state_.with_fallbacks) {
    if (!entry.shares.contains(context)) updates.emplace_back(entry, *context, *base);
  }
  write_shared_row(entry);
  const Table* replaced = entry.base.exchange(base.release());
  for (Update& update : updates) retire(*update.context, update.publish(entry));
  write_shared_row(entry);
  retire(base_context(), replaced);
}

void RegistryLock::refresh_all(Context& context) {
  for (const auto& [name, entry] : state_.entries) {
    if (context.is_base() || visible_definition(*entry, context)) refresh(*entry, context);
  }
}

// See ReadGuard for why this is safe.
void RegistryLock::retire(Context& context, const Table* table) {
  ++table_changes;
  if (table) {
    Context::Retired& retired = context.retired.emplace_back();
    retired.table.reset(table);
    const auto note_readers = [&](const Context* reader) {
      for (const auto& thread : reader->threads) {
        const uint64_t epoch = thread->epoch;
        const bool is_in_call = epoch % 2 == 1;
        if (is_in_call) retired.readers.emplace_back(thread, epoch);
      }
    };
    note_readers(&context);
    if (context.is_base()) std::ranges::for_each(state_.contexts, note_readers);
  }
  const auto moved_on = [](const auto& reader) { return reader.first->epoch != reader.second; };
  while (!context.retired.empty() &&
         std::ranges::all_of(context.retired.front().readers, moved_on)) {
    freed_.push_back(std::move(context.retired.front().table));
    context.retired.pop_front();
  }
}

}  // namespace pyinterp
