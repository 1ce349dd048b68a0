// Reads every function's heading first, so that a call may come before its callee, and then builds
// the bodies through Builder, which infers the types and adds the checks that the text leaves out.

#include <set>
#include <unordered_map>

#include "graph/ir/binding.h"
#include "graph/ir/builder.h"
#include "graph/ir/infer.h"
#include "graph/ir/verify.h"
#include "graph/text/literal.h"
#include "graph/text/text.h"
#include "graph/text/types.h"
#include "support/base/error.h"

namespace minitvm::ir {
namespace {

using text::Lexer;
using text::TypeReader;
using Names = std::vector<std::string>;

struct Heading {
  size_t start;
  std::string name;
  // The reader already knows the parameters' symbols.
  TypeReader reader;
  Names param_names;
  Signature signature;
  bool declares_results = false;
  size_t body = 0;
};

using Callees = std::map<std::string, Signature>;

template <size_t kIndex = 0>
std::optional<Op> op_named(std::string_view name) {
  if constexpr (kIndex == std::variant_size_v<Op>) {
    const auto scalar_op = parse_scalar_op(name);
    return scalar_op ? std::optional<Op>(Map{*scalar_op}) : std::nullopt;
  } else {
    using Kind = std::variant_alternative_t<kIndex, Op>;
    return name == Kind::kName ? Op(Kind{}) : op_named<kIndex + 1>(name);
  }
}

std::string read_value_name(Lexer& in) {
  in.expect("%");
  return in.at(Lexer::Kind::Number) ? std::string(in.take()) : in.name();
}

Tensor read_tensor(Lexer& in, const Type& type) {
  const auto shape = as_constants(type.shape);
  if (!type.is_tensor() || !shape) fail("elements cannot be given for {}", to_string(type));
  return text::read_elements(in, type.dtype, *shape);
}

/// A few lines that put tuples into tuples can make a type of any depth, or of exponential size.
size_t checked_size(const Types& types, int depth = 0) {
  constexpr size_t kMaxSize = 1 << 16;
  size_t size = types.size();
  for (const Type& type : types) size += checked_size(type.elements, depth + 1);
  if (depth > text::kMaxNesting || size > kMaxSize) {
    fail("a tuple is beyond the limits of {} levels and {} parts", text::kMaxNesting, kMaxSize);
  }
  return size;
}

class BodyParser {
 public:
  BodyParser(Lexer& in, Heading& heading, const Callees& callees)
      : in_(in), heading_(heading), reader_(heading.reader), callees_(callees) {}

  /// `outputs` is null unless this is the entry.
  Function parse(Names* outputs) {
    in_.blame(heading_.start);
    const Signature& signature = heading_.signature;
    define(heading_.param_names, builder_.parameters(signature.params));
    in_.seek(heading_.body);
    const size_t end = read_nodes_until("return");
    Values results;
    while (!in_.accept("}")) {
      if (!results.empty()) in_.expect(",");
      const std::string name = read_value_name(in_);
      results.push_back(value_named(name));
      if (outputs != nullptr) outputs->push_back(in_.accept("as") ? in_.name() : name);
    }
    in_.blame(end);
    builder_.source.clear();
    return builder_.finish(
        heading_.name, results,
        heading_.declares_results ? std::optional(signature.results) : std::nullopt);
  }

 private:
  /// Reads nodes up to a keyword, and returns the keyword's offset in the text.
  size_t read_nodes_until(std::string_view keyword) {
    in_.expect("{");
    while (!in_.at(keyword)) {
      if (in_.at("}") || in_.at("yield") || in_.at("return")) {
        in_.expected(fmt::format("'{}'", keyword));
      }
      read_node();
    }
    const size_t place = in_.offset();
    in_.take();
    return place;
  }

  void read_node() {
    const size_t start = in_.offset();
    Names names;
    if (in_.at("%")) {
      do names.push_back(read_value_name(in_));
      while (in_.accept(","));
      in_.expect("=");
    }
    Op op = read_op_name();
    const Values operands = in_.at_line_start() ? Values{} : read_values();
    if (in_.at("{")) read_attributes(op);
    std::vector<Region> regions;
    while (in_.at("(")) regions.push_back(read_region(std::holds_alternative<Composite>(op)));
    const size_t mark = reader_.mark();
    Types stated;
    if (in_.accept(":")) {
      do stated.push_back(reader_.type());
      while (in_.accept(","));
    }
    builder_.source = in_.accept("from") ? in_.string() : "";

    in_.blame(start);
    const bool may_bind =
        !regions.empty() || std::holds_alternative<Call>(op) || takes_types(op, stated);
    const Symbols named = reader_.made_since(mark);
    if (!may_bind && !named.empty()) fail("the size '{}' is not known here", named[0].name());
    const Values results = emit(std::move(op), operands, std::move(regions));
    if (results.size() != names.size()) {
      fail("the operation has {} results, not {}", results.size(), names.size());
    }
    checked_size(builder_.types(results));
    if (!stated.empty()) reader_.resolve_since(mark, reconcile(stated, named, results));
    define(names, results);
  }

