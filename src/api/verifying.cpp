#include "api/call.hpp"
#include "container/ops/verify_container.hpp"
#include "railyard/error.hpp"

namespace railyard {

Verification Client::verify(std::string_view container, const VerifyOptions& options,
                            const Monitor& monitor) const {
  Call call(*this, monitor);
  const Location location = Location::parse(container).resolved();
  return call.transfer("verify", location.text(), "", [&] {
    Verification report;
    try {
      if (options.repair) prepare_repair(call, location, options, report);
      OpenedContainer opened(call, location);
      opened.require();
      verify_container(opened.container, options, report, call.context());
    } catch (const Error&) {
      // The report is lost with the failure, and a rerun would find the log whole.
      if (!report.log_loss.empty()) call.context().notify(report.log_loss);
      throw;
    }
    const Summary summary = call.summary();
    report.totals = summary.totals;
    report.seconds = summary.seconds;
    return report;
  });
}

}  // namespace railyard
