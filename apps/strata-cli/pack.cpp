// pack: writes a copy of the experts in which each is contiguous, so that one disk read fetches it.

#include "strata/storage/pack.hpp"

#include "commands.hpp"
#include "common/find_model.hpp"
#include "output.hpp"
#include "strata/core/fail.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::app {
namespace {

namespace fs = std::filesystem;

/// Leaves no lock file behind in the user's model folder, unless another process is now writing the pack.
void remove_lock_of(const fs::path& pack) {
  std::error_code ignored;
  if (!fs::exists(detail::staged_file::temporary_name(pack), ignored))
    fs::remove(fs::path(pack) += ".lock", ignored);
}

}  // namespace

void run_pack(const arguments& args) {
  engine_options options = args.engine;
  // Leaves out the draft layer's experts, since its file may be added or removed later.
  options.window_rows = 1;
  const found_model model = find_model(args.model, options);
  detail::expert_catalogue experts = model.description.experts;
  if (experts.empty()) detail::fail("{} has no routed experts; run it as it is", model.path.string());

  const fs::path folder = fs::absolute(model.description.files.front()->shard(0).path()).parent_path();
  const std::uint64_t bytes = detail::write_pack(experts, folder, model.options.progress);
  const fs::path pack = folder / detail::pack_name;
  detail::open_pack(pack, experts);
  remove_lock_of(pack);
  if (args.json) return print_json({{"path", pack.string()}, {"bytes", bytes}});
  print(pack.string() + '\n');
}

}  // namespace strata::app