  Op read_op_name() {
    const std::string_view name = in_.take(Lexer::Kind::Word, "an operation");
    std::optional<Op> op = op_named(name);
    if (!op) fail("there is no operation named '{}'", name);
    return std::move(*op);
  }

  Values read_values() {
    Values values;
    if (!in_.at("%")) return values;
    do values.push_back(value_named(read_value_name(in_)));
    while (in_.accept(","));
    return values;
  }

  /// Symbols that a composite binds stay bound after it.
  Region read_region(bool keeps_symbols) {
    const size_t symbols = reader_.mark();
    const size_t values = defined_.size();
    Names names;
    Types types;
    in_.list("(", ")", [&] {
      names.push_back(read_value_name(in_));
      in_.expect(":");
      types.push_back(reader_.type());
    });
    Region region = builder_.region(types, [&](const Values& params) {
      define(names, params);
      in_.nested([&] { read_nodes_until("yield"); });
      return read_values();
    });
    in_.expect("}");
    if (!keeps_symbols) reader_.forget_since(symbols);
    for (; defined_.size() > values; defined_.pop_back()) values_.erase(defined_.back());
    return region;
  }

  Values emit(Op op, const Values& operands, std::vector<Region> regions) {
    const auto* call = std::get_if<Call>(&op);
    if (call == nullptr || !regions.empty()) {
      return builder_.emit(std::move(op), operands, std::move(regions));
    }
    const auto callee = callees_.find(call->callee);
    if (callee == callees_.end()) fail("'{}' is no function that can be called", call->callee);
    return builder_.call(call->callee, callee->second, operands);
  }

  /// The text writes an attribute that holds types only once, as the results' types. This copies
  /// them into such an attribute, and returns whether the operation has one.
  static bool takes_types(Op& op, const Types& stated) {
    bool taken = false;
    const auto take = Overloaded{
        [&](std::string_view, Types& types) {
          types = stated;
          taken = true;
        },
        [](std::string_view, auto&) {},
    };
    std::visit([&](auto& kind) { kind.attributes(take); }, op);
    return taken;
  }

  /// Holds the stated types against the inferred ones, and finds what the symbols `named` in them
  /// stand for. As with any claim about extents, one that cannot be decided is checked at run time.
  Substitution reconcile(const Types& stated, const Symbols& named, const Values& results) {
    const Types inferred = builder_.types(results);
    if (same_structure(stated, inferred)) {
      new_symbols(stated, [&](const Symbol& symbol) { return !contains(named, symbol); });
      Substitution values = match(named, stated, inferred);
      const Require fit =
          equal_extents(extents_of(inferred), substitute(extents_of(stated), values),
                        "the results have the extents {}, not {}");
      if (!never(fit.condition)) {
        builder_.require(fit);
        for (const auto& [symbol, extent] : values) builder_.require(within_range(extent, symbol));
        return values;
      }
    }
    fail("the operation gives {}, not {}", to_string(inferred), to_string(stated));
  }

  void read_attributes(Op& op) {
    std::set<std::string_view> given;
    in_.list("{", "}", [&] {
      const std::string_view key = in_.take(Lexer::Kind::Word, "an attribute");
      if (given.contains(key)) fail("the attribute '{}' is given twice", key);
      const auto read_if_named = Overloaded{
          [](std::string_view, Types&) {},
          [&](std::string_view name, auto& value) {
            if (name != key) return;
            in_.expect("=");
            read(value);
            given.insert(key);
          },
      };
      std::visit([&](auto& kind) { kind.attributes(read_if_named); }, op);
      if (!given.contains(key)) fail("{} has no attribute '{}'", name_of(op), key);
    });
  }

  void read(Tensor& tensor) { tensor = read_tensor(in_, reader_.type()); }
  void read(Dim& dim) { dim = reader_.dim(); }
  void read(Dims& dims) { dims = reader_.dims(); }
  void read(DataType& dtype) { dtype = reader_.dtype(); }
  void read(int64_t& number) { number = in_.integer(); }
  void read(std::string& words) { words = in_.name(); }
  void read(Settings& settings) { settings = text::read_settings(in_); }

