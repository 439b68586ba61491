#include "common/exit_status.hpp"

#include <fmt/core.h>

#include <new>

#include "common/console.hpp"
#include "strata/core/error.hpp"

namespace strata::app {

exit_status run_program(std::string_view name, const std::function<void()>& work) {
  const auto report = [&](std::string_view problem, exit_status status) {
    note(fmt::format("{}: {}", name, problem));
    return status;
  };
  try {
    work();
    return done;
  } catch (const usage_error& problem) {
    return report(problem.what(), wrong_usage);
  } catch (const std::bad_alloc&) {
    return report("out of memory; free some RAM, or lower --max-context", failed);
  } catch (const std::exception& problem) {
    return report(problem.what(), failed);
  }
}

}  // namespace strata::app
