#include <algorithm>
#include <cmath>

#include "cpu/backend.hpp"
#include "doctor/estimate.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"
#include "strata/hub/resolve.hpp"
#include "strata/os/child_process.hpp"
#include "strata/os/drive_probe.hpp"
#include "strata/os/memory.hpp"
#include "strata/runtime/plan/bandwidths.hpp"

namespace strata::app::doctor {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using detail::gib;
using detail::mib;

constexpr double driver_patience_seconds = 10;
constexpr int most_files = 5000;

/// Zero for "[N/A]" and its like.
double number_in(std::string_view text) {
  try {
    return detail::parse_real(text, 0, 1e7);
  } catch (const usage_error&) {
    return 0;
  }
}

/// Empty if there is no nvidia-smi. A driver in trouble can make it hang.
std::string ask_nvidia_smi() {
  std::string input;
  std::string output;
  try {
    detail::child_process smi(
        {{"nvidia-smi", fmt::format("--query-gpu={}", nvidia_query), "--format=csv,noheader,nounits"}});
    const detail::stopwatch watch;
    while (smi.exchange(input, output, 100ms))
      if (watch.seconds() > driver_patience_seconds || output.size() > mib) break;
    return output;
  } catch (const error&) {
    return {};
  }
}

std::vector<graphics_card> find_cards(const engine_options& options) {
  if (options.device == device_kind::cpu) return {};
  std::vector<graphics_card> cards = read_nvidia_cards(ask_nvidia_smi());
  const bool has_driver = !cards.empty();
  for (graphics_card& card : detail::graphics_cards())
    if (card.maker != card_maker::nvidia || !has_driver) cards.push_back(std::move(card));
  for (graphics_card& card : cards) card.vram = std::min(card.vram, options.vram_limit.value_or(card.vram));
  return cards;
}

/// Or its nearest ancestor, since the downloads' folder is made by the first download.
fs::path existing_part_of(const fs::path& path) {
  std::error_code ignored;
  fs::path part = fs::absolute(path, ignored);
  while (!fs::exists(part, ignored) && part.has_relative_path()) part = part.parent_path();
  return part;
}

/// Zero if there is no file large enough, among the first thousands under `place`, to tell.
double measure_drive(const fs::path& place) {
  try {
    fs::directory_entry largest(place);
    if (largest.is_directory()) {
      int seen = 0;
      for (const fs::directory_entry& entry : fs::recursive_directory_iterator(place)) {
        if (entry.is_regular_file() && (largest.is_directory() || entry.file_size() > largest.file_size()))
          largest = entry;
        if (++seen == most_files) break;
      }
    }
    return detail::probe_drive(detail::file(largest.path())).bytes_per_second;
  } catch (const std::runtime_error&) {
    return 0;
  }
}

drive examine_drive(const std::string& model, const detail::hub_settings& hub) {
  const bool is_path = !model.empty() && !model.starts_with("hf:");
  std::error_code problem;
  if (is_path && !fs::exists(model, problem))
    detail::fail("{} does not exist; name a model's file or a folder for models, or nothing", model);
  const fs::path place = is_path ? fs::path(model) : hub.downloads;
  const fs::path existing = existing_part_of(place);
  drive found{.folder = place.string(),
              .kind = detail::kind_of_drive(existing),
              .measured_rate = measure_drive(place)};
  if (const fs::space_info space = fs::space(existing, problem); !problem) found.free_bytes = space.available;
  return found;
}

bool is_downloaded(const flash_next_file& file, detail::hub_settings hub) {
  hub.offline = true;
  try {
    detail::resolve_model(spec_of(file), {}, hub);
    return true;
  } catch (const error&) {
    return false;
  }
}

}  // namespace

std::vector<graphics_card> read_nvidia_cards(std::string_view csv) {
  std::vector<graphics_card> cards;
  for (const std::string_view line : detail::split(csv, '\n')) {
    const std::vector<std::string_view> fields = detail::split(line, ',');
    if (fields.size() < 6 || number_in(fields[1]) == 0) continue;
    cards.push_back({.maker = card_maker::nvidia,
                     .name = std::string(fields[5]),
                     .driver = std::string(fields[0]),
                     .vram = static_cast<std::uint64_t>(number_in(fields[2])) * mib,
                     .generation = static_cast<int>(number_in(fields[3])),
                     .lanes = static_cast<int>(number_in(fields[4])),
                     .capability = static_cast<int>(std::lround(10 * number_in(fields[1])))});
  }
  return cards;
}

machine examine(const std::string& model, const engine_options& options) {
  const auto hub = detail::hub_settings::from_environment();
  const std::uint64_t ram_limit = options.ram_limit.value_or(UINT64_MAX);
  machine found{.backend = STRATA_BACKEND,
                .processor = detail::processor_name(),
                .ram = std::min(detail::total_memory(), ram_limit),
                .available_ram = std::min(detail::available_memory(), ram_limit),
                .commit_left = detail::commit_left(),
                .models = examine_drive(model, hub)};
#ifdef STRATA_CUDA_13
  found.least_nvidia_driver = 580;
#endif
  found.cards = find_cards(options);
  for (const flash_next_file& file : flash_next_files)
    if (is_downloaded(file, hub)) found.downloaded.emplace(file.quant);

  detail::cpu::backend host({.threads = options.threads, .isa = options.isa});
  found.cores = host.info().threads;
  found.isa = host.info().isa;
  if (found.available_ram > gib) found.ram_rate = detail::measure_bandwidths(host).host;
  return found;
}

}  // namespace strata::app::doctor