  void read(Ints& numbers) {
    in_.list("[", "]", [&] { numbers.push_back(in_.integer()); });
  }

  void read(bool& flag) {
    if (!in_.at("true") && !in_.at("false")) in_.expected("true or false");
    flag = in_.take() == "true";
  }

  void read(ScalarOp& op) {
    const auto found = parse_scalar_op(in_.peek());
    if (!found) in_.expected("a scalar operation");
    in_.take();
    op = *found;
  }

  void read(std::optional<ScalarOp>& op) {
    if (!in_.accept("none")) read(op.emplace());
  }

  Value value_named(const std::string& name) const {
    const auto found = values_.find(name);
    if (found == values_.end()) fail("there is no value %{} here", name);
    return found->second;
  }

  void define(const Names& names, const Values& values) {
    for (size_t i = 0; i < names.size(); ++i) {
      if (!values_.emplace(names[i], values[i]).second) fail("%{} is defined twice", names[i]);
      defined_.push_back(names[i]);
    }
  }

  Lexer& in_;
  const Heading& heading_;
  TypeReader& reader_;
  const Callees& callees_;
  Builder builder_;
  std::unordered_map<std::string, Value> values_;
  Names defined_;
};

void read_version(Lexer& in) {
  if (!in.accept("minitvm")) in.expected(fmt::format("'minitvm {}'", text::kVersion));
  const int64_t version = in.integer();
  if (version < 1) fail("there is no version {} of the text form", version);
  if (version > text::kVersion) {
    fail("this is version {} of the text form, and this MiniTVM reads up to version {}: upgrade it",
         version, text::kVersion);
  }
}

Input read_input(Lexer& in, TypeReader& reader, const std::string& name, const Type& type) {
  Input input{.name = name, .overridable = in.accept("overridable")};
  if (in.accept("=")) {
    input.weight = read_tensor(in, parse_data_type(in.peek()) ? reader.type() : type);
  }
  return input;
}

/// Reads up to a function's body, and skips that. `inputs` is null unless this is the entry.
Heading read_heading(Lexer& in, std::vector<Input>* inputs) {
  const size_t start = in.offset();
  in.expect("function");
  Heading heading{start, in.name(), TypeReader(in)};
  TypeReader& reader = heading.reader;
  Signature& signature = heading.signature;
  in.list("(", ")", [&] {
    const std::string& name = heading.param_names.emplace_back(read_value_name(in));
    in.expect(":");
    const Type& type = signature.params.emplace_back(reader.type());
    if (inputs != nullptr) inputs->push_back(read_input(in, reader, name, type));
  });
  const Symbols bound = new_symbols(signature.params, [](const Symbol&) { return false; });
  heading.declares_results = inputs == nullptr || in.at("->");
  if (heading.declares_results) {
    const size_t mark = reader.mark();
    in.expect("->");
    in.list("(", ")", [&] { signature.results.push_back(reader.type()); });
    new_symbols(signature.results, [&](const Symbol& symbol) { return contains(bound, symbol); });
    reader.forget_since(mark);
  }
  heading.body = in.offset();
  in.expect("{");
  for (int64_t depth = 1; depth > 0; in.take()) {
    if (in.at(Lexer::Kind::End)) in.expected("'}'");
    if (in.at("\"")) in.expected("a string that ends on its line");
    depth += (in.at("{") ? 1 : 0) - (in.at("}") ? 1 : 0);
  }
  return heading;
}

Module read_module(Lexer& in) {
  read_version(in);
  Module module;
  std::vector<Heading> headings{read_heading(in, &module.inputs)};
  Callees callees;
  while (!in.at(Lexer::Kind::End)) {
    const Heading& heading = headings.emplace_back(read_heading(in, nullptr));
    in.blame(heading.start);
    if (!callees.emplace(heading.name, heading.signature).second) {
      fail("two functions are named '{}'", heading.name);
    }
  }
  for (Heading& heading : headings) {
    Names* outputs = module.functions.empty() ? &module.outputs : nullptr;
    module.functions.push_back(BodyParser(in, heading, callees).parse(outputs));
  }
  return module;
}

}  // namespace

Module parse(std::string_view text) {
  Lexer in(text);
  Module module;
  try {
    module = read_module(in);
  } catch (const Error& error) {
    fail("{}: {}", in.where(), error.what());
  }
  verify(module);
  return module;
}

bool looks_like_text_form(std::string_view text) { return Lexer(text).at("minitvm"); }

}  // namespace minitvm::ir
