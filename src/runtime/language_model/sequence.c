/* The functions that a language model's library exports beside the usual ones. They keep one
   sequence of tokens in each context, and run the model on it as library.h describes. */

#include "runtime/language_model/sampling.h"
#include "runtime/runtime.h"

/* What the code generator defines. */
extern const mt_decoder mt_the_decoder;

/* One allocation holds this and all that it points to. */
struct mt_sequence {
  int64_t length;
  /* The last position's logits are the first row, if there are any. A run fills the second, so
     that a failure loses nothing. */
  bool has_logits;
  float* logits;
  mt_candidate* candidates;
  minitvm_tensor inputs[];
};

static int64_t aligned(int64_t bytes) {
  return (bytes + MT_ALIGNMENT - 1) / MT_ALIGNMENT * MT_ALIGNMENT;
}

static minitvm_tensor tensor_for(const minitvm_port* port) {
  minitvm_tensor tensor = {NULL, port->type, port->rank, {0}};
  memcpy(tensor.shape, port->shape, port->rank * sizeof *port->shape);
  return tensor;
}

/* The cache is left as it comes, since no position is read before it has been written. It has no
   large pages, so that it takes memory only as it fills. */
static mt_sequence* new_sequence(void) {
  const minitvm_info* info = &mt_the_variants[0].info;
  const int64_t head = aligned(sizeof(mt_sequence) + (info->input_count * sizeof(minitvm_tensor)));
  const int64_t rows = aligned(2 * mt_the_decoder.vocabulary * (int64_t)sizeof(float));
  const int64_t before_cache =
      head + rows + aligned(mt_the_decoder.vocabulary * (int64_t)sizeof(mt_candidate));
  int64_t bytes = before_cache;
  for (int i = MT_DECODER_CACHES; i < info->input_count; ++i) {
    const minitvm_tensor cache = tensor_for(&info->inputs[i]);
    bytes += aligned(mt_bytes_of(&cache));
  }
  void* all = mt_aligned_sparse(bytes);
  if (!all) return NULL;
  mt_sequence* sequence = all;
  char* memory = all;
  *sequence = (mt_sequence){.logits = (float*)(memory + head),
                            .candidates = (mt_candidate*)(memory + head + rows)};
  memory += before_cache;
  for (int i = 0; i < info->input_count; ++i) {
    sequence->inputs[i] = tensor_for(&info->inputs[i]);
    if (i < MT_DECODER_CACHES) continue;
    sequence->inputs[i].data = memory;
    memory += aligned(mt_bytes_of(&sequence->inputs[i]));
  }
  return sequence;
}

/* Readies a context for a call, and returns 0 if it can be used. */
static int begin(minitvm_context* context) {
  if (mt_begin_call(context)) return 1;
  if (!context->sequence) context->sequence = new_sequence();
  context->holds_state = true;
  return context->sequence ? 0 : mt_refuse(context, "out of memory for the cache");
}

static int check_room(minitvm_context* context, int64_t count) {
  if (count <= mt_the_decoder.max_length - context->sequence->length) return 0;
  return mt_refuse(context, "too many tokens: %lld after %lld would pass the max_length of %lld",
                   (long long)count, (long long)context->sequence->length,
                   (long long)mt_the_decoder.max_length);
}

static int check_tokens(minitvm_context* context, const int64_t* tokens, int64_t count) {
  if (count < 1 || !tokens) return mt_refuse(context, "there are no tokens");
  if (check_room(context, count)) return 1;
  for (int64_t i = 0; i < count; ++i) {
    if (tokens[i] >= 0 && tokens[i] < mt_the_decoder.vocabulary) continue;
    return mt_refuse(context, "the token id %lld is outside the vocabulary of %lld",
                     (long long)tokens[i], (long long)mt_the_decoder.vocabulary);
  }
  return 0;
}

/* Runs the model on tokens that follow `past` others, and gives the last `rows` rows of logits. */
static int run_chunk(minitvm_context* context, const int64_t* tokens, int64_t count, int64_t past,
                     float* logits, int64_t rows) {
  minitvm_tensor* inputs = context->sequence->inputs;
  inputs[MT_DECODER_TOKENS].data = (void*)tokens;
  inputs[MT_DECODER_TOKENS].shape[0] = count;
  inputs[MT_DECODER_PAST].data = &past;
  inputs[MT_DECODER_ROWS].data = &rows;
  minitvm_tensor output = {logits, MINITVM_FLOAT32, 2, {rows, mt_the_decoder.vocabulary}};
  return minitvm_library.run(context, inputs, &output);
}

