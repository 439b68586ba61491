#include "strata/serve/prefix_cache_disk.hpp"

#include <fmt/core.h>

#include "strata/core/error.hpp"
#include "strata/os/process.hpp"

namespace strata::detail::serve {
namespace {

namespace fs = std::filesystem;

/// Release 0.1.0 kept every conversation in the cache folder by default. If such files remain, tell the user.
void report_leftover_conversations(const log_callback& log) {
  const fs::path folder = auto_conversation_folder();
  std::error_code problem;
  for (fs::directory_iterator next(folder, problem), end; !problem && next != end; next.increment(problem))
    if (const fs::path kind = next->path().extension(); kind == ".session" || kind == ".notes")
      return log(fmt::format(
          "{} holds conversations from earlier runs, which this one does not use; delete it to remove them",
          folder.string()));
}

/// Tries the user's cache folder first, because the system's temporary folder is often in RAM.
void open_temporary_disk(prefix_cache_options& conversations, const log_callback& log) {
  const fs::path cache = user_cache_folder();
  std::error_code none;
  std::string problem = "there is no temporary folder";
  for (const fs::path& folder : {cache.empty() ? cache : cache / "strata", fs::temp_directory_path(none)}) {
    if (folder.empty()) continue;
    try {
      conversations.folder = folder;
      conversations.disk = open_disk_tier(conversations);
      return;
    } catch (const error& refusal) {
      problem = refusal.what();
    }
  }
  conversations.folder.clear();
  log("Warning: conversations are kept in RAM only: " + problem);
}

}  // namespace

std::filesystem::path auto_conversation_folder() {
  const std::filesystem::path cache = user_cache_folder();
  return cache.empty() ? cache : cache / "strata" / "conversations";
}

void open_prefix_cache_disk(prefix_cache_options& conversations, bool allow_temporary,
                            const log_callback& log) {
  conversations.warn = [log](const std::string& warning) { log("Warning: " + warning); };
  conversations.keeps_files = !conversations.folder.empty();
  if (conversations.keeps_files) {
    conversations.disk = open_disk_tier(conversations);
    return log(fmt::format("Keeping conversations across restarts in {}",
                           fs::absolute(conversations.folder).string()));
  }
  report_leftover_conversations(log);
  if (allow_temporary) open_temporary_disk(conversations, log);
}

}  // namespace strata::detail::serve
