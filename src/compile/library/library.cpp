#include "compile/library/library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "compile/library/host.h"
#include "compile/library/library_file.h"
#include "graph/ir/debugging.h"
#include "runtime/weights_file.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/tensor.h"

namespace minitvm {
namespace {

std::vector<TensorInfo> describe(const minitvm_port* ports, int32_t count) {
  return map_each(std::span(ports, count), [](const minitvm_port& port) {
    return TensorInfo{port.name, static_cast<DataType>(port.type),
                      map_each(sequence(0, port.rank), [&](int64_t i) {
                        return port.shape[i] >= 0 ? Extent(port.shape[i]) : Extent(port.sizes[i]);
                      })};
  });
}

/// Returns a path to an open file that was never returned before. The dynamic loader takes two
/// equal paths for one library, even if the file behind them has changed. So a counter is written
/// into the path in binary, with "/" for 0 and "./" for 1.
std::string unique_path_for(int descriptor) {
  static std::atomic<uint64_t> loads = 0;
  std::string path = "/proc/self/fd/";
  for (uint64_t count = ++loads; count != 0; count /= 2) path += count % 2 == 0 ? "/" : "./";
  return path + std::to_string(descriptor);
}

thread_local mt_team lent_team = nullptr;

}  // namespace

void (*flush_before_printing)() = nullptr;

void lend_threads(mt_team team) { lent_team = team; }
mt_team lent_threads() { return lent_team; }

Library::Library(const std::filesystem::path& path)
    : descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) io::cannot_read(path, std::strerror(errno));
}

std::shared_ptr<const Library> Library::open(const std::filesystem::path& path,
                                             const std::string& variant) {
  auto library = std::make_shared<Library>(path);
  if (!is_regular_file(path)) io::cannot_read(path, "it is not a file");
  library->variant_ = variant;
  io::reading(path, [&] {
    const io::MappedFile file = library->contents();
    check_seal(file.text());
    check_library(file.text());
    library->load();
    library->finish_opening(path);
  });
  return library;
}

std::shared_ptr<const Library> Library::in_memory(codegen::ObjectCode code) {
  const io::MemoryFile file(code.system == kThisSystem ? codegen::link_for_loading(code) : "");
  auto library = std::make_shared<Library>(file.path());
  library->adopt(std::move(code));
  return library;
}

std::shared_ptr<const Library> Library::in_memory(std::string_view file) {
  return open(io::MemoryFile(file).path());
}

void Library::adopt(codegen::ObjectCode code) {
  if (code.system == kThisSystem) load();
  traits_ = code.traits;
  weights_ = code.weight_bytes().data();
  code_ = std::move(code);
}

/// Reads a saved library's traits from its tables, and lets it check its weights and the variant.
void Library::finish_opening(const std::filesystem::path& own_path) {
  const bool is_first_version = api_->format_version == 1;
  const std::span variants(api_->program, is_first_version ? 1 : *api_->variant_count);
  const mt_program& least = variants.back();
  traits_ = {map_each(variants, [](const mt_program& each) { return std::string(each.info.cpu); }),
             map_each(std::span(least.features, least.feature_count),
                      [](const mt_feature& each) { return std::string(each.name); }),
             language_model_ != nullptr, !is_first_version && least.is_random != 0};
  if (!variant_.empty() && !contains(traits_.variants, variant_)) {
    fail("it has no variant '{}'; it has {}", variant_, join(traits_.variants));
  }
  if (variants.size() == 1) variant_.clear();
  const Handle context = new_context(1);
  if (is_first_version || api_->weights->file == nullptr) return;

  weights_file_name_ = api_->weights->file;
  const std::filesystem::path path =
      weakly_canonical(own_path).replace_filename(weights_file_name_);
  const std::string_view contents = weights_file_.emplace(path).text();
  if (api_->use_weights(context.get(), contents.data(), contents.size()) != 0) {
    fail("{}: {}", path.string(), api_->error(context.get()));
  }
  weights_ = contents.data() + MT_WEIGHTS_HEAD_BYTES;
}

Library::~Library() {
  if (handle_ != nullptr) dlclose(handle_);
  close(descriptor_);
}

std::filesystem::path Library::path() const { return unique_path_for(descriptor_); }

const mt_library& Library::api() const {
  codegen::expect_this_system(system());
  return *api_;
}

Library::Handle Library::new_context(int threads) const {
  Handle context(api().create(threads, nullptr, 0), api().destroy);
  if (context == nullptr) fail("out of memory");
  if (weights_ != nullptr) api_->trust_weights(context.get(), weights_);
  if (!variant_.empty() && api_->pin(context.get(), variant_.c_str()) != 0) {
    throw Error(api_->error(context.get()));
  }
  return context;
}

const mt_program& Library::program() const {
  return traits_.variants.size() == 1 ? *api().program : *api().program_of(new_context(1).get());
}

std::vector<TensorInfo> Library::inputs() const {
  return describe(api().program->info.inputs, api().program->info.input_count);
}

std::vector<TensorInfo> Library::outputs() const {
  return describe(api().program->info.outputs, api().program->info.output_count);
}

