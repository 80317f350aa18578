// Registration in any context, and questions about it.
#pragma once

#include "dispatch/context.h"

namespace pyinterp {

/// `schema.name` has its namespace.
RegistrationHandle define_operator(Context& context, Schema schema, Site site);
/// `name` is "ns::name.overload", and need not be defined yet.
RegistrationHandle register_kernel(Context& context, std::string_view name, DispatchKey key,
                                   std::shared_ptr<const Kernel> kernel, Site site,
                                   Origin origin = Origin::User);
RegistrationHandle register_fallback(Context& context, DispatchKey key,
                                     std::shared_ptr<const Kernel> kernel, Site site);

/// Module overrides are registered under this name, which no operator can have. So they are
/// published, matched to modules and retired as kernels are.
inline constexpr std::string_view kModuleOverrides = "<module>";

/// The general form of the two above, for every kind but Definition. A fallback needs no `name`.
RegistrationHandle add_registration(Context& context, std::string_view name,
                                    std::shared_ptr<Registration> registration);

/// Removes all of an interpreter's registrations, and refuses new ones.
void close_context(Context& context);

/// Puts "ns::" before a name that has no namespace, and refuses one that has another.
std::string qualify(std::string_view ns, std::string_view name);

/// The site of the kernel that a new one on `key` would cover, if there is one.
std::optional<Site> covered_kernel(Context& context, std::string_view name, DispatchKey key);

/// Why `context` lost a registration of "ns::name" or "ns::name.overload"; usually empty.
std::string epitaph(Context& context, std::string_view name);

/// Gives `epitaph` something to say of a registration that was never made.
void set_epitaph(Context& context, std::string_view name, std::string text);

/// Notes that `context` has been in `module`, and so in those around it.
void note_seen_module(Context& context, const Module& module);
/// Those that were noted, and those in which a `where` of the context's was put to the test.
std::vector<const Module*> list_seen_modules(Context& context);

/// Every (operator, key) whose entry in the shared table is the trampoline.
std::vector<std::pair<std::string, DispatchKey>> list_trampolines();

}  // namespace pyinterp
