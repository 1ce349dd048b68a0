/* The library's exported functions. */

#include "runtime/float_mode.h"
#include "runtime/runtime.h"

enum { MAX_THREADS = 1024 };

/* Gives the best variant that this processor can run, or else the last, which needs the least. */
static const mt_program* best_variant(void) {
  const mt_program* program = mt_the_variants;
  const mt_program* last = program + mt_the_variant_count - 1;
  while (program < last && mt_missing_feature(program)) ++program;
  return program;
}

/* The seed's low half starts at 0, and counts the runs. */
static void draw_seed(minitvm_context* context) {
  const uint64_t odd = 0x9e3779b97f4a7c15;
  context->seed_process = mt_this_process();
  const uint64_t place = (((uintptr_t)context * odd) + context->seed_process) * odd;
  context->seed = (place + mt_nanoseconds()) * odd >> 32 << 32;
}

static minitvm_context* create(int threads, void* workspace, size_t workspace_bytes) {
  const mt_program* program = best_variant();
  const int64_t bytes = (int64_t)sizeof(minitvm_context) + program->info.output_count;
  minitvm_context* context = mt_aligned(bytes);
  if (!context) return NULL;
  memset(context, 0, bytes);
  context->library = &minitvm_library;
  context->program = program;
  context->threads = !MT_HAS_THREADS ? 1 : threads > 0 ? threads : mt_available_cores("");
  if (context->threads > MAX_THREADS) context->threads = MAX_THREADS;
  context->missing_feature = mt_missing_feature(program);
  context->output_is_ours = (bool*)(context + 1);
  context->owns_workspace = !workspace;
  context->workspace = (mt_buffer){workspace, workspace ? (int64_t)workspace_bytes : 0};
  draw_seed(context);
  mt_open_weights(context);
  return context;
}

static void destroy(minitvm_context* context) {
  if (!context) return;
  mt_stop_pool(context->pool);
  for (int i = 0; i < MT_SIZE_CLASSES; ++i) {
    mt_free_blocks(context, context->spare[0][i]);
    mt_free_blocks(context, context->spare[1][i]);
  }
  if (MT_HAS_GPUS) mt_device_close(context);
  mt_close_weights(context);
  if (context->owns_workspace) mt_free(context->workspace.data);
  mt_free(context->scratch.data);
  mt_free(context->sequence);
  mt_free(context);
}

/* ---- Calls that may fail */

/* The arguments of an exported function. */
typedef struct call {
  minitvm_context* context;
  const void* data;
  int64_t number;
} call;

static void clean_up_after_failure(minitvm_context* context) {
  mt_free_blocks(context, context->live);
  context->live = NULL;
  if (MT_HAS_GPUS) mt_device_leave(context);
  /* A WebAssembly engine has a stack of its own, whose overflow ends an attempt without a word. */
  if (!context->error[0]) snprintf(context->error, MT_ERROR_ROOM, MT_TOO_DEEP);
  if (context->has_changed_state) {
    static const char kAdvice[] = "; " MT_STATE_IS_DAMAGED;
    const size_t length = strlen(context->error);
    const size_t most = MT_ERROR_ROOM - sizeof kAdvice;
    memcpy(context->error + (length < most ? length : most), kAdvice, sizeof kAdvice);
  }
  for (int i = 0; i < context->program->info.output_count; ++i) {
    if (!context->output_is_ours[i]) continue;
    free(context->outputs[i].data);
    context->outputs[i].data = NULL;
  }
}

/* Returns 0 if `body` does not fail. The pool's threads are started inside such a call, and so
   inherit the standard floating-point mode. */
static int perform(void (*body)(void*), call arguments) {
  minitvm_context* context = arguments.context;
  if (mt_begin_call(context)) return 1;
  context->has_changed_state = false;
  memset(context->output_is_ours, 0, context->program->info.output_count);
  const mt_float_mode callers = mt_enter_standard_float_mode();
  const bool has_succeeded = mt_attempt(&context->on_failure, body, &arguments);
  if (!has_succeeded) clean_up_after_failure(context);
  mt_restore_float_mode(callers);
  return has_succeeded ? 0 : 1;
}

static void do_run(void* data) {
  const call* arguments = data;
  minitvm_context* context = arguments->context;
  if (context->missing_feature) {
    mt_fail(context, "this processor lacks %s, which a library compiled for %s needs",
            context->missing_feature, context->program->info.cpu);
  }
  mt_check_inputs(context);
  mt_forget_lost_pool(context);
  mt_prepare_weights(context);
  if (MT_HAS_GPUS && mt_the_device_code.driver) mt_device_enter(context);
  context->program->entry(context, context->inputs);
  if (context->live) mt_fail(context, "internal error in MiniTVM: a run left memory behind");
  if (mt_has_device(context)) {
    mt_device_deliver(context);
    mt_device_leave(context);
  }
  ++context->seed;
}

