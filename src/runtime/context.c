/* The library's exported functions. */

#include "runtime/cores.h"
#include "runtime/float_mode.h"
#include "runtime/runtime.h"

enum { MAX_THREADS = 1024 };

static minitvm_context* create(int threads, void* workspace, size_t workspace_bytes) {
  const int64_t bytes = (int64_t)sizeof(minitvm_context) + mt_the_program.info.output_count;
  minitvm_context* context = mt_aligned(bytes);
  if (!context) return NULL;
  memset(context, 0, bytes);
  context->program = &mt_the_program;
  context->threads = threads > 0 ? threads : mt_available_cores("");
  if (context->threads > MAX_THREADS) context->threads = MAX_THREADS;
  context->missing_feature = mt_missing_feature(&mt_the_program);
  context->output_is_ours = (bool*)(context + 1);
  context->owns_workspace = !workspace;
  context->workspace = (mt_buffer){workspace, workspace ? (int64_t)workspace_bytes : 0};
  return context;
}

static void destroy(minitvm_context* context) {
  if (!context) return;
  mt_stop_pool(context->pool);
  for (int i = 0; i < MT_SIZE_CLASSES; ++i) {
    mt_free_blocks(context, context->spare[0][i]);
    mt_free_blocks(context, context->spare[1][i]);
  }
  mt_device_close(context);
  if (context->owns_workspace) free(context->workspace.data);
  free(context->scratch.data);
  free(context->sequence);
  free(context);
}

static void clean_up_after_failure(minitvm_context* context) {
  mt_free_blocks(context, context->live);
  context->live = NULL;
  mt_device_leave(context);
  if (context->has_changed_state) {
    static const char kAdvice[] = "; " MT_STATE_IS_DAMAGED;
    const size_t length = strchr(context->error, 0) - context->error;
    const size_t most = MT_ERROR_ROOM - sizeof kAdvice;
    memcpy(context->error + (length < most ? length : most), kAdvice, sizeof kAdvice);
  }
  for (int i = 0; i < context->program->info.output_count; ++i) {
    if (!context->output_is_ours[i]) continue;
    free(context->outputs[i].data);
    context->outputs[i].data = NULL;
  }
}

static int try_run(minitvm_context* context, const minitvm_tensor* inputs,
                   minitvm_tensor* outputs) {
  if (!context) return 1;
  context->error[0] = '\0';
  context->inputs = inputs;
  context->outputs = outputs;
  context->has_changed_state = false;
  memset(context->output_is_ours, 0, context->program->info.output_count);
  if (_setjmp(&context->on_failure)) {
    clean_up_after_failure(context);
    return 1;
  }
  if (context->program != &mt_the_program) mt_fail(context, "the context is another library's");
  if (context->missing_feature) {
    mt_fail(context, "this processor lacks %s, which a library compiled for %s needs",
            context->missing_feature, mt_the_program.info.cpu);
  }
  mt_check_inputs(context);
  mt_forget_lost_pool(context);
  if (mt_the_device_code.driver) mt_device_enter(context);
  mt_the_program.entry(context, inputs);
  if (context->live) mt_fail(context, "internal error in MiniTVM: a run left memory behind");
  if (context->device) {
    mt_device_deliver(context);
    mt_device_leave(context);
  }
  return 0;
}

/* The pool's threads are started inside a run, and so inherit the standard mode too. */
static int run(minitvm_context* context, const minitvm_tensor* inputs, minitvm_tensor* outputs) {
  const mt_float_mode callers = mt_enter_standard_float_mode();
  const int status = try_run(context, inputs, outputs);
  mt_restore_float_mode(callers);
  return status;
}

static int initialize(minitvm_context* context, minitvm_tensor* inputs) {
  if (!context) return 1;
  context->error[0] = '\0';
  if (_setjmp(&context->on_failure)) return 1;
  if (context->program != &mt_the_program) mt_fail(context, "the context is another library's");
  mt_initialize_state(context, inputs);
  return 0;
}

static int hold(minitvm_context* context, int holds_state) {
  if (!context) return 1;
  context->error[0] = '\0';
  if (_setjmp(&context->on_failure)) {
    mt_device_leave(context);
    return 1;
  }
  if (context->program != &mt_the_program) mt_fail(context, "the context is another library's");
  context->holds_state = holds_state;
  if (holds_state || !context->device) return 0;
  mt_device_enter(context);
  mt_device_deliver(context);
  mt_device_leave(context);
  return 0;
}

static const char* error(const minitvm_context* context) {
  return context ? context->error : "there is no context: it was null, or memory ran out";
}

static void profile(minitvm_context* context, mt_site_profile* sites) { context->profile = sites; }

static const minitvm_info* info(void) { return &mt_the_program.info; }

static void offer(minitvm_context* context, mt_buffer* buffers) { context->offered = buffers; }

static int64_t heap_bytes(const minitvm_context* context) {
  return context->block_bytes + context->scratch.bytes;
}

const mt_memory minitvm_memory = {offer, heap_bytes};

const mt_library minitvm_library = {
    MT_FORMAT_VERSION, &mt_the_program, create, destroy, run, error, profile, hold};

MT_EXPORT(info, info);
MT_EXPORT(create, create);
MT_EXPORT(destroy, destroy);
MT_EXPORT(initialize, initialize);
MT_EXPORT(hold, hold);
MT_EXPORT(run, run);
MT_EXPORT(error, error);
