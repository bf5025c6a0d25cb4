#include "harness/runs/line_formats.h"

namespace ulpgate::runs {
namespace {

// Megatron's numbers are followed by a bar, which tells a whole one from one that a scheduler cut.
constexpr Patterns megatron_step = {"iteration #/"};
constexpr Patterns megatron_ms = {"(ms): # |"};
constexpr Patterns megatron_loss = {"lm loss: # |", "lm-loss: # |", "| loss: # |"};
constexpr Patterns megatron_skipped = {"skipped iterations: # |"};
constexpr Patterns mllog_step = {R"("samples_count": #)", R"("step_num": #)", R"("epoch_num": #)"};

constexpr auto formats = std::to_array<LineFormat>({
    {.format = "gpt_neox",
     .markers = {"samples/sec:", "elapsed time per iteration"},
     .step = megatron_step,
     .loss = {"lm_loss: # |"},
     .time = megatron_ms,
     .skipped = megatron_skipped},
    {.format = "gpt_neox",
     .markers = {"validation results at"},
     .step = {"iteration #"},
     .val_loss = {"lm_loss value: #"}},
    {.format = "megatron_stdout",
     .markers = {"per iteration (ms)"},
     .unless = {"samples/sec:"},
     .step = megatron_step,
     .loss = megatron_loss,
     .time = megatron_ms,
     .grad_norm = {"grad norm: #"},
     .skipped = megatron_skipped},
    {.format = "megatron_stdout",
     .markers = {"per iteration (s)"},
     .step = megatron_step,
     .loss = megatron_loss,
     .time = {"(s): # |"},
     .clock = Clock::seconds,
     .grad_norm = {"grad norm: #"},
     .skipped = megatron_skipped},
    {.format = "megatron_stdout",
     .markers = {"validation loss at iteration"},
     .step = {"iteration # |"},
     .val_loss = {"lm loss value: #"}},
    {.format = "torchtitan",
     .markers = {"validate step:"},
     .step = {"step: #"},
     .val_loss = {"loss: #"},
     .has_placeholders = true},
    {.format = "torchtitan",
     .markers = {"memory:", "mfu:"},
     .unless = {"validate step:", "final step:"},
     .step = {"step: #"},
     .loss = {"loss: #"},
     .throughput = {"tps: #", "wps: #"},
     .has_placeholders = true},
    {.format = "llmc_stdout",
     .markers = {"z)|"},
     .step = {"step #/"},
     .loss = {"| loss # ("},
     .time = {"| # ms"},
     .grad_norm = {"| norm # ("}},
    {.format = "llmc_stdout",
     .markers = {"val loss"},
     .unless = {"train loss"},
     .is_common = true,
     .val_loss = {"val loss #"}},
    {.format = "llmc_mainlog", .markers = {" trl:"}, .step = {"s:#"}, .loss = {"trl:#"}},
    {.format = "llmc_mainlog", .markers = {" tel:"}, .step = {"s:#"}, .val_loss = {"tel:#"}},
    {.format = "modded_nanogpt",
     .markers = {"train_time:", "step_avg:"},
     .step = {"step:#/"},
     .loss = {"train_loss:#"},
     .val_loss = {"val_loss:#"},
     .time = {"train_time:#ms"},
     .clock = Clock::running_ms},
    {.format = "nanogpt",
     .markers = {": loss ", ", time "},
     .step = {"iter #:"},
     .loss = {"loss #,"},
     .time = {"time #ms"}},
    {.format = "nanogpt",
     .markers = {": train loss ", ", val loss "},
     .is_common = true,
     .step = {"step #:"},
     .val_loss = {"val loss #"}},
    {.format = "nemo",
     .markers = {"reduced_train_loss"},
     .step = {"global_step: #"},
     .loss = {"reduced_train_loss: #"},
     .val_loss = {"val_loss: #"},
     .time = {"train_step_timing in s: #"},
     .clock = Clock::seconds},
    {.format = "hf_stdout", .markers = {"{'loss':", "'epoch':"}, .loss = {"'loss': #"}},
    {.format = "hf_stdout",
     .markers = {"'eval_loss':"},
     .is_common = true,
     .val_loss = {"'eval_loss': #"}},
    {.format = "mllog",
     .markers = {":::MLLOG", R"("train_loss")"},
     .step = mllog_step,
     .loss = {R"("value": #)"}},
    // MLPerf's language models report their validation loss under this name.
    {.format = "mllog",
     .markers = {":::MLLOG", R"("eval_accuracy")"},
     .step = mllog_step,
     .val_loss = {R"("value": #)"}},
    {.format = "mllog",
     .markers = {":::MLLOG", R"("throughput")"},
     .step = {R"("step": #)"},
     .throughput = {R"("throughput": #)"}},
});

}  // namespace

std::span<const LineFormat> line_formats() {
  return formats;
}

}  // namespace ulpgate::runs
