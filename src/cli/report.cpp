#include "cli/commands.h"
#include "cli/failure.h"
#include "cli/output_file.h"
#include "cli/report/json.h"
#include "cli/report/page.h"
#include "cli/report/text.h"

#include <filesystem>

namespace gpumem::cli {
namespace {

std::string render_report(Format format, const Summary &summary, std::string_view trace_name) {
    if (format == Format::html) {
        return render_page(summary, trace_name);
    }
    return (format == Format::json ? render_json : render_text)(summary, trace_name);
}

} // namespace

void run_report(const Arguments &arguments) {
    trace::Reader reader(arguments.trace);
    const OutputFile output(arguments.output);
    if (output.would_replace(arguments.trace)) {
        throw UsageError("the report would overwrite the trace: name another file with -o");
    }
    const Summary summary = summarize(reader);
    warn(reader.warning());
    if (summary.allocations == 0) {
        warn("the trace has no events");
    }
    // Without its folder, since reports get passed around.
    const std::string name = std::filesystem::path(arguments.trace).filename();
    output.write(render_report(arguments.format.value_or(Format::text), summary,
                               arguments.trace == "-" ? "standard input" : name));
}

} // namespace gpumem::cli
