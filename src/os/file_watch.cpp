#include "strata/os/file_watch.hpp"

#include "strata/core/fail.hpp"

namespace strata::detail {

std::string file_watch::problem() const {
  const file_stamp now = stamp_of(*source_);
  if (now == first_ && (now.size == source_->size() || now == file_stamp{})) return {};
  return fmt::format("{} was {} while in use; restore it and start again", source_->path().string(),
                     now.size < source_->size() ? "truncated" : "changed");
}

void file_watch::check() const {
  if (const std::string found = problem(); !found.empty()) throw error(found);
}

}  // namespace strata::detail
