#include "gpu/backend.hpp"
#include "selftest/transcriber.hpp"

namespace strata::detail::selftest {

transcript transcribe_gpu(const backend_options& options) { return transcriber<gpu::backend>(options).run(); }

}  // namespace strata::detail::selftest
