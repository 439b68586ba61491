#include "commands.hpp"
#include "strata/core/fail.hpp"

namespace strata::app {

void run_selftest(const arguments& /*args*/) {
  detail::fail("selftest is not written yet; use another command");
}

}  // namespace strata::app
