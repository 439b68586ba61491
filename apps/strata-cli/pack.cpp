#include "strata/storage/pack.hpp"

#include "commands.hpp"
#include "common/model_setup.hpp"
#include "output.hpp"
#include "strata/core/fail.hpp"

namespace strata::app {

void run_pack(const arguments& args) {
  engine_options options = args.engine;
  options.window_rows = 1;  // A draft layer's experts stay in its own file, which may come and go.
  const found_model model(args.model, options);
  detail::expert_catalogue experts = model.description.experts;
  if (experts.empty()) detail::fail("{} has no routed experts; run it as it is", model.path.string());

  const std::filesystem::path beside = model.description.files.front()->shard(0).path().parent_path();
  const std::filesystem::path folder =
      std::filesystem::absolute(args.out.empty() ? beside / "." : std::filesystem::path(args.out))
          .lexically_normal();
  const std::uint64_t bytes = detail::write_pack(experts, folder, model.options.progress);
  const std::filesystem::path pack = folder / detail::pack_name;
  detail::open_pack(pack, experts);
  if (args.json) return print_json({{"path", pack.string()}, {"bytes", bytes}});
  print(pack.string() + '\n');
}

}  // namespace strata::app