void Library::load() {
  handle_ = dlopen(path().c_str(), RTLD_NOW | RTLD_LOCAL);
  const void* found = handle_ != nullptr ? dlsym(handle_, "minitvm_library") : nullptr;
  if (found == nullptr) throw Error(dlerror());
  const auto* api = static_cast<const mt_library*>(found);
  if (api->format_version < 1 || api->format_version > MT_FORMAT_VERSION) {
    fail("the library has format version {}, and this MiniTVM reads up to version {}",
         api->format_version, static_cast<int>(MT_FORMAT_VERSION));
  }
  api_ = api;
  if (const auto* state = static_cast<const mt_state*>(dlsym(handle_, "minitvm_state"))) {
    state_ = std::span(state->inputs, state->count);
  }
  if (const auto* resized =
          static_cast<const mt_resized_state*>(dlsym(handle_, "minitvm_resized_state"))) {
    resized_ = std::span(resized->inputs, resized->count);
  }
  language_model_ = static_cast<const mt_language_model*>(dlsym(handle_, "minitvm_language_model"));
  memory_ = static_cast<const mt_memory*>(dlsym(handle_, "minitvm_memory"));
  threads_ = static_cast<const mt_threads*>(dlsym(handle_, "minitvm_threads"));
}

minitvm_tensor view_of(const Tensor& tensor) {
  minitvm_tensor view{const_cast<void*>(tensor.data()), static_cast<int32_t>(tensor.dtype()),
                      static_cast<int32_t>(tensor.shape().size())};
  std::copy_n(tensor.shape().begin(), std::min<int>(view.rank, MINITVM_MAX_RANK), view.shape);
  return view;
}

/// Keeps the memory of an output that its owner has released, for the next run to use. Touching
/// fresh pages can take as long as computing what goes in them.
struct Context::SpareBuffer {
  std::atomic<void*> data = nullptr;

  SpareBuffer() = default;
  SpareBuffer(const SpareBuffer&) = delete;
  SpareBuffer& operator=(const SpareBuffer&) = delete;
  ~SpareBuffer() { std::free(data); }

  void keep(void* memory) { std::free(data.exchange(memory)); }
};

Context::Context(std::shared_ptr<const Library> library, int threads)
    : library_(std::move(library)), context_(library_->new_context(threads)) {
  const mt_program& program = *library_->api().program;
  spares_.resize(program.info.output_count);
  prints_ = std::ranges::any_of(std::span(program.sites, program.site_count),
                                [](const auto& site) { return site.name == ir::kPrint; });
}

void Context::seed(uint64_t value) { library_->api().seed(get(), value); }

/// A model that this process compiled draws from the seed 0, as the reference evaluator does.
void Context::prepare_run(mt_site_profile* profile) {
  if (prints_ && flush_before_printing != nullptr) flush_before_printing();
  library_->api().profile(get(), profile);
  if (library_->threads() != nullptr) library_->threads()->lend(get(), lent_team);
  if (library_->traits().is_random && library_->object_code()) seed(0);
}

void Context::run_in_place(const minitvm_tensor* inputs, minitvm_tensor* outputs,
                           mt_site_profile* profile) {
  const mt_library& api = library_->api();
  prepare_run(profile);
  if (api.run(context_.get(), inputs, outputs) != 0) throw Error(api.error(context_.get()));
}

void Context::hold_state(bool is_held) {
  if (is_held == holds_state_) return;
  const mt_library& api = library_->api();
  if (api.hold(context_.get(), is_held ? 1 : 0) != 0) throw Error(api.error(context_.get()));
  holds_state_ = is_held;
}

void Context::throw_any_error() const {
  if (const char* message = library_->api().error(get()); *message != '\0') throw Error(message);
}

std::vector<Tensor> Context::run(const std::vector<Tensor>& inputs, mt_site_profile* profile) {
  if (library_->state().empty()) return run_on(inputs, profile);
  std::vector<Tensor> copies = inputs;
  for (const mt_state_input& state : library_->state()) {
    copies[state.input] = copy_of(inputs[state.input]);
  }
  return run_on(copies, profile);
}

std::vector<Tensor> Context::run_on(const std::vector<Tensor>& inputs, mt_site_profile* profile) {
  const mt_library& api = library_->api();
  const auto given = map_each(inputs, view_of);
  std::vector<minitvm_tensor> made(api.program->info.output_count);
  std::vector<mt_buffer> offered;
  for (size_t i = 0; library_->memory() != nullptr && i < made.size(); ++i) {
    if (!spares_[i]) continue;
    offered.resize(made.size());
    void* data = spares_[i]->data.exchange(nullptr);
    offered[i] = {static_cast<char*>(data), static_cast<int64_t>(malloc_usable_size(data))};
  }
  if (!offered.empty()) library_->memory()->offer(context_.get(), offered.data());
  prepare_run(profile);
  const int status = api.run(context_.get(), given.data(), made.data());
  if (!offered.empty()) library_->memory()->offer(context_.get(), nullptr);
  for (const mt_buffer& unused : offered) std::free(unused.data);
  if (status != 0) throw Error(api.error(context_.get()));

  return map_each(sequence(0, made.size()), [&](int64_t i) {
    constexpr size_t kLarge = 1 << 17;
    if (!spares_[i] && library_->memory() != nullptr &&
        malloc_usable_size(made[i].data) >= kLarge) {
      spares_[i] = std::make_shared<SpareBuffer>();
    }
    const auto release = [spare = std::weak_ptr(spares_[i])](void* memory) {
      if (const auto home = spare.lock()) return home->keep(memory);
      std::free(memory);
    };
    return Tensor(static_cast<DataType>(made[i].type),
                  Shape(made[i].shape, made[i].shape + made[i].rank),
                  std::shared_ptr<void>(made[i].data, release));
  });
}

}  // namespace minitvm
