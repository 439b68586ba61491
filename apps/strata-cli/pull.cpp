// pull: downloads a model, its draft layer and its vision tower, so that later runs work offline.

#include "commands.hpp"
#include "common/console.hpp"
#include "output.hpp"
#include "strata/hub/resolve.hpp"

namespace strata::app {

void run_pull(const arguments& args) {
  const std::filesystem::path model = detail::pull_model(args.model, progress_bar());
  const bool seeks_draft_layer = args.engine.window_rows > 1 && args.engine.draft_file.empty();
  const auto draft_layer =
      seeks_draft_layer ? detail::pull_draft_layer(args.model, model, progress_bar(), note) : std::nullopt;
  const auto tower = args.engine.mmproj_file.empty()
                         ? detail::pull_projector(args.model, model, progress_bar(), note)
                         : std::nullopt;
  if (!args.json) return print(model.string() + '\n');
  print_json({{"path", model.string()},
              {"draft_layer", draft_layer ? json(draft_layer->string()) : json()},
              {"mmproj", tower ? json(tower->string()) : json()}});
}

}  // namespace strata::app
