#include "strata/doctor/machine.hpp"

#include <algorithm>
#include <cmath>

#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"
#include "strata/doctor/estimate.hpp"
#include "strata/hub/resolve.hpp"
#include "strata/os/drive_probe.hpp"
#include "strata/os/memory.hpp"

namespace strata::detail::doctor {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr double nvidia_smi_timeout_seconds = 10;
constexpr int most_files = 5000;

/// Returns 0 for text that is not a number, such as "[N/A]".
double number_in(std::string_view text) {
  try {
    return parse_real(text, 0, 1e7);
  } catch (const usage_error&) {
    return 0;
  }
}

/// Returns nvidia-smi's output, or nothing if it is not installed. A faulty driver can make it hang, hence
/// the timeout.
std::string ask_nvidia_smi(const command& nvidia_smi) {
  std::string input;
  std::string output;
  try {
    child_process smi(nvidia_smi);
    const stopwatch watch;
    while (smi.exchange(input, output, 100ms))
      if (watch.seconds() > nvidia_smi_timeout_seconds || output.size() > mib) break;
    return output;
  } catch (const error&) {
    return {};
  }
}

std::vector<graphics_card> find_cards(const engine_options& options, const command& nvidia_smi) {
  if (options.device == device_kind::cpu) return {};
  std::vector<graphics_card> cards = read_nvidia_cards(ask_nvidia_smi(nvidia_smi));
  const bool has_driver = !cards.empty();
  for (graphics_card& card : graphics_cards())
    if (card.maker != card_maker::nvidia || !has_driver) cards.push_back(std::move(card));
  for (graphics_card& card : cards) card.vram = std::min(card.vram, options.vram_limit.value_or(card.vram));
  return cards;
}

/// Returns `path` or its nearest existing ancestor. The download folder does not exist before the first
/// download.
fs::path existing_part_of(const fs::path& path) {
  std::error_code ignored;
  fs::path part = fs::absolute(path, ignored);
  while (!fs::exists(part, ignored) && part.has_relative_path()) part = part.parent_path();
  return part;
}

/// Measures the read rate on the largest of the first `most_files` entries under `place`. Returns 0 if none
/// is large enough.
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
    return probe_drive(file(largest.path())).bytes_per_second;
  } catch (const std::runtime_error&) {
    return 0;
  }
}

drive examine_drive(const std::string& model, const hub_settings& hub) {
  const bool is_path = !model.empty() && !model.starts_with("hf:");
  std::error_code problem;
  if (is_path && !fs::exists(model, problem))
    fail("{} does not exist; name a model's file or a folder for models, or nothing", model);
  const fs::path place = is_path ? fs::path(model) : hub.downloads;
  const fs::path existing = existing_part_of(place);
  drive found{
      .folder = place.string(), .kind = kind_of_drive(existing), .measured_rate = measure_drive(place)};
  if (const fs::space_info space = fs::space(existing, problem); !problem) found.free_bytes = space.available;
  return found;
}

bool is_downloaded(const flash_next_file& file, hub_settings hub) {
  hub.offline = true;
  try {
    resolve_model(spec_of(file), {}, hub);
    return true;
  } catch (const error&) {
    return false;
  }
}

}  // namespace

std::vector<graphics_card> read_nvidia_cards(std::string_view csv) {
  std::vector<graphics_card> cards;
  for (const std::string_view line : split(csv, '\n')) {
    const std::vector<std::string_view> fields = split(line, ',');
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

machine examine(const std::string& model, const engine_options& options, const command& nvidia_smi) {
  const auto hub = hub_settings::from_environment();
  const std::uint64_t ram_limit = options.ram_limit.value_or(UINT64_MAX);
  machine found{.processor = processor_name(),
                .ram = std::min(total_memory(), ram_limit),
                .available_ram = std::min(available_memory(), ram_limit),
                .commit_left = commit_left(),
                .models = examine_drive(model, hub)};
  found.cards = find_cards(options, nvidia_smi);
  for (const flash_next_file& file : flash_next_files)
    if (is_downloaded(file, hub)) found.downloaded.emplace(file.quant);
  if (is_downloaded(flash_next_coder, hub)) found.downloaded.emplace(flash_next_coder.quant);
  return found;
}

}  // namespace strata::detail::doctor
