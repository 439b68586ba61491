#include "common/foreign_table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "strata/core/parse.hpp"
#include "strata/core/wording.hpp"
#include "strata/text/text_file.hpp"

namespace strata::app {
namespace {

using converted = std::optional<std::string>;

/// Niko1221/Strata's --mtp names a folder, usually called rt, which may have been deleted since. Ours names a
/// GGUF file.
converted if_draft_folder(const std::string& path) {
  std::error_code ignored;
  const std::filesystem::path place = std::filesystem::path(path).lexically_normal();
  const bool folder = std::filesystem::is_directory(place, ignored) || place.filename() == "rt";
  return folder ? converted(path) : std::nullopt;
}

/// Niko1221/Strata's --expert-profile is a read-only file that ships with it. Ours is rewritten by each run,
/// so we must not be given theirs.
converted if_their_profile(const std::string& path) {
  std::error_code ignored;
  const std::filesystem::path place = path;
  if (!std::filesystem::is_regular_file(place, ignored))
    return place.filename() == "expert-profile.bin" ? converted(path) : std::nullopt;
  std::string magic(4, '\0');
  std::ifstream(place, std::ios::binary).read(magic.data(), 4);
  return magic == "STRP" ? converted(path) : std::nullopt;
}

converted plus_one(const std::string& count) {
  return std::to_string(detail::parse_integer(count, 1, 1023) + 1);
}

converted if_automatic(const std::string& chunk) {
  return chunk.starts_with("auto") ? converted(chunk) : std::nullopt;
}

converted chunk_within_ours(const std::string& chunk) {
  return std::to_string(std::min<std::int64_t>(detail::parse_count(chunk, 1, 1 << 30), 8192));
}

converted drafts_plus_one(const std::string& drafts) {
  return std::to_string(std::min<std::int64_t>(detail::parse_integer(drafts, 0, 1 << 30) + 1, 8));
}

converted if_several(const std::string& list) {
  return list.find(',') != std::string::npos ? converted(list) : std::nullopt;
}

converted first_of_list(const std::string& list) { return std::string(detail::split(list, ',').front()); }

/// Turns llama.cpp's device names, such as CUDA0,CUDA1, into their numbers.
converted device_numbers(const std::string& devices) {
  std::string numbers;
  for (const std::string_view device : detail::split(devices, ',')) {
    const std::size_t digits = device.find_first_of("0123456789");
    if (digits == 0 || digits == std::string_view::npos) return std::nullopt;
    numbers.append(numbers.empty() ? "" : ",").append(device.substr(digits));
  }
  return numbers;
}

converted first_of_range(const std::string& range) { return std::string(detail::split(range, '-').front()); }

/// Makes a JSON list of one string. As in llama.cpp, the text may have escapes such as \n.
converted as_json_list(const std::string& text) {
  constexpr std::string_view letters = "nrt'\"\\", meanings = "\n\r\t'\"\\";
  std::string list = "[\"";
  for (std::size_t at = 0; at < text.size(); ++at) {
    char next = text[at];
    if (const std::size_t escape = letters.find(text[at + 1]); next == '\\' && escape != letters.npos) {
      next = meanings[escape];
      ++at;
    }
    const bool is_plain = static_cast<unsigned char>(next) >= ' ' && next != '"' && next != '\\';
    list += is_plain ? std::string{next} : fmt::format("\\u{:04x}", static_cast<int>(next));
  }
  return list + "\"]";
}

converted tokens_in_file(const std::string& path) {
  std::string text = detail::read_text_file(path);
  std::ranges::replace(text, ',', ' ');
  std::istringstream words(text);
  std::string tokens;
  for (std::string word; words >> word;) tokens += (tokens.empty() ? "" : ",") + word;
  return tokens;
}

constexpr std::string_view self_tuning = "is not needed: the cache and the miss planner tune themselves";
constexpr std::string_view one_kernel = "is not needed: each GPU has one set of kernels, chosen at start";
constexpr std::string_view by_default = "is not needed: that is the default here";

constexpr foreign_rule model_rules[] = {
    {"--native", "FILE", "model"},
    {"--pack", "FOLDER", "", "is not needed: the GGUF files are used in place, and the pack is left alone"},
    {"--ple-gguf --embd-gguf --native-head-gguf --native-dense-gguf", "FILE", "",
     "is not needed: every tensor comes from the model's own shards, which are found from the first"},
    {"--tokenizer", "FOLDER", "", "is not needed: the tokenizer is read from the GGUF file"},
    {"--mtp", "FOLDER", "",
     "names a private folder, which is left alone: the published sidecar is used instead", if_draft_folder,
     "if it is a folder"},
    {"--expert-profile", "FILE", "",
     "is left alone: expert usage is learnt at run time, and saved in the cache folder", if_their_profile,
     "if it is in their format"},
    {"--expert-profile-save --expert-profile-save-every", "VALUE", "",
     "is not needed: expert usage is learnt at run time, and saved in the cache folder"},
    {"exe lib_dirs backend hip_ordinal env_to_user STRATA_SYCL_BIN", "", "",
     "is not needed: the server and the engine are one program"},
    {"--serve", "", "", "is not needed: the server and the engine are one program"},
    {"--engine", "NAME", "", "is not needed: the server and the engine are one program"},
    {"log STRATA_DEBUG STRATA_REQUEST_LINES", "", "",
     "is not needed: the log goes to stderr, a line a request"},
    {"--vision images", "", "",
     "is not needed: the vision tower is found beside the model, or named by --mmproj"},
    {"--control-vector --control-vector-scaled --cvec-mode --cvec-dir experimental_speed_projection", "VALUE",
     "", "has no effect: control vectors are not supported"},
    {"--control-vector-layer-range", "FIRST LAST", "", "has no effect: control vectors are not supported"},
};

constexpr foreign_rule routing_rules[] = {
    {"STRATA_ROUTE_PRIOR STRATA_ROUTE_RESIDENT", "0", "", "is not needed: routing is exact unless asked"},
    {"STRATA_ROUTE_PRIOR", "BONUS", "routing+=prior:{}"},
    {"STRATA_ROUTE_RESIDENT", "MARGIN", "routing+=resident:{}"},
    {"STRATA_ROUTE_RESIDENT_RANKS", "FIRST-LAST", "routing+=resident-from:{}",
     "covers every rank from its first on", first_of_range, "as its first rank"},
    {"STRATA_ROUTE_RESIDENT_MTP", "", "", "is not needed: the draft layer is routed like the rest"},
    {"STRATA_ROUTE_TAIL_SKIP", "1|2|3|4|5|6|7|8|9", "routing+=tail-skip:{}"},
    {"STRATA_ROUTE_TAIL_SKIP", "OTHER", "", "is not needed: routing is exact unless asked"},
    {"STRATA_IQ_MT_MIN", "", "", "is not needed: answers repeat exactly, wherever an expert runs"},
};

constexpr foreign_rule storage_rules[] = {
    {"--mmap-experts", "", "storage=mmap"},
    {"--resident-experts --resident-cpu-experts", "", "storage=auto",
     "is not needed: RAM keeps as many experts as fit"},
    {"--resident-budget-gib", "N", "storage=auto ram-budget={}G"},
    {"--memory-limit-mib STRATA_MEMORY_LIMIT_MIB", "0", "", by_default},
    {"--memory-limit-mib STRATA_MEMORY_LIMIT_MIB", "N", "ram-limit={}M"},
    {"STRATA_UNBUFFERED_LOAD", "1", "storage=unbuffered"},
    {"STRATA_R6_FILE_READ_CACHE", "1", "storage=cached-overlapped"},
    {"STRATA_UNBUFFERED_LOAD STRATA_R6_FILE_READ_CACHE STRATA_PROMPT_DIRECT STRATA_PREFILL_DIRECT_RAM "
     "STRATA_MMAP_PREFETCH STRATA_STAGE_PIN STRATA_TEST_UNMAP_GGUF",
     "", "", "is not needed: --storage decides how experts are read, and by default picks for this PC"},
    {"--ple-io", "ram", "ple-io=mmap",
     "maps the table, so that the system keeps its rows in RAM as they are used"},
    {"--ple-row-cache --ple-inflight STRATA_PLE_PROBE", "N", "",
     "is not needed: --ple-io decides how the table is read, and by default picks for this PC"},
    {"--shared-expert-arena replica_shared_arena STRATA_REPLICA_SHARED_ARENA", "FILE", "",
     "is not needed: replicas share their experts in RAM"},
};

constexpr foreign_rule engine_rules[] = {
    {"--kv", "q4_0|k8v4", "kv=int8", "becomes int8, the smallest format here"},
    {"--kv-grow --no-kv-grow STRATA_KV_GROW", "", "", "is not needed: the KV cache takes VRAM as it grows"},
    {"--prefill", "AUTO", "", by_default, if_automatic, "if it is auto or auto:N"},
    {"--prefill", "N", "prompt-chunk", "", chunk_within_ours, "up to 8,192"},
    {"--short-read STRATA_PREFILL_LAYER_MAJOR STRATA_PREFILL_LM_TOKENS STRATA_PREFILL_CPU_SHARE "
     "STRATA_PREFILL_AUTO_MAX STRATA_SPLIT_RING STRATA_SPLIT_MTP_BATCH",
     "N", "", "is not needed: prefill is planned from the prompt's length and the free memory"},
    {"--pool-workers", "0", "", by_default},
    {"--pool-workers", "N", "threads", "", plus_one, "plus one, for the host thread"},
    {"--pool-tasks --pool-affinity --host-core replica_cpus", "VALUE", "",
     "is not needed: each thread has a core, and takes work as it is free"},
    {"--adapt-every --adapt-swaps --adapt-decay --adapt-min-gain --adapt-async STRATA_PCIE_FRAC_DEFAULT "
     "STRATA_LOOKAHEAD_STATS strata_tune",
     "VALUE", "", self_tuning},
    {"--expert-cache-per-layer --calibrate", "", "", self_tuning},
    {"--spec", "0", "spec=1"},
    {"--spec-min-p --suffix-draft --lookup-chain --lookup-chain-min --mtp-max-t", "N", "",
     "is not needed: the number of draft tokens follows their measured acceptance and cost"},
    {"--mtp-hnorm", "pooled", "mtp-norm=all-streams"},
    {"--mtp-hnorm", "stream", "mtp-norm=each-stream"},
    {"--mtp-draft-vocab --mtp-q4 draft_vocab", "VALUE", "",
     "is not needed: drafts are drawn from the whole vocabulary; see --mtp-vocab"},
    {"STRATA_HEAD_MIX_MULTI STRATA_ONE_TOKEN_COMMIT STRATA_MMQ_RESIDENT_SORT_NE STRATA_GDN_HEAD "
     "STRATA_GDN_PP "
     "STRATA_GDN_CONVL2 STRATA_GDN_NOY STRATA_CVEC_FUSE STRATA_GFX12_DEFAULTS STRATA_PF_FUSED "
     "STRATA_GFX906_ATTN_QUERY_SWIZZLE STRATA_GFX906_ATTN_REDUCE12",
     "", "", one_kernel},
    {"STRATA_VERIFY_STEPPED", "1", "steps=segmented"},
    {"STRATA_PF_XMX STRATA_VERIFY_STEPPED STRATA_SYCL_A770_FAST STRATA_DOORBELL_CHECK STRATA_VERIFY_NO_HOST",
     "", "", "is not needed: an Arc has one set of kernels, and its steps are always segmented"},
    {"--greedy", "", "temperature=0"},
    {"--max-new max_tokens", "N", "max-new|max-tokens"},
    {"--tokens-file", "FILE", "tokens", "", tokens_in_file, "as the ids in that file"},
    {"--stats", "", "", "is not needed: timings are always reported, and strata-cli bench says more"},
    {"STRATA_DUMP_FIRST_LOGITS", "", "", "is not needed: strata-cli logits writes them"},
};

constexpr foreign_rule card_rules[] = {
    {"--gpu", "LIST", "gpus CUDA_DEVICE_ORDER=PCI_BUS_ID"},
    {"gpu_order", "", "",
     "has no effect: an automatic split chooses which GPU goes last; --layer-split keeps your order"},
    {"--pipeline-windows", "0|1", "pipeline-windows=off"},
    {"--pipeline-windows", "2", "pipeline-windows=on"},
    {"--batch --parallel", "0", "batch=1"},
    {"--slots", "2|3|4|5|6|7|8", "batch"},
    {"--batch-groups", "N", "", "is not needed: the scheduler forms each batch"},
    {"--batch-mtp STRATA_BATCH_MTP STRATA_PARALLEL_SOLO replica_load_tokens", "", "",
     "is not needed: the scheduler forms each batch"},
    {"--peer-device --peer-reserve-mib --peer-slots --split-device --expert-cache-device1 "
     "--expert-cache-device2 "
     "--expert-cache-device3 --vram-reserve-later-mib",
     "VALUE", "", "has no effect: list every GPU in --gpus, each with its limit if you wish, as in 0,1:8G"},
    {"--remote-expert-opt --trim-stage-weights --split-skip-if-fits STRATA_STAGE_TRIM", "", "",
     "is not needed: each GPU in --gpus holds only its own layers"},
};

constexpr foreign_rule server_rules[] = {
    {"lazy_load", "", "lazy"},
    {"reasoning_loop_recovery", "stop|recover", "reasoning-loop-recovery=on"},
    {"idle_unload_s", "", "idle-unload"},
    {"open_browser", "", "open"},
    {"mcp_servers mcpServers", "", "mcp-config"},
    {"STRATA_MAX_BODY_MIB", "0", "", by_default},
    {"STRATA_MAX_BODY_MIB", "N", "max-body={}M"},
    {"--session-min-free-mib", "N", "min-free-disk={}M"},
    {"--prompt-cache", "0", "conversation-cache-mib=0 conversation-folder=none"},
    {"--prompt-cache --prompt-cache-every --prompt-cache-root --conversation-cache-slots --turn-token "
     "--tail-role-token",
     "N", "", "is not needed: every message gets a checkpoint, within --conversation-cache-mib"},
    {"--prompt-cache-tail --session-save-reclaim", "", "",
     "is not needed: checkpoints are made at every message, and thinned when RAM is short"},
    {"--api-monitor", "", "", "is not needed: the web app's monitor lists recent requests"},
    {"tool_call_recovery reasoning_close_retry", "", "",
     "is not needed: malformed calls are always recovered"},
    {"--vram-elastic vram_segment_mib", "", "", "is not needed: POST /v1/vram is always available"},
    {"engine_silence_s STRATA_START_RETRIES", "", "",
     "is not needed: each step has a deadline, and a failed engine is loaded again"},
};

constexpr std::string_view tower_device = "has no effect: the vision tower runs where the model does";
constexpr std::string_view drafts_by_default = "is not needed: speculative decoding is on, and tunes itself";
constexpr std::string_view no_shift =
    "has no effect: a reply ends when the context is full, and a longer prompt is refused";
constexpr std::string_view paged_kv = "is not needed: all requests share one paged KV cache";
constexpr std::string_view storage_decides =
    "is not needed: --storage decides how experts are read, and by default picks for this PC";
constexpr std::string_view own_template =
    "has no effect: the model's Jinja template is used, or a file that --chat-template names";
constexpr std::string_view prefix_cache_on = "is not needed: the prefix cache is always on";
constexpr std::string_view own_origins = "has no effect: list each origin in full in --cors-origins";
constexpr std::string_view mcp_tools = "has no effect: the web chat takes its tools from --mcp-config";
constexpr std::string_view own_web_app = "has no effect: the server always has its own web app";
constexpr std::string_view one_log = "has no effect: the log goes to stderr, a line a request";
constexpr std::string_view not_offered = "has no effect: there is no such setting here";

/// The variables whose names, after LLAMA_ARG_, are not those of their flags.
constexpr std::pair<std::string_view, std::string_view> llama_variable_flags[] = {
    {"batch", "batch-size"},
    {"ubatch", "ubatch-size"},
    {"n-parallel", "parallel"},
    {"rope-scaling-type", "rope-scaling"},
    {"think", "reasoning-format"},
    {"think-budget", "reasoning-budget"},
    {"think-budget-message", "reasoning-budget-message"},
    {"endpoint-metrics", "metrics"},
    {"endpoint-props", "props"},
    {"endpoint-slots", "slots"},
    {"static-path", "path"},
    {"checkpoint-min-spacing-nt", "checkpoint-min-step"},
    {"spec-draft-hf-repo", "spec-draft-hf"},
    {"spec-draft-cache-type-k", "spec-draft-type-k"},
    {"spec-draft-cache-type-v", "spec-draft-type-v"},
};

constexpr foreign_rule llama_rules[] = {
    {"-m", "FILE", "model"},
    {"-hf -hfr --hf-repo", "REPO", "model=hf:{}"},
    {"-hff --hf-file", "NAME", "model=hf::{}", "", nullptr,
     "with the repository of `-hf` between the colons"},
    {"-hft --hf-token", "TOKEN", "HF_TOKEN={}"},
    {"--offline", "", "HF_HUB_OFFLINE=1"},
    {"-mu --model-url -dr --docker-repo", "PLACE", "", "is refused: download the file first, or use -hf"},
    {"--fim-qwen-1.5b-default --fim-qwen-3b-default --fim-qwen-7b-default --fim-qwen-7b-spec "
     "--fim-qwen-14b-spec --fim-qwen-30b-default --gpt-oss-20b-default --gpt-oss-120b-default",
     "", "", "is refused: name the model with -hf, and the port with --port"},
    {"-cl --cache-list", "", "", "is refused: use strata-cli list"},
    {"--list-devices", "", "", "is refused: use strata-cli doctor"},
    {"--models-preset", "FILE", "",
     "is refused: list the models in --models or --models-dir, and their options as flags"},
    {"--models-autoload", "", "", by_default},
    {"--no-models-autoload", "", "", "has no effect: a request always loads the model that it names"},
    {"--lora --lora-scaled", "FILE", "",
     "is refused: adapters are not supported; merge it into the model first"},
    {"--override-kv", "VALUE", "", "has no effect: the GGUF's own keys are used"},
    {"-mm", "FILE", "mmproj"},
    {"--no-mmproj --no-mmproj-auto", "", "mmproj=none"},
    {"--mmproj-auto", "", "",
     "is not needed: the vision tower is found beside the model, or downloaded with it"},
    {"-mmu --mmproj-url", "URL", "", "has no effect: download the file, and give it with --mmproj"},
    {"-mmdev --mmproj-device", "VALUE", "", tower_device},
    {"--mmproj-offload --no-mmproj-offload", "", "", tower_device},
    {"--image-max-tokens", "-1|0", "", "is not needed: by default a picture has at most 1,024 tokens"},
    {"--image-min-tokens", "N", "", "has no effect: a small picture is enlarged to 64 tokens"},
    {"--media-path", "FOLDER", "",
     "has no effect: the server reads no file for a request; send pictures as data"},
    {"--embedding --embeddings --rerank --reranking", "", "",
     "is not needed: a model whose GGUF has a pooling type is served that way"},
    {"--pooling --embd-normalize", "VALUE", "", "has no effect: the GGUF's own pooling type is used"},
    {"--spec-type", "none", "spec=1"},
    {"--spec-draft-n-max --draft --draft-n --draft-max", "N", "spec", "", drafts_plus_one,
     "plus one, up to 8"},
    {"--spec-type --spec-draft-n-min --draft-min --draft-n-min --spec-draft-p-min --draft-p-min "
     "--spec-draft-p-split "
     "--draft-p-split --spec-ngram-mod-n-min --spec-ngram-mod-n-max --spec-ngram-mod-n-match "
     "--spec-ngram-size-n "
     "--spec-ngram-simple-size-n --spec-ngram-simple-size-m --spec-ngram-simple-min-hits "
     "--spec-ngram-map-k-size-n --spec-ngram-map-k-size-m --spec-ngram-map-k-min-hits "
     "--spec-ngram-map-k4v-size-n --spec-ngram-map-k4v-size-m --spec-ngram-map-k4v-min-hits "
     "--spec-ngram-min-hits --spec-ngram-size-m -lcs --lookup-cache-static -lcd --lookup-cache-dynamic",
     "VALUE", "", drafts_by_default},
    {"--spec-default", "", "", drafts_by_default},
    {"-hfd -hfrd --spec-draft-hf --hf-repo-draft -ngld --spec-draft-ngl --gpu-layers-draft "
     "--n-gpu-layers-draft -devd "
     "--spec-draft-device --device-draft -ctkd --spec-draft-type-k --cache-type-k-draft -ctvd "
     "--spec-draft-type-v "
     "--cache-type-v-draft -td --spec-draft-threads --threads-draft -cd --ctx-size-draft -tbd "
     "--spec-draft-threads-batch --threads-batch-draft -otd --spec-draft-override-tensor "
     "--override-tensor-draft -ncmoed --spec-draft-n-cpu-moe --n-cpu-moe-draft",
     "VALUE", "", "has no effect: there is no separate draft model"},
    {"-cmoed --spec-draft-cpu-moe --cpu-moe-draft", "", "",
     "has no effect: there is no separate draft model"},
    {"-md --model-draft --spec-draft-model", "FILE", "mtp"},
    {"-c --ctx-size", "0", "", "is not needed: the default is as long as fits, up to the trained length"},
    {"-c --ctx-size", "N", "max-context"},
    {"--rope-scaling --rope-scale --yarn-orig-ctx", "VALUE", "",
     "is not needed: YaRN starts when --max-context passes the trained length"},
    {"--rope-freq-base --rope-freq-scale --yarn-ext-factor --yarn-attn-factor --yarn-beta-slow "
     "--yarn-beta-fast",
     "X", "", "has no effect: the GGUF's own RoPE settings are used"},
    {"--kv-unified-per-slot", "N", "max-context"},
    {"--no-context-shift", "", "", "is not needed: the context is never shifted"},
    {"--context-shift", "", "", no_shift},
    {"--keep", "N", "", no_shift},
    {"-kvu --kv-unified -no-kvu --no-kv-unified --swa-full", "", "", paged_kv},
    {"-dt --defrag-thold", "X", "", paged_kv},
    {"-kvo --kv-offload", "", "", by_default},
    {"-nkvo --no-kv-offload", "", "", "has no effect: see --kv-resident"},
    {"--parallel -np", "-1", "batch=auto"},
    {"--parallel -np", "N", "batch"},
    {"-t --threads", "0|-1", "", by_default},
    {"-t", "N", "threads"},
    {"-ngl --gpu-layers --n-gpu-layers", "0", "device=cpu"},
    {"-ngl --gpu-layers --n-gpu-layers -ncmoe --n-cpu-moe -ot --override-tensor -fit --fit", "VALUE", "",
     "is not needed: dense weights go to the GPU, and experts fill the rest of its VRAM"},
    {"-cmoe --cpu-moe", "", "",
     "is not needed: dense weights go to the GPU, and experts fill the rest of its VRAM"},
    {"-ncffn --n-cpu-ffn --moe-cache-mib -fitc --fit-ctx", "N", "",
     "has no effect: see --vram-limit and --expert-cache"},
    {"-fitt --fit-target --models-memory-margin", "MIB", "vram-reserve-mib", "", first_of_list,
     "the first, if it is a list"},
    {"-dev --device", "none", "device=cpu"},
    {"-dev --device", "DEVICES", "gpus", "", device_numbers,
     "the numbers, if it is a list such as CUDA0,CUDA1"},
    {"--rpc", "SERVERS", "", "is refused: a model runs on one machine; leave it out"},
    {"-C --cpu-mask -Cr --cpu-range --cpu-strict -Cb --cpu-mask-batch -Crb --cpu-range-batch "
     "--cpu-strict-batch --prio "
     "--prio-batch --poll --poll-batch --numa",
     "VALUE", "", "has no effect: the threads use the cores that the process may use; see --threads"},
    {"--repack -nr --no-repack --no-host --op-offload --no-op-offload -bs --backend-sampling", "", "",
     "is not needed: the engine chooses its own layouts and buffers"},
    {"-mg --main-gpu", "N", "gpus"},
    {"-sm --split-mode -ts --tensor-split", "VALUE", "", "has no effect: see --gpus and --layer-split"},
    {"-ctk -ctv --cache-type-k --cache-type-v", "f16|bf16|f32", "kv=fp16"},
    {"-ctk -ctv --cache-type-k --cache-type-v", "q8_0", "kv=int8"},
    {"-ctk -ctv --cache-type-k --cache-type-v", "OTHER", "kv=int8", "becomes int8, the smallest format here"},
    {"-ub --ubatch-size", "N", "prompt-chunk", "", chunk_within_ours, "up to 8,192"},
    {"-b --batch-size -tb --threads-batch", "N", "", "is not needed: see --prompt-chunk and --threads"},
    {"--no-mmap --mlock", "", "storage=resident"},
    {"-lm --load-mode", "none|mlock|mmap+mlock", "storage=resident"},
    {"-lm --load-mode", "mmap", "storage=mmap"},
    {"-lm --load-mode -lzm --lazy-mode", "MODE", "", storage_decides},
    {"--mmap -dio --direct-io -ndio --no-direct-io", "", "", storage_decides},
    {"-fa --flash-attn", "[MODE]", "", one_kernel},
    {"--jinja", "", "", "is not needed: the model's Jinja template is always used"},
    {"--chat-template-file", "FILE", "chat-template"},
    {"--no-jinja", "", "", own_template},
    {"--chat-template", "chatml|llama2|llama3|phi3|phi4|gemma|granite|deepseek3|mistral-v7|zephyr", "",
     own_template},
    {"-a --alias", "NAMES", "aliases", "", if_several, "if there are several"},
    {"-a --alias", "NAME", "model-name"},
    {"-cram --cache-ram", "-1", "", "has no effect: give --conversation-cache-mib a size"},
    {"-cram --cache-ram", "N", "conversation-cache-mib"},
    {"--metrics -cb --cont-batching --no-warmup --cache-prompt --prefill-assistant --ui --webui", "", "",
     by_default},
    {"-nocb --no-cont-batching", "", "batch=1"},
    {"--no-cache-prompt", "", "conversation-cache-mib=0 conversation-folder=none"},
    {"--cache-reuse -sps --slot-prompt-similarity -ctxcp --ctx-checkpoints --swa-checkpoints -cms "
     "--checkpoint-min-step -cpent --checkpoint-every-n-tokens",
     "N", "", prefix_cache_on},
    {"--cache-idle-slots --no-cache-idle-slots", "", "", prefix_cache_on},
    {"--sleep-idle-seconds", "-1", "", by_default},
    {"--sleep-idle-seconds", "SECONDS", "idle-unload"},
    {"-to --timeout", "SECONDS", "stall-timeout"},
    {"--sse-ping-interval", "-1", "", "has no effect: give --keep-alive a long interval"},
    {"--sse-ping-interval", "SECONDS", "keep-alive"},
    {"--threads-http", "N", "", "is not needed: a waiting request takes no thread"},
    {"--ssl-key-file --ssl-cert-file", "FILE", "",
     "is refused: there is no TLS; put a reverse proxy in front"},
    {"--api-prefix", "PREFIX", "",
     "is refused: the routes are at the root; add the prefix in a reverse proxy"},
    {"--cors-origins", "localhost", "", own_origins},
    {"--cors-methods --cors-headers", "LIST", "", own_origins},
    {"--cors-credentials --no-cors-credentials", "", "", own_origins},
    {"--mcp-servers-config", "FILE", "mcp-config"},
    {"--mcp-servers-json --tools --tools-runtime", "VALUE", "", mcp_tools},
    {"-ag --agent -no-ag --no-agent --ui-mcp-proxy --webui-mcp-proxy --no-ui-mcp-proxy "
     "--no-webui-mcp-proxy",
     "", "", mcp_tools},
    {"--no-webui --no-ui", "", "", own_web_app},
    {"--path --ui-config --webui-config --ui-config-file --webui-config-file", "VALUE", "", own_web_app},
    {"--props", "", "", "has no effect: POST /settings changes the defaults"},
    {"--no-slots", "", "", "has no effect: /slots is always served, and shows no text"},
    {"--reasoning-budget", "-1", "", by_default},
    {"--reasoning-budget", "0", "reasoning-effort=none"},
    {"--reasoning-budget", "N", "reasoning-budget-tokens"},
    {"-rea --reasoning", "off|false|0", "reasoning-effort=none"},
    {"-rea --reasoning", "[MODE]", "",
     "has no effect: the template decides unless --reasoning-effort is given"},
    {"--reasoning-effort", "default", "", by_default},
    {"--reasoning-budget-message", "TEXT", "", "has no effect: the words that end the thinking are fixed"},
    {"--reasoning-preserve --no-reasoning-preserve", "", "",
     "has no effect: set the template's own variable in --chat-template-kwargs"},
    {"--reasoning-format", "FORMAT", "",
     "has no effect: thinking is always returned separately from the answer"},
    {"-v --verbose --log-verbose --log-disable --log-prefix --no-log-prefix --log-timestamps "
     "--no-log-timestamps --log-jsonl --no-log-jsonl --perf --no-perf",
     "", "", one_log},
    {"-lv --verbosity --log-verbosity --log-file", "VALUE", "", one_log},
    {"--log-colors", "[MODE]", "", one_log},
    {"--warmup --check-tensors --reuse-port -e --escape --no-escape -sp --special --spm-infill "
     "--no-prefill-assistant --skip-chat-parsing --no-skip-chat-parsing",
     "", "", not_offered},
    {"--tags", "LIST", "", not_offered},
    {"--slots", "[N]", "", by_default},
    {"-p", "TEXT", "prompt"},
    {"-f --file", "FILE", "prompt-file"},
    {"-sys --system-prompt", "TEXT", "system"},
    {"-n --predict --n-predict", "-1|-2", "", by_default},
    {"-n --predict --n-predict", "N", "max-new|max-tokens"},
    {"-s --seed", "-1", "", by_default},
    {"-s", "N", "seed"},
    {"--temp", "T", "temperature"},
    {"--repeat-penalty", "X", "repetition-penalty"},
    {"--repeat-last-n penalty_last_n", "N", "penalty-last-n|penalty-window"},
    {"--typical", "P", "typical-p"},
    {"--dry-sequence-breaker", "none", "dry-sequence-breakers=[]"},
    {"--dry-sequence-breaker", "TEXT", "dry-sequence-breakers+={}", "", as_json_list,
     "as a JSON list, to which each use adds"},
    {"--samplers --sampler-seq --sampling-seq", "ORDER", "", "has no effect: the samplers run in one order"},
    {"--top-nsigma --top-n-sigma --dynatemp-range --dynatemp-exp --mirostat --mirostat-lr --mirostat-ent "
     "--adaptive-target --adaptive-decay",
     "VALUE", "", not_offered},
    {"-l --logit-bias --grammar --grammar-file -j --json-schema -jf --json-schema-file -r --reverse-prompt",
     "VALUE", "", "has no effect: send it with each request"},
    {"--ignore-eos", "", "", "has no effect: send it with each request"},
    {"-h --usage", "", "help"},
};

constexpr foreign_section sections[] = {
    {"Model files", model_rules}, {"Routing", routing_rules},       {"Storage", storage_rules},
    {"Engine", engine_rules},     {"GPUs and batches", card_rules}, {"Server", server_rules},
    {"llama.cpp", llama_rules},
};

}  // namespace

std::span<const foreign_section> foreign_table() { return sections; }

std::string flag_of_llama_variable(std::string_view variable) {
  constexpr std::string_view prefix = "LLAMA_ARG_";
  if (variable == "LLAMA_API_KEY") return "api-key";
  if (!variable.starts_with(prefix)) return "";
  std::string name = detail::lower_case(variable.substr(prefix.size()));
  std::ranges::replace(name, '_', '-');
  for (const auto& [irregular, flag] : llama_variable_flags)
    if (name == irregular) return std::string(flag);
  return name;
}

}  // namespace strata::app
