#include "cpu/backend.hpp"
#include "selftest/transcriber.hpp"

namespace strata::detail::selftest {

transcript transcribe_cpu(const backend_options& options) { return transcriber<cpu::backend>(options).run(); }

}  // namespace strata::detail::selftest
