#include "conversation_disk.hpp"

#include <fmt/core.h>

#include "common/console.hpp"
#include "strata/core/error.hpp"
#include "strata/os/process.hpp"

namespace strata::app {
namespace {

namespace fs = std::filesystem;

/// Release 0.1.0 kept every conversation there unasked.
void tell_of_earlier_conversations() {
  const fs::path folder = auto_conversation_folder();
  std::error_code problem;
  for (fs::directory_iterator next(folder, problem), end; !problem && next != end; next.increment(problem))
    if (const fs::path kind = next->path().extension(); kind == ".session" || kind == ".notes")
      return note(fmt::format(
          "{} holds conversations from earlier runs, which this one does not use; delete it to remove them",
          folder.string()));
}

/// The user's cache comes first, since the system's temporary folder is often in RAM.
void open_temporary_disk(detail::prefix_cache_options& conversations) {
  const fs::path cache = detail::user_cache_folder();
  std::error_code none;
  std::string problem = "there is no temporary folder";
  for (const fs::path& folder : {cache.empty() ? cache : cache / "strata", fs::temp_directory_path(none)}) {
    if (folder.empty()) continue;
    try {
      conversations.folder = folder;
      conversations.disk = detail::open_disk_tier(conversations);
      return;
    } catch (const error& refusal) {
      problem = refusal.what();
    }
  }
  conversations.folder.clear();
  note("Warning: conversations are kept in RAM only: " + problem);
}

}  // namespace

void open_conversation_disk(server_options& options) {
  detail::prefix_cache_options& conversations = options.conversations;
  conversations.warn = [](const std::string& warning) { note("Warning: " + warning); };
  conversations.keeps_files = !conversations.folder.empty();
  if (conversations.keeps_files) {
    conversations.disk = detail::open_disk_tier(conversations);
    return note(fmt::format("Keeping conversations across restarts in {}",
                            fs::absolute(conversations.folder).string()));
  }
  tell_of_earlier_conversations();
  if (!options.given.contains("conversation-folder")) open_temporary_disk(conversations);
}

}  // namespace strata::app
