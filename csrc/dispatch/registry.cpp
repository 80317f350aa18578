// Adds and removes registrations.
#include "dispatch/registry.h"

#include "core/leases.h"
#include "dispatch/registry_state.h"
#include "dispatch/request.h"

namespace pyinterp {
namespace {

using Kind = Registration::Kind;

// An interpreter's registrations stay above the base's, whichever came first.
constexpr uint64_t kOwn = uint64_t{1} << 59;

void admit(RegistryLock& registry, Context& context, Registration& registration) {
  PYINTERP_CHECK_AS(Interpreter, !context.closed, "cannot register: ", context, " is closing");
  const Request* request = Request::current(context);
  PYINTERP_CHECK(!request || !request->is_concurrent, "cannot register at ", registration.site,
                 " during a request: a registration is for all of ", context,
                 ", which runs several requests at once. Register when the tenant starts, and ",
                 "choose what to do from pyinterp.current_request()");
  ++context.version;
  registration.context = &context;
  registration.age = ++registry->clock | (context.is_base() ? 0 : kOwn);
}

void check_signature(const Registration& registration, const Schema& schema) {
  PYINTERP_CHECK(!registration.kernel || registration.kernel->matches(schema), schema.full_name(),
                 ": the signature of the C++ kernel at ", registration.site,
                 " disagrees with the schema ", schema);
}

void add_to_operator(Context& context, std::string_view name,
                     const std::shared_ptr<Registration>& registration) {
  RegistryLock registry;
  OperatorEntry& entry = registry.entry(name);
  if (const Registration* definition = visible_definition(entry, context)) {
    check_signature(*registration, definition->op->schema());
  }
  admit(registry, context, *registration);
  registration->entry = &entry;
  make_share(entry, context).kernels.push_back(registration);
  registry.refresh(entry, context);
}

void add_fallback(Context& context, const std::shared_ptr<Registration>& registration) {
  const DispatchKey key = registration->key;
  PYINTERP_CHECK(key != DispatchKey::CompositeImplicitAutograd &&
                     key != DispatchKey::CompositeExplicitAutograd,
                 "a fallback needs a runtime key, not ", key);
  RegistryLock registry;
  admit(registry, context, *registration);
  context.fallbacks.push_back(registration);
  if (!context.is_base()) registry->with_fallbacks.insert(&context);
  registry.refresh_all(context);
}

void withdraw(RegistryLock& registry, const std::shared_ptr<Registration>& registration,
              std::string_view reason) {
  Context* context = std::exchange(registration->context, nullptr);
  if (!context) return;
  ++context->version;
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
  for (Context* owner : {&context, &base_context()}) {
    const OperatorEntry::Share* share = find_share(entry, *owner);
    if (!share) continue;
    for (const auto& waiting : share->kernels) check_signature(*waiting, schema);
  }
  auto op = std::make_shared<Operator>(std::move(schema), site, entry, context.id);
  auto registration = std::make_shared<Registration>(Registration{
      .kind = Kind::Definition, .entry = &entry, .op = std::move(op), .site = std::move(site)});
  admit(registry, context, *registration);
  OperatorEntry::Share& share = make_share(entry, context);
  share.definition = registration;
  share.epitaph.clear();
  registry.refresh(entry, context);
  context.definitions_stamp = ++registry->clock;
  return RegistrationHandle(std::move(registration));
}

RegistrationHandle add_registration(Context& context, std::string_view name,
                                    std::shared_ptr<Registration> registration) {
  if (registration->kind == Kind::Fallback) {
    add_fallback(context, registration);
  } else {
    add_to_operator(context, name, registration);
  }
  return RegistrationHandle(std::move(registration));
}

RegistrationHandle register_kernel(Context& context, std::string_view name, DispatchKey key,
                                   std::shared_ptr<const Kernel> kernel, Site site, Origin origin) {
  Registration draft{.kind = Kind::Kernel,
                     .origin = origin,
                     .key = key,
                     .kernel = std::move(kernel),
                     .site = std::move(site)};
  return add_registration(context, name, std::make_shared<Registration>(std::move(draft)));
}

RegistrationHandle register_fallback(Context& context, DispatchKey key,
                                     std::shared_ptr<const Kernel> kernel, Site site) {
  Registration draft{
      .kind = Kind::Fallback, .key = key, .kernel = std::move(kernel), .site = std::move(site)};
  return add_registration(context, "", std::make_shared<Registration>(std::move(draft)));
}

void RegistrationHandle::remove(std::string_view reason) noexcept {
  if (const auto registration = std::move(registration_)) {
    RegistryLock registry;
    withdraw(registry, registration, reason);
  }
}

void set_epitaph(Context& context, std::string_view name, std::string text) {
  RegistryLock registry;
  if (!context.closed) make_share(registry.entry(name), context).epitaph = std::move(text);
}

void close_context(Context& context) {
  end_leases_of(context.id);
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
  // Free the retired tables now. Their handlers keep the interpreter's record alive, and that owns
  // this context, so waiting for the destructor would leak all three.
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
