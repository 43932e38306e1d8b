// Whatever the library records must read back. The input is a text, for labels and a message. If it
// starts with a number, it is repeated that often.
#include "fuzz/target.h"
#include "trace/reader.h"
#include "trace/writer.h"

#include <algorithm>
#include <cstdlib>
#include <fcntl.h>
#include <unistd.h>

namespace gpumem::fuzz {
namespace {

// A process has one recording, so this takes from it piece by piece.
class Recorder {
public:
    Recorder() {
        trace_writer::start(path_of(file_));
        version_line_ = take();
    }

    std::string take_trace() { return version_line_ + take(); }

private:
    std::string take() {
        const off_t end = lseek(file_.get(), 0, SEEK_END);
        std::string bytes(end - taken_, '\0');
        EXPECT(pread(file_.get(), bytes.data(), bytes.size(), taken_) == end - taken_);
        EXPECT(fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, end) == 0);
        taken_ = end;
        return bytes;
    }

    Descriptor file_ = file_holding("");
    std::string version_line_;
    off_t taken_ = 0;
};

std::string repeated_text(std::string_view input) {
    const std::string once(input);
    char *start = nullptr;
    const uint64_t times = std::strtoull(once.c_str(), &start, 10);
    const std::string piece = once.substr(start - once.c_str());
    std::string text = piece;
    for (uint64_t count = 1; count < times && !piece.empty() && text.size() < 70'000; ++count) {
        text += piece;
    }
    return text;
}

} // namespace

bool check_recording_input(std::string_view input) {
    static Recorder recorder;
    const std::string text = repeated_text(input);
    const uint64_t number = UINT64_MAX - input.size();
    trace_writer::name_stream(UINT32_MAX, text);
    trace_writer::allocate(number, number - 1, UINT32_MAX, text.c_str());
    trace_writer::free(number);
    trace_writer::fault(text); // which also writes out what is buffered

    const Descriptor file = file_holding(recorder.take_trace());
    trace::Reader reader(path_of(file));
    const auto next = [&](trace::Record::Kind kind) {
        const trace::Record *record = reader.next_record();
        EXPECT(record != nullptr && record->kind == kind);
        return *record;
    };
    EXPECT(next(trace::Record::Kind::stream).text == text.substr(0, 1024));
    const trace::Record allocation = next(trace::Record::Kind::block);
    EXPECT(allocation.text == text.substr(0, std::min<size_t>(1024, text.find('\0'))));
    EXPECT(allocation.event.id == number && allocation.event.bytes == number - 1);
    EXPECT(allocation.stream == UINT32_MAX);
    EXPECT(next(trace::Record::Kind::block).event.operation == trace::Operation::free);
    EXPECT(next(trace::Record::Kind::fault).text == text.substr(0, 65536));
    EXPECT(reader.next_record() == nullptr && reader.warning().empty());
    return true;
}

} // namespace gpumem::fuzz
