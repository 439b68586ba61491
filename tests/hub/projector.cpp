// Finding and downloading a model's vision tower.

#include "mock_hub.hpp"
#include "strata/hub/inventory.hpp"
#include "strata/model/description.hpp"

namespace strata::test {
namespace {

namespace fs = std::filesystem;
using detail::fetch;

fs::path copied(const char* data, const fs::path& to) {
  fs::create_directories(to.parent_path());
  fs::copy(data_path(data), to);
  return to;
}

fs::path add_model(const fs::path& to) { return copied("models/qwen4exp.gguf", to); }
fs::path add_tower(const fs::path& to) { return copied("vision/mmproj-qwen4exp.gguf", to); }

struct tower_search {
  fs::path file;  ///< Empty if none was found.
  std::string warnings;
};

tower_search search(const std::string& spec, const fs::path& model, const detail::hub_settings& settings = {},
                    bool asks_hub = false, fetch what = fetch::runnable) {
  tower_search found;
  const auto warn = [&](std::string_view line) { found.warnings += line; };
  found.file =
      detail::find_projector(spec, detail::describe_model(model, {}), asks_hub, {}, warn, settings, what)
          .value_or("");
  return found;
}

tower_search near(const fs::path& model) { return search(model.string(), model); }

tower_search from_hub(const mock_hub& hub, const std::string& spec, fetch what = fetch::runnable) {
  bool asked_hub = false;
  const fs::path model = detail::resolve_model(spec, {}, hub.settings, what, &asked_hub);
  return search(spec, model, hub.settings, asked_hub, what);
}

TEST_CASE("a tower is found beside its model, or above the folder of its quant") {
  const scratch_folder folder;
  const fs::path beside = add_model(folder / "m-Q8_0.gguf");
  CHECK(near(beside).file == "");
  add_tower(folder / "mmproj-F32.gguf");
  const fs::path tower = add_tower(folder / "mmproj-F16.gguf");
  CHECK(near(beside).file == tower);
  CHECK(near(add_model(folder / "UD-Q4_K_XL/m-UD-Q4_K_XL.gguf")).file == tower);
  CHECK(near(add_model(folder / "elsewhere/m-Q4_0.gguf")).file == "");
  CHECK(near(copied("models/qwen3.gguf", folder / "blind.gguf")).file == "");
}

TEST_CASE("of several models in a folder, each gets the tower that is named after it") {
  const scratch_folder folder;
  const fs::path base = add_model(folder / "Fox-7B-Q4_0.gguf"),
                 tuned = add_model(folder / "Fox-7B-Medic-Q8_0.gguf");
  const fs::path tuned_tower = add_tower(folder / "mmproj-Fox-7B-Medic-F16.gguf");
  CHECK(near(base).file == "");
  const fs::path base_tower = add_tower(folder / "Fox-7B.mmproj-Q8_0.gguf");
  CHECK(near(base).file == base_tower);
  CHECK(near(tuned).file == tuned_tower);
}

TEST_CASE("a damaged tower is passed over, and reported only if no other fits") {
  const scratch_folder folder;
  const fs::path model = add_model(folder / "m.gguf");
  write_file(folder / "mmproj-F16.gguf", "damaged");
  CHECK(near(model).file == "");
  CHECK(near(model).warnings.starts_with("Not seeing pictures with mmproj-F16.gguf: "));
  const fs::path tower = add_tower(folder / "mmproj-F32.gguf");
  CHECK(near(model).file == tower);
  CHECK(near(model).warnings == "");
}

TEST_CASE("one tower is downloaded with the model, serves every quant, and goes with the last") {
  const mock_hub hub;
  for (const char* name : {"Q4_0/m-Q4_0.gguf", "m-Q8_0.gguf"}) add_model(hub.repository() / name);
  hub.publish({"mmproj-BF16.gguf", "mmproj-F32.gguf"});
  const fs::path published = add_tower(hub.repository() / "mmproj-F16.gguf");

  CHECK(detail::model_file::open(from_hub(hub, "hf:o/r", fetch::headers).file).is_header_only());
  CHECK(detail::list_stored(hub.settings).items.empty());
  const fs::path tower = from_hub(hub, "hf:o/r:Q4_0").file;
  CHECK(read_file(tower) == read_file(published));
  CHECK(from_hub(hub, "hf:o/r:Q8_0").file == tower);
  CHECK(detail::list_stored(hub.settings).items.size() == 3);

  hub.misbehave("");
  CHECK(from_hub(hub, "hf:o/r:Q4_0").file == tower);
  CHECK(hub.requests("hub ") == 0);

  using names = std::vector<std::string>;
  CHECK(detail::remove_stored("hf:o/r:Q8_0", hub.settings).names == names{"hf:o/r:Q8_0"});
  CHECK(detail::remove_stored("hf:o/r", hub.settings).names ==
        names{"hf:o/r:Q4_0", "hf:o/r:mmproj-F16.gguf"});
  CHECK(detail::list_stored(hub.settings).items.empty());
}

TEST_CASE("a model that was cached without its tower says so, and does not ask the hub") {
  const mock_hub hub;
  add_model(hub.repository() / "m.gguf");
  add_tower(hub.repository() / "mmproj-F16.gguf");
  const fs::path model = hub.resolve("hf:o/r");
  hub.misbehave("");
  const tower_search cached = from_hub(hub, "hf:o/r");
  CHECK(cached.file == "");
  CHECK(cached.warnings.find("pull it again") != std::string::npos);
  CHECK(hub.requests("hub ") == 0);

  detail::hub_settings offline = hub.settings;
  offline.offline = true;
  CHECK(search("hf:o/r", model, offline, true).warnings.starts_with("Could not download the vision tower"));
  CHECK(search("hf:o/r", model, hub.settings, true).file == model.parent_path() / "mmproj-F16.gguf");
}

}  // namespace
}  // namespace strata::test
