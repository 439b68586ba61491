#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::detail {

void create_folder(const std::filesystem::path& folder) {
  std::error_code problem;
  std::filesystem::create_directories(folder, problem);
  if (problem)
    fail("cannot create {}: {}; check the permissions and the free space", folder.string(),
         problem.message());
}

void require_free_space(const std::filesystem::path& folder, std::uint64_t bytes, std::string_view cure) {
  std::error_code problem;
  const std::uint64_t free = std::filesystem::space(folder, problem).available;
  if (!problem && free < bytes)
    fail("the disk of {} has {} free, and {} is needed; {}", folder.string(), format_bytes(free),
         format_bytes(bytes), cure);
}

}  // namespace strata::detail