static int run(minitvm_context* context, const minitvm_tensor* inputs, minitvm_tensor* outputs) {
  if (mt_begin_call(context)) return 1;
  context->inputs = inputs;
  context->outputs = outputs;
  return perform(do_run, (call){.context = context});
}

static void do_initialize(void* data) {
  const call* arguments = data;
  mt_find_weights(arguments->context);
  mt_initialize_state(arguments->context, (minitvm_tensor*)arguments->data);
}

static int initialize(minitvm_context* context, minitvm_tensor* inputs) {
  return perform(do_initialize, (call){.context = context, .data = inputs});
}

static void do_hold(void* data) {
  const call* arguments = data;
  minitvm_context* context = arguments->context;
  context->holds_state = arguments->number;
  if (context->holds_state || !mt_has_device(context)) return;
  mt_device_enter(context);
  mt_device_deliver(context);
  mt_device_leave(context);
}

static int hold(minitvm_context* context, int holds_state) {
  return perform(do_hold, (call){.context = context, .number = holds_state});
}

static void do_load_weights(void* data) {
  const call* arguments = data;
  mt_load_weights(arguments->context, arguments->data);
}

static int load_weights(minitvm_context* context, const char* path) {
  return perform(do_load_weights, (call){.context = context, .data = path});
}

static void do_use_weights(void* data) {
  const call* arguments = data;
  mt_use_weights(arguments->context, arguments->data, arguments->number);
}

static int use_weights(minitvm_context* context, const void* file, size_t bytes) {
  return perform(do_use_weights, (call){context, file, (int64_t)bytes});
}

static int pin(minitvm_context* context, const char* name) {
  if (mt_begin_call(context)) return 1;
  char names[MT_ERROR_ROOM] = "";
  for (int64_t i = 0; i < mt_the_variant_count; ++i) {
    const mt_program* program = &mt_the_variants[i];
    if (name && strcmp(name, program->info.cpu) == 0) {
      const char* missing = mt_missing_feature(program);
      if (missing)
        return mt_refuse(context, "this processor lacks %s, which %s needs", missing, name);
      context->program = program;
      return 0;
    }
    const size_t length = strlen(names);
    snprintf(names + length, sizeof names - length, "%s%s", i ? ", " : "", program->info.cpu);
  }
  return mt_refuse(context, "there is no variant '%s'; the library has %s", name ? name : "",
                   names);
}

/* ---- Calls that cannot fail */

static const char* error(const minitvm_context* context) {
  return context ? context->error : "there is no context: it was null, or memory ran out";
}

static const minitvm_info* info(void) { return &best_variant()->info; }

static const mt_program* program_of(const minitvm_context* context) { return context->program; }

static const char* variant(const minitvm_context* context) {
  return context ? context->program->info.cpu : "";
}

static void seed(minitvm_context* context, uint64_t value) {
  if (!context) return;
  context->seed = value;
  context->seed_process = 0;
}

/* The children of a fork must not repeat each other. */
uint64_t mt_seed(minitvm_context* context) {
  if (context->seed_process && context->seed_process != mt_this_process()) draw_seed(context);
  return context->seed;
}

static void release(void* data) { free(data); }

static void profile(minitvm_context* context, mt_site_profile* sites) { context->profile = sites; }

static void trust_weights(minitvm_context* context, const char* weights) {
  context->weights = weights;
}

static void offer(minitvm_context* context, mt_buffer* buffers) { context->offered = buffers; }

static int64_t heap_bytes(const minitvm_context* context) {
  return context->block_bytes + context->scratch.bytes;
}

const mt_memory minitvm_memory = {offer, heap_bytes};

const mt_library minitvm_library = {.format_version = MT_FORMAT_VERSION,
                                    .program = mt_the_variants,
                                    .create = create,
                                    .destroy = destroy,
                                    .run = run,
                                    .error = error,
                                    .profile = profile,
                                    .hold = hold,
                                    .variant_count = &mt_the_variant_count,
                                    .weights = &mt_the_weights,
                                    .program_of = program_of,
                                    .pin = pin,
                                    .seed = seed,
                                    .use_weights = use_weights,
                                    .trust_weights = trust_weights};

MT_EXPORT(info, info);
MT_EXPORT(create, create);
MT_EXPORT(destroy, destroy);
MT_EXPORT(initialize, initialize);
MT_EXPORT(hold, hold);
MT_EXPORT(run, run);
MT_EXPORT(error, error);
MT_EXPORT(pin, pin);
MT_EXPORT(variant, variant);
MT_EXPORT(seed, seed);
MT_EXPORT(load_weights, load_weights);
MT_EXPORT(use_weights, use_weights);
MT_EXPORT(free, release);
