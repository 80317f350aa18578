// Adds and removes registrations.
#include "dispatch/registry.h"

#include "dispatch/registry_state.h"

namespace pyinterp {
namespace {

using Kind = Registration::Kind;

// An interpreter's registrations stay above the base's, whichever came first.
constexpr uint64_t kOwn = uint64_t{1} << 59;

std::shared_ptr<Registration> admit(RegistryLock& registry, Context& context, Registration draft) {
  PYINTERP_CHECK_AS(Interpreter, !context.closed, "cannot register: ", context, " is closing");
  draft.context = &context;
  draft.age = ++registry->clock | (context.is_base() ? 0 : kOwn);
  return std::make_shared<Registration>(std::move(draft));
}

void check_signature(const Kernel& kernel, const Site& site, const Schema& schema) {
  PYINTERP_CHECK(kernel.matches(schema), schema.full_name(),
                 ": the signature of the C++ kernel at ", site, " disagrees with the schema ",
                 schema);
}

void withdraw(RegistryLock& registry, const std::shared_ptr<Registration>& registration,
              std::string_view reason) {
  Context* context = std::exchange(registration->context, nullptr);
  if (!context) return;
  if (registration->kind == Kind::Fallback) {
    std::erase(context->fallbacks, registration);
    if (context->fallbacks.empty()) registry->with_fallbacks.erase(context);
    return registry.refresh_all(*context);
  }
  OperatorEntry::Share& share = make_share(*registration->entry, *context);
  share.epitaph = reason;
  const bool is_definition = registration->kind == Kind::Definition;
  if (is_definition) {
    registration->op->undefine();
    share.definition = nullptr;
  }
  std::erase(share.kernels, registration);
  registry.refresh(*registration->entry, *context);
  if (is_definition) context->definitions_stamp = ++registry->clock;
}

}  // namespace

RegistrationHandle define_operator(Context& context, Schema schema, Site site) {
  RegistryLock registry;
  OperatorEntry& entry = registry.entry(schema.full_name());
  if (const Registration* earlier = visible_definition(entry, context)) {
    fail(ErrorKind::Runtime, entry.name, ": cannot define it at ", site,
         ", because it is already defined at ", earlier->site, " as ", earlier->op->schema());
  }
  if (const OperatorEntry::Share* shared = find_share(entry, base_context())) {
    for (const auto& waiting : shared->kernels) {
      check_signature(*waiting->kernel, waiting->site, schema);
    }
  }
  auto op = std::make_shared<Operator>(std::move(schema), site, entry, context.id);
  auto registration = admit(
      registry, context,
      {.kind = Kind::Definition, .entry = &entry, .op = std::move(op), .site = std::move(site)});
  OperatorEntry::Share& share = make_share(entry, context);
  share.definition = registration;
  share.epitaph.clear();
  registry.refresh(entry, context);
  context.definitions_stamp = ++registry->clock;
  return RegistrationHandle(std::move(registration));
}

RegistrationHandle register_kernel(Context& context, std::string_view name, DispatchKey key,
                                   std::shared_ptr<const Kernel> kernel, Site site, Origin origin) {
  RegistryLock registry;
  OperatorEntry& entry = registry.entry(name);
  if (const Registration* definition = visible_definition(entry, context)) {
    check_signature(*kernel, site, definition->op->schema());
  }
  auto registration = admit(registry, context,
                            {.kind = Kind::Kernel,
                             .origin = origin,
                             .key = key,
                             .entry = &entry,
                             .kernel = kernel,
                             .site = std::move(site)});
  make_share(entry, context).kernels.push_back(registration);
  registry.refresh(entry, context);
  return RegistrationHandle(std::move(registration));
}

RegistrationHandle register_fallback(Context& context, DispatchKey key,
                                     std::shared_ptr<const Kernel> kernel, Site site) {
  PYINTERP_CHECK(key != DispatchKey::CompositeImplicitAutograd &&
                     key != DispatchKey::CompositeExplicitAutograd,
                 "a fallback needs a runtime key, not ", key);
  RegistryLock registry;
  auto registration =
      admit(registry, context,
            {.kind = Kind::Fallback, .key = key, .kernel = kernel, .site = std::move(site)});
  context.fallbacks.push_back(registration);
  if (!context.is_base()) registry->with_fallbacks.insert(&context);
  registry.refresh_all(context);
  return RegistrationHandle(std::move(registration));
}

void RegistrationHandle::remove(std::string_view reason) noexcept {
  if (const auto registration = std::move(registration_)) {
    RegistryLock registry;
    withdraw(registry, registration, reason);
  }
}

void close_context(Context& context) {
  Registrations all;  // Outlives the lock, as it may hold the last reference to a kernel.
  RegistryLock registry;
  context.closed = true;
  all = std::exchange(context.fallbacks, {});
  registry->with_fallbacks.erase(&context);
  for (OperatorEntry* entry : std::vector(context.entries.begin(), context.entries.end())) {
    OperatorEntry::Share& share = make_share(*entry, context);
    if (share.definition) {
      share.definition->op->undefine();
      all.push_back(share.definition);
    }
    all.insert(all.end(), share.kernels.begin(), share.kernels.end());
    share = {.definition = nullptr, .kernels = {}, .differs = share.differs, .epitaph = {}};
    registry.refresh(*entry, context);
  }
  for (const auto& registration : all) registration->context = nullptr;
  // A retired table's handlers hold the interpreter, which holds the table.
  registry.retire(context, nullptr);
  context.definitions_stamp = ++registry->clock;
}

std::string qualify(std::string_view ns, std::string_view name) {
  const size_t colons = name.find("::");
  if (colons == name.npos) return concat(ns, "::", name);
  PYINTERP_CHECK(ns == "_" || name.substr(0, colons) == ns, name, " is not in this library's ",
                 "namespace, ", ns);
  return std::string(name);
}

}  // namespace pyinterp
