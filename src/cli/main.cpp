#include <iostream>

#include "base/error.h"
#include "cli/commands.h"

namespace {

enum ExitCode : uint8_t {
  Success = 0,
  FailedCheck = 1,
  BadInput = 2,
  InternalFault = 3,
  Interrupted = 130
};

ExitCode report_internal_fault(std::string_view message) {
  std::cerr << "minitvm: " << message << "\nThis is a fault in MiniTVM; please report it.\n";
  return InternalFault;
}

}  // namespace

int main(int argc, char** argv) {
  using namespace minitvm;
  try {
    const std::optional<cli::Arguments> arguments = cli::parse_arguments(argc, argv);
    if (!arguments) return Success;
    const cli::Outcome outcome = cli::execute(*arguments);
    const bool is_whole_line = outcome.results.empty() || outcome.results.ends_with('\n');
    std::cout << outcome.results << (is_whole_line ? "" : "\n") << std::flush;
    if (!std::cout) fail("cannot write to standard output");
    if (outcome.interrupted) return Interrupted;
    return outcome.passed ? Success : FailedCheck;
  } catch (const Error& error) {
    std::cerr << "minitvm: error: " << error.what() << '\n';
    return BadInput;
  } catch (const InternalError& error) {
    return report_internal_fault(error.what());
  } catch (const std::exception& error) {
    return report_internal_fault(std::string("internal error: ") + error.what());
  }
}
