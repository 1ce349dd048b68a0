// The steps of random programs that use regions, calls and records.

#include "support/generator.h"

namespace minitvm::ir {
namespace {

/// The type with a new symbol for each extent that is not constant.
Type generalized(Type type) {
  for (Dim& extent : type.shape) {
    if (!extent.as_constant()) extent = Symbol("k");
  }
  return type;
}

}  // namespace

Builder::Body Generator::scoped(const Builder::Body& body) {
  return [this, body](const Values& params) {
    const Values outer = frame_.pool;
    ++depth_;
    for (const Value param : params) {
      if (b().type(param).is_tensor()) frame_.pool.push_back(untracked(param));
    }
    Values results = body(params);
    --depth_;
    frame_.pool = outer;
    return results;
  };
}

Value Generator::evolve(Value x) {
  using G = Generator;
  if (chance(25)) {
    const Value y = any_step(x);
    if (b().type(y) == b().type(x)) return y;
    keep(y);
  }
  return (this->*one_of<Step>({&G::elementwise, &G::elementwise, &G::elementwise, &G::elementwise,
                               &G::normalize, &G::update, &G::scatter}))(x);
}

Value Generator::vary(Value x) {
  using G = Generator;
  if (chance(15)) return x;
  return (this->*one_of<Step>({&G::evolve, &G::evolve, &G::evolve, &G::slice, &G::concat,
                               &G::resize_by_data}))(x);
}

Value Generator::untracked(Value x) {
  if (b().type(x).is_tensor() && is_float(b().dtype(x))) frame_.inexact.insert(x);
  return x;
}

Value Generator::condition() { return map(ScalarOp::Less, {small_count(), integer(2)}); }

/// An int64 scalar from 0 to 3.
Value Generator::small_count() {
  if (chance(15)) return integer(between(0, 3));
  if (!frame_.sizes.empty() && chance(30)) return apply(DimValue{mod(one_of(frame_.sizes), 4)});
  if (depth_ == 0 && chance(50)) {
    return map(ScalarOp::And, {input(Type::tensor(DataType::Int64, {})), integer(3)});
  }
  const Value x = comparison(one_of(frame_.pool));
  const Value count = apply(Reduce{ScalarOp::Add, sequence(0, b().rank(x)), DataType::Int64}, {x});
  return map(ScalarOp::And, {count, integer(3)});
}

/// A loop of a few steps.
Values Generator::repeat(const Values& first, const Builder::Body& body) {
  const Value count = small_count();
  const auto test = [&](const Values& carries) -> Values {
    return {map(ScalarOp::Less, {carries[0], count})};
  };
  const auto step = [&](const Values& carries) {
    const Value next = map(ScalarOp::Add, {carries[0], integer(1)});
    return joined({next}, body(part(carries, 1)));
  };
  return part(b().loop(joined({integer(0)}, first), test, scoped(step)), 1);
}

Value Generator::branch(Value x) {
  const bool has_two_results = chance(30);
  Values origins;
  const auto arm = scoped([&](const Values& /*params*/) {
    const Values results = has_two_results ? Values{vary(x), evolve(x)} : Values{vary(x)};
    append(origins, results);
    return results;
  });
  const Values results = b().branch(condition(), arm, arm);
  if (has_two_results) keep(derived(results[1], origins));
  return derived(results[0], origins);
}

Value Generator::loop(Value x) {
  if (chance(35)) {  // the carries change places
    const Values last = repeat({x, like(b().type(x))}, [&](const Values& carries) -> Values {
      return {carries[1], chance(30) ? carries[0] : clamped(evolve(carries[0]))};
    });
    keep(untracked(last[0]));
    return untracked(last[1]);
  }
  const bool grows = b().rank(x) > 0 && chance(45);
  return untracked(repeat({x}, [&](const Values& carries) -> Values {
    if (grows) return {apply(Concat{0}, {carries[0], evolve(x)})};
    return {clamped(evolve(carries[0]))};
  })[0]);
}

Value Generator::scan(Value x) {
  x = ranked(x);
  const Type row = Type::tensor(b().dtype(x), part(b().shape(x), 1));
  const bool grows = row.rank() > 0 && estimate(product(b().shape(x))) < 2000 && chance(25);
  const auto step = [&](const Values& params) -> Values {
    const Value y = evolve(params[1]);
    if (grows) return {apply(Concat{0}, {params[0], y}), y};
    const ScalarOp combiner = row.dtype == DataType::Bool ? ScalarOp::Xor : ScalarOp::Add;
    const Value state = clamped(map(combiner, {params[0], y}));
    return {state, one_of<Value>({state, y, params[0], params[1]})};
  };
  const Scan op{1, b().shape(x)[0], chance(35)};
  const Values results = b().scan(op, {like(row), x}, scoped(step));
  keep(untracked(results[0]));
  return untracked(results[1]);
}

Value Generator::call(Value x) {
  const std::string name = "f" + std::to_string(callees_begun_++);
  const Type type = generalized(b().type(x));
  const Signature same_type{{Type::tensor(DataType::Int64, {}), type}, {type}};
  const bool recurses = chance(50);

  Frame caller = std::exchange(frame_, {});
  const Values params = map_each(same_type.params, [&](const Type& t) { return b().parameter(t); });
  const auto stop = [&](const Values& /*params*/) { return Values{params[1]}; };
  const auto go_on = [&](const Values& /*params*/) -> Values {
    const Values arguments{map(ScalarOp::Sub, {params[0], integer(1)}), clamped(evolve(params[1]))};
    const Value inner = untracked(b().call(name, same_type, arguments)[0]);
    return {chance(50) ? inner : map(ScalarOp::Max, {inner, params[1]})};
  };
  const auto body = scoped([&](const Values& /*params*/) -> Values {
    if (!recurses) return {vary(params[1])};
    return b().branch(map(ScalarOp::Less, {params[0], integer(1)}), stop, scoped(go_on));
  });
  const Values results = body(params);
  callees_.push_back(
      b().finish(name, results, recurses ? std::optional(same_type.results) : std::nullopt));
  frame_ = std::move(caller);

  const Signature signature = callees_.back().signature;
  const Value count = small_count();
  if (chance(30)) keep(untracked(b().call(name, signature, {count, like(b().type(x))})[0]));
  return untracked(b().call(name, signature, {count, x})[0]);
}

Value Generator::composite(Value x) {
  const Composite op{
      "random.block",
      {{"axis", between(-1, 1)}, {"scale", 2.0}, {"mode", "a \"b\""}, {"pads", Ints{1}}}};
  const auto body = [&](const Values& params) { return Values{any_step(params[0])}; };
  return untracked(b().composite(op, {x}, scoped(body))[0]);
}

Value Generator::through_tuple(Value x) {
  const Value other = one_of(frame_.pool);
  const auto nest = [&](Value y) { return b().apply(Tuple{}, {other, b().apply(Tuple{}, {y})}); };
  const auto inner = [&](Value nested) {
    return untracked(b().apply(Element{0}, {b().apply(Element{1}, {nested})}));
  };
  if (chance(30)) return inner(nest(x));
  if (chance(50)) {
    return inner(repeat({nest(x)}, [&](const Values& carries) -> Values {
      return {nest(clamped(evolve(inner(carries[0]))))};
    })[0]);
  }
  const auto arm = scoped([&](const Values& /*params*/) { return Values{nest(vary(x))}; });
  return inner(b().branch(condition(), arm, arm)[0]);
}

Value Generator::through_pack(Value x) {
  const Value other = one_of(frame_.pool);
  const auto full = [&](const Values& /*params*/) { return Values{b().apply(Pack{}, {x, other})}; };
  const auto null = [&](const Values& /*params*/) { return Values{b().apply(Pack{})}; };
  const auto any = [&] { return (chance(50) ? b().branch(condition(), full, null) : full({}))[0]; };
  const auto is_wide = [&](Value v) {
    return is_float(b().dtype(v)) && !is_narrow_float(b().dtype(v));
  };
  Value pack = any();
  if (is_wide(x) && is_wide(other)) {
    const Values lists{b().apply(Pack{}, {x, pack}), b().apply(Pack{}, {x, any()})};
    pack = b().emit(Unpack{{b().type(x), Type::pack()}}, {b().apply(AddPacks{}, lists)})[1];
  }
  const Type type = chance(50) ? generalized(b().type(x)) : b().type(x);
  return derived(b().emit(Unpack{{type, b().type(other)}}, {pack})[0], {x});
}

/// One loop pushes values onto a list, and another pops and combines them, as in reverse mode.
Value Generator::through_list(Value x) {
  const Values pushed = repeat({x, b().apply(Pack{})}, [&](const Values& carries) -> Values {
    return {clamped(evolve(carries[0])), b().apply(Pack{}, carries)};
  });
  const auto has_more = [&](const Values& carries) -> Values {
    return {map(ScalarOp::Not, {b().apply(IsNull{}, {carries[1]})})};
  };
  const auto pop = [&](const Values& carries) -> Values {
    const Values fields = b().emit(Unpack{b().types(carries)}, {carries[1]});
    const ScalarOp combiner = b().dtype(x) == DataType::Bool ? ScalarOp::Xor : ScalarOp::Sub;
    return {map(combiner, {fields[0], carries[0]}), fields[1]};
  };
  return untracked(b().loop(pushed, has_more, pop)[0]);
}

}  // namespace minitvm::ir