static int feed_with_progress(minitvm_context* context, const int64_t* tokens, int64_t count,
                              float* logits, int64_t positions, mt_progress progress,
                              void* argument) {
  if (begin(context) || check_tokens(context, tokens, count)) return 1;
  if (positions < 0 || positions > count || (positions > 0 && !logits)) {
    return mt_refuse(context, "cannot give the logits of %lld of %lld tokens%s",
                     (long long)positions, (long long)count, logits ? "" : " to a null pointer");
  }
  mt_sequence* sequence = context->sequence;
  const int64_t width = mt_the_decoder.vocabulary;
  if (positions == 0) {
    logits = sequence->logits + width;
    positions = 1;
  }
  const int64_t first_wanted = count - positions;
  for (int64_t start = 0, end = 0; start < count; start = end) {
    if (start > 0 && progress && progress(argument, (double)start / (double)count)) return 1;
    end = count - start < mt_the_decoder.chunk ? count : start + mt_the_decoder.chunk;
    const int64_t first = start > first_wanted ? start : first_wanted;
    if (end - first > mt_the_decoder.most_rows) end = first + mt_the_decoder.most_rows;
    if (run_chunk(context, tokens + start, end - start, sequence->length + start,
                  logits + ((first - first_wanted) * width), end > first ? end - first : 0)) {
      return 1;
    }
  }
  memcpy(sequence->logits, logits + ((positions - 1) * width), width * sizeof *logits);
  sequence->has_logits = true;
  sequence->length += count;
  return 0;
}

static int feed(minitvm_context* context, const int64_t* tokens, int64_t count, float* logits,
                int64_t positions) {
  return feed_with_progress(context, tokens, count, logits, positions, NULL, NULL);
}

static int check_sampler(minitvm_context* context, const minitvm_sampler* sampler) {
  if (!(sampler->temperature >= 0) || __builtin_isinf(sampler->temperature)) {
    return mt_refuse(context, "temperature must be at least 0 and finite, not %g",
                     sampler->temperature);
  }
  if (!(sampler->top_p >= 0 && sampler->top_p <= 1)) {
    return mt_refuse(context, "top_p must be from 0 to 1, not %g", sampler->top_p);
  }
  return sampler->top_k < 0 ? mt_refuse(context, "top_k is negative") : 0;
}

static int64_t generate(minitvm_context* context, minitvm_sampler* sampler, const int64_t* stops,
                        int64_t stop_count, int64_t* tokens, int64_t most) {
  minitvm_sampler greedy = {0};
  if (!sampler) sampler = &greedy;
  if (begin(context) || check_sampler(context, sampler) || check_room(context, most)) return -1;
  if ((most > 0 && !tokens) || (stop_count > 0 && !stops))
    return -mt_refuse(context, "a pointer is null");
  mt_sequence* sequence = context->sequence;
  if (!sequence->has_logits)
    return -mt_refuse(context, "there is nothing to go on from: feed a token first");
  int64_t count = 0;
  for (; count < most; ++count) {
    const int64_t token =
        mt_sample(sequence->logits, mt_the_decoder.vocabulary, sampler, sequence->candidates);
    if (token < 0) return -mt_refuse(context, "the model's logits are not finite");
    for (int64_t i = 0; i < stop_count; ++i) {
      if (stops[i] == token) return count;
    }
    if (feed(context, &token, 1, NULL, 0)) return -1;
    tokens[count] = token;
  }
  return count;
}

static int64_t length(const minitvm_context* context) {
  return context && context->sequence ? context->sequence->length : 0;
}

static int rewind_to(minitvm_context* context, int64_t kept) {
  if (begin(context)) return 1;
  mt_sequence* sequence = context->sequence;
  if (kept < 0 || kept > sequence->length) {
    return mt_refuse(context, "cannot rewind to %lld tokens, since there are %lld", (long long)kept,
                     (long long)sequence->length);
  }
  sequence->has_logits &= kept == sequence->length;
  sequence->length = kept;
  return 0;
}

__attribute__((visibility("default"))) const mt_language_model minitvm_language_model = {
    &mt_the_decoder, feed_with_progress, generate, length, rewind_to};

MT_EXPORT(feed, feed);
MT_EXPORT(generate, generate);
MT_EXPORT(length, length);
MT_EXPORT(rewind, rewind_to);
