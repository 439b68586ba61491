#pragma once

// The options that control how a model is loaded and run.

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

/// The built-in storage policies, which decide how expert weights get from the model's file into RAM.
enum class storage_kind { automatic, mmap, unbuffered, cached_overlapped, resident };

/// How rows of the n-gram embedding table are read from its file: by direct I/O or through a memory mapping.
enum class table_io { automatic, direct, mapped };

/// The GPU for one stage of a layer split. The same GPU may be listed for several stages.
struct card_choice {
  int index = 0;
  std::optional<std::uint64_t> vram_limit;  ///< In bytes. Unset: `engine_options::vram_limit`.
};

/// Pipelining of a single request over a layer split: whether the first stages start its next window of draft
/// tokens before the last stage has verified the current one.
enum class pipelining { automatic, off, on };

/// Called with the experts that one layer selected in a decode step, `top_k` for each token. A selection
/// that lossy routing skipped is given as the bitwise complement (~) of its expert index.
using routing_callback = std::function<void(int layer, std::span<const std::int32_t> selections, int top_k)>;

enum class device_kind {
  automatic,  ///< The build's GPU. If no card is named and none is usable, the CPU, with a warning.
  cpu,
};

/// How the host and the GPU synchronize during a decode step. Both modes give bit-identical results.
enum class step_mode {
  recorded,  ///< The step is one CUDA graph, whose kernels wait for the host where they must.
  /// No CUDA graph: the host waits for the GPU at each MoE layer, unless every expert is in VRAM. Slower,
  /// but suits profilers and unreliable drivers.
  segmented,
};

/// Whether the MTP draft layer's first norm covers all residual streams together or each stream separately.
/// Other engines disagree on this. It affects only how many drafts are accepted.
enum class draft_norm { all_streams, each_stream };

/// How to run a model. Only `routing`, `kv` and a `max_context` beyond the trained length are lossy. A
/// different `device`, or on a CPU a different `isa`, rounds differently. All other options leave the logits
/// bit-identical.
struct engine_options {
  device_kind device = device_kind::automatic;
  storage_kind storage = storage_kind::automatic;
  std::optional<routing::tunable> routing;  ///< Lossy routing for decode. Unset: exact routing.

  /// The most VRAM to use, in bytes, including the driver's own share. Unset: all but 700 MiB.
  std::optional<std::uint64_t> vram_limit;
  std::optional<std::uint64_t> ram_limit;
  /// Bytes of RAM for the experts that the storage policy keeps. Unset: as much as is available.
  std::optional<std::uint64_t> ram_budget;
  table_io ngram_io = table_io::automatic;
  /// The file that carries expert usage from one run to the next, so that the cache starts warm. Empty: none.
  std::filesystem::path expert_profile;

  /// One GPU for each stage. Empty: the GPU with the most VRAM. On the CPU back end, each entry is a stage
  /// with a memory limit of its own.
  std::vector<card_choice> cards;
  /// The first layer of each stage after the first. Empty: chosen from the GPUs' memory and speed.
  std::vector<int> layer_split;
  pipelining pipeline_windows = pipelining::automatic;
  int batch = 1;  ///< The most requests that decode in one batch. 0: chosen for the device.

  std::vector<int> cores;  ///< The logical CPUs for the threads. Empty: all that the process may use.
  int threads = 0;         ///< 0: one for each physical core.
  instruction_set isa = instruction_set::avx512;  ///< The newest CPU instruction set that may be used.

  /// The number of slots in the expert cache, summed over all layers. Unset: as many as fit in VRAM, and none
  /// on a CPU.
  std::optional<int> expert_cache;
  any_eviction_policy eviction;  ///< Decides which experts stay in that cache. Empty: the built-in policy.
  /// The fraction of expert cache misses that are copied to the GPU over PCIe. The CPU computes the rest.
  /// Unset: decided from measured costs.
  std::optional<double> pcie_fraction;
  /// Whether decode predicts each layer's experts one layer early, and prefetches those that are not cached.
  bool look_ahead = true;

  int max_context = 0;  ///< 0: as long as fits, up to the trained length.
  kv_format kv = kv_format::fp16;
  /// KV offload, for sparse attention only. The KV cache beyond this many positions is kept in RAM, behind a
  /// GPU cache of half as many positions. Unset: 32,768 if a full context would take most of the expert
  /// cache's VRAM and there is RAM to spare, and otherwise no offload.
  std::optional<int> kv_resident;
  /// The most tokens that prefill runs through a layer at once. 0: chosen for the device.
  int prompt_chunk = 0;

  /// Tokens verified per sequence in a decode step: its last token plus its drafts, from 1 to 8. 1 disables
  /// speculative decoding.
  int window_rows = 4;
  /// A separate GGUF file with the MTP draft layer. Empty: the model's own layer, if it has one.
  std::filesystem::path draft_file;
  draft_norm draft_norm_scope = draft_norm::all_streams;
  /// If the vocabulary has more tokens than this, each draft first narrows it to a shortlist, by a cheap pass
  /// over the signs of the output head's weights. 0: never.
  int draft_vocabulary = 65536;

  step_mode steps = step_mode::recorded;
  progress_callback progress;
  routing_callback on_routing;

  /// The model's vision tower, published as `mmproj-*.gguf`. Empty: none, so the model sees no pictures.
  std::filesystem::path mmproj_file;
  /// The most tokens that one picture may have, up to 16,384. 0: 1,024, or the file's own limit if lower.
  int image_tokens = 0;

  // For this project's server.
  /// Whether the experts' RAM budget leaves room for one full-length conversation in the prefix cache.
  bool detail_room_for_conversations = false;
  int detail_replicas = 1;  ///< The number of identical engines, including this one, that share the RAM.
  /// The size from which decode may divide an expert between the CPU and the GPU. A smaller one is not worth
  /// the further launch in each layer. Tests lower it.
  std::uint64_t detail_divisible_bytes = std::uint64_t{6} << 20;
};

}  // namespace strata
