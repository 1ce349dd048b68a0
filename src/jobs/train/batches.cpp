#include "jobs/train/batches.h"

#include "jobs/train/objective.h"
#include "jobs/train/pieces.h"
#include "support/base/checked.h"
#include "support/base/error.h"

namespace minitvm::training {

Batches::Batches(io::DataSet data, int64_t size, bool drop_last, TrainerState& state,
                 const mpi::Team& team)
    : state_(state),
      data_(std::move(data)),
      size_(std::min(size, data_.size())),
      weights_(data_.size(), 1) {
  if (drop_last && size > data_.size()) {
    fail("the {} samples do not fill one batch of {}", data_.size(), size);
  }
  count_ = drop_last ? data_.size() / size_ : ceil_div(data_.size(), size_);
  for (const int64_t whole : {size_, samples(count_ - 1)}) {
    const int64_t own = (shards_[whole] = shard_of(state.recipe, team, whole)).count;
    if (own > 0 && !data_.is_ragged() && !buffers_.contains(own))
      buffers_[own] = data_.empty_batch(own);
  }
}

void Batches::prepare(const std::function<StepKind(Pieces)>& kind_for) {
  is_padded_ = data_.is_ragged() && size_ > 1 && training::is_padded(state_, data_.arrays());
  const Ints order = sequence(0, data_.size());
  bool is_first = true;
  for (const int64_t batch : {int64_t{0}, count_ - 1}) {
    const Pieces pieces = read(order, batch);
    if (pieces.empty()) continue;
    const StepKind kind = kind_for(pieces);
    if (is_first)
      state_.runners.usual(kind) = data_.is_ragged() ? UsualShape::none() : UsualShape();
    const Runner& runner = state_.runner_for(kind, pieces[0]);
    // A step with open sizes would find only as it runs that the model cannot take these.
    if (const int64_t rows = state_.rows_of(pieces[0]); !runner.is_only_for(pieces[0], rows))
      make_objective(state_.recipe, Mode::Inference, exact_form(state_.recipe, pieces[0], rows));
    if (std::exchange(is_first, false)) check_labels(runner);
  }
}

void Batches::check_labels(const Runner& runner) {
  if (!data_.arrays().contains(io::kLabels)) return;
  data_.for_each_piece(io::kLabels, [&](const Tensor& labels, int64_t first) {
    const NamedTensors arrays{{io::kLabels, labels}};
    runner.check_labels(arrays, first);
    for (int64_t i = 0; i < labels.shape()[0]; ++i)
      weights_[first + i] = runner.count(arrays, i, 1);
  });
  if (std::ranges::max(weights_) == 0) fail("every label is ignored");
}

double Batches::share(int64_t batch) const {
  return double(shards_.at(samples(batch)).count) / double(samples(batch));
}

int64_t Batches::weight(const Ints& order, int64_t batch) const {
  int64_t total = 0;
  for (const int64_t i : std::span(order).subspan(batch * size_, samples(batch)))
    total += weights_[i];
  return total;
}

Pieces Batches::read(const Ints& order, int64_t batch) {
  const auto [first, count] = shards_.at(samples(batch));
  if (count == 0) return {};
  const std::span own = std::span(order).subspan((batch * size_) + first, count);
  if (data_.is_ragged())
    return pieces_ = read_pieces(state_.recipe, data_.arrays(), own, is_padded_);
  NamedTensors& buffer = buffers_.at(count);
  data_.read(own, buffer);
  return {&buffer, 1};
}

}  // namespace minitvm::training
