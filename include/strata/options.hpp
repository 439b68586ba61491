#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "strata/core/instruction_set.hpp"
#include "strata/core/kv_format.hpp"
#include "strata/core/progress.hpp"
#include "strata/moe/eviction.hpp"
#include "strata/routing/lossy.hpp"

namespace strata {

enum class storage_kind { automatic, mmap, unbuffered, cached_overlapped, resident };

/// How rows of the n-gram table are read from their file.
enum class table_io { automatic, direct, mapped };

/// One stage of a layer split: a card, which may be listed more than once.
struct card_choice {
  int index = 0;
  std::optional<std::uint64_t> vram_limit;  ///< Unset: the engine's.
};

/// Whether the first stages of a split start a lone request's next window before the last has judged this
/// one.
enum class pipelining { automatic, off, on };

/// Hears the experts that a layer picked in a decode window, `per_row` for each row. A pick that routing
/// skipped is its complement (~).
using routing_callback =
    std::function<void(int layer, std::span<const std::int32_t> selections, int per_row)>;

enum class device_kind {
  automatic,  ///< The build's GPU. If no card is named and none can be used, the CPU, with a warning.
  cpu,
};

/// How the host and a GPU take turns in a decode step. Both give the same bits.
enum class step_mode {
  recorded,   ///< One captured graph, which waits for the host where it must.
  segmented,  ///< The host waits for the GPU at every layer. Slower; suits profilers and doubtful drivers.
};

/// What the draft layer's first norm spans. Engines disagree; it changes only how many drafts are accepted.
enum class draft_norm { all_streams, each_stream };

/// How to run a model. Only `routing`, `kv` and a `max_context` past the trained length are lossy. Another
/// `device`, or on a CPU another `isa`, rounds differently. Nothing else changes a bit of an answer.
struct engine_options {
  device_kind device = device_kind::automatic;
  storage_kind storage = storage_kind::automatic;
  std::optional<routing::tunable> routing;  ///< Unset: exact.

  std::optional<std::uint64_t>
      vram_limit;  ///< In bytes, the driver's share included. Unset: all but 700 MiB.
  std::optional<std::uint64_t> ram_limit;
  std::optional<std::uint64_t> ram_budget;  ///< For the experts that storage keeps. Unset: what there is.
  table_io ngram_io = table_io::automatic;
  /// Where the hot experts are remembered from one run to the next. Empty: nowhere.
  std::filesystem::path expert_profile;

  std::vector<card_choice> cards;  ///< Empty: the one with the most VRAM. On a CPU, each is a bounded tier.
  std::vector<int> layer_split;    ///< The first layer of each stage after the first. Empty: by the cards.
  pipelining pipeline_windows = pipelining::automatic;
  int batch = 1;  ///< Requests that decode together. 0: as many as suits the device.

  std::vector<int> cores;  ///< The logical CPUs for the threads. Empty: all that the process may use.
  int threads = 0;         ///< 0: one for each physical core.
  instruction_set isa = instruction_set::avx512;  ///< A cap.

  /// Experts kept in the fast tier, over all layers. Unset: all that fit in VRAM, and none on a CPU.
  std::optional<int> expert_cache;
  any_eviction_policy eviction;  ///< Decides which experts stay in that cache. Empty: the built-in policy.
  /// The share of misses that cross PCIe, the rest going to the CPU. Unset: by measured cost.
  std::optional<double> pcie_fraction;
  /// Whether decode guesses each layer's misses a layer early, and fetches them meanwhile.
  bool look_ahead = true;

  int max_context = 0;  ///< 0: the trained length, up to 32,768.
  kv_format kv = kv_format::fp16;
  /// With sparse attention, keys and values past so many positions lie in RAM, behind a cache of half as
  /// many. Unset: 32,768, if a full context would take most of the cache's room and RAM can spare it.
  std::optional<int> kv_resident;
  int prompt_chunk = 0;  ///< The most rows that a prompt reads at once. 0: as suits the device.

  int window_rows = 4;               ///< The last token and its drafts: 1 to 8. 1 means no drafts.
  std::filesystem::path draft_file;  ///< A sidecar with the MTP layer. Empty: the model's own, if it has one.
  draft_norm draft_norm_scope = draft_norm::all_streams;
  /// The draft layer guesses among so many of the lowest ids, and the conversation's own tokens. 0: among
  /// all.
  int draft_vocabulary = 65536;

  step_mode steps = step_mode::recorded;
  progress_callback progress;
  routing_callback on_routing;

  // For this project's server.
  bool detail_room_for_conversations = false;  ///< Experts leave RAM for a whole conversation.
  int detail_replicas = 1;                     ///< The engines like this one that share its RAM.
};

}  // namespace strata
