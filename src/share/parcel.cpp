#include "share/parcel.h"

#include "base/error.h"
#include "base/whole_file.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

namespace gpumem::share {
namespace {

static_assert(sizeof(Envelope) == 16);

Descriptor file_with(const std::string &manifest) {
    Descriptor file(memfd_create("gpumem-manifest", MFD_CLOEXEC));
    if (!file || !may_write_file_of(manifest.size()) || !file.write(manifest)) {
        fail_to_open("the message's manifest");
    }
    return file;
}

void check_envelope(const Envelope &envelope, const Received &received) {
    if (received.size == 0 && received.files.empty()) {
        fail(GPUMEM_ERROR_DISCONNECTED,
             "nothing can be received: the other process has ended, or has closed the socket");
    }
    if (envelope.mark != Envelope::expected_mark) {
        refuse_message("it is not from gpumem_buffer_send. Is there other data on the socket?");
    }
    if (received.size >= offsetof(Envelope, manifest_size) &&
        envelope.version != Envelope::current_version) {
        fail(GPUMEM_ERROR_VERSION_MISMATCH, "the message has version ", envelope.version,
             ", and this gpumem reads version ", Envelope::current_version);
    }
    if (received.size != sizeof envelope) {
        refuse_message(text("it is ", received.size < sizeof envelope ? "cut short" : "too long",
                            ", with ", received.size, " bytes in place of ", sizeof envelope));
    }
    if (envelope.manifest_size > Manifest::most_bytes) {
        refuse_message(text("the size of its manifest is ", envelope.manifest_size,
                            ", and the limit is ", Manifest::most_bytes));
    }
    require_files(received, 2);
}

Manifest read_manifest(int file, uint32_t size) {
    struct stat facts {};
    if (fstat(file, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_size != size) {
        refuse_message(text("its first descriptor is not a manifest of ", size, " bytes"));
    }
    std::string bytes(size, '\0');
    if (pread(file, bytes.data(), size, 0) != static_cast<ssize_t>(size)) {
        refuse_message("its manifest cannot be read");
    }
    return Manifest::decode(bytes);
}

void require_own_socket(const PrivateDescriptor &file) {
    if (unix_socket_type(file.get()) != SOCK_SEQPACKET) {
        refuse_message("a descriptor that should be one of gpumem's sockets is not");
    }
}

/// Whatever is not in the queue by now will never come.
std::vector<PrivateDescriptor> unpack(const PrivateDescriptor &queue, size_t count) {
    require_own_socket(queue);
    expect_descriptors(count);
    std::vector<PrivateDescriptor> files;
    files.reserve(count);
    for (;;) {
        uint32_t batch_size = 0;
        std::optional<Received> batch;
        try {
            batch = receive_message(queue.get(), room_in(batch_size), most_files_in_a_message,
                                    Deadline(0));
        } catch (const Error &error) {
            refuse_message(error.what());
        }
        if (!batch || batch->size == 0) {
            break;
        }
        if (batch->size != sizeof batch_size || batch_size == 0 ||
            batch_size > count - files.size()) {
            refuse_message(text("its descriptors are not the ", count, " that its manifest lists"));
        }
        require_files(*batch, batch_size);
        std::ranges::move(batch->files, std::back_inserter(files));
    }
    if (files.size() != count) {
        refuse_message(
            text("it is cut short, with ", files.size(), " of its ", count, " descriptors"));
    }
    return files;
}

} // namespace

void require_files(const Received &received, size_t count) {
    if (received.files.size() < count && received.lost_files) {
        fail_for_open_files();
    }
    if (received.files.size() < count) { // Some sandboxes do not say what they have dropped.
        blame_open_file_limit();
    }
    if (received.files.size() != count || received.had_more_files) {
        refuse_message(text("it came with ", received.had_more_files ? "over " : "",
                            received.files.size(), " descriptors where there should be ", count));
    }
}

void require_parcel_socket(int socket) {
    if (const int type = unix_socket_type(socket); type != SOCK_STREAM && type != SOCK_SEQPACKET) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "descriptor ", socket,
             " is not a Unix socket of type SOCK_STREAM or SOCK_SEQPACKET");
    }
}

ParcelWriter::ParcelWriter() {
    std::tie(packing_end_, unpacking_end_) = make_socket_pair();
}

void ParcelWriter::add(PrivateDescriptor file) {
    add_borrowed(owned_.emplace_back(std::move(file)).get());
}

void ParcelWriter::add_borrowed(int file) {
    batch_.push_back(file);
    if (batch_.size() == most_files_in_a_message) {
        flush();
    }
}

void ParcelWriter::flush() {
    const auto count = static_cast<uint32_t>(batch_.size());
    try {
        if (count != 0) {
            send_message(packing_end_.get(), bytes_of(count), batch_);
        }
    } catch (const Error &error) {
        if (error.status() == GPUMEM_ERROR_TIMEOUT) {
            fail(GPUMEM_ERROR_IO, "the message has more descriptors than a socket can hold. Send "
                                  "smaller parts, or raise the sysctl net.core.wmem_default");
        }
        throw;
    }
    batch_.clear();
    owned_.clear();
}

void ParcelWriter::send(int socket, const Manifest &manifest, const Deadline &deadline) {
    const std::string bytes = manifest.encode();
    flush();
    packing_end_ = {};
    const Descriptor file = file_with(bytes);
    const Envelope envelope{.manifest_size = static_cast<uint32_t>(bytes.size())};
    if (!send_message(socket, bytes_of(envelope), std::array{file.get(), unpacking_end_.get()},
                      deadline)) {
        fail(GPUMEM_ERROR_DISCONNECTED,
             "nothing can be sent: the other process has ended, or has closed the socket");
    }
}

Parcel Parcel::receive(int socket, const Deadline &deadline) {
    Envelope envelope; // What a short message lacks stays as it should be.
    const std::optional<Received> received =
        receive_message(socket, room_in(envelope), 2, deadline);
    if (!received) {
        fail(GPUMEM_ERROR_TIMEOUT, "timed out: nothing has been sent");
    }
    check_envelope(envelope, *received);

    Parcel parcel;
    parcel.manifest = read_manifest(received->files[0].get(), envelope.manifest_size);
    std::vector<PrivateDescriptor> &files = parcel.pages;
    files = unpack(received->files[1], parcel.manifest.descriptor_count());
    const auto sockets = files.begin() + std::ssize(parcel.manifest.page_sizes);
    std::for_each(sockets, files.end(), require_own_socket);
    std::move(sockets, sockets + parcel.manifest.hold_count, std::back_inserter(parcel.holds));
    if (parcel.manifest.is_paired) {
        parcel.pair = std::move(files.back());
    }
    files.erase(sockets, files.end());
    return parcel;
}

} // namespace gpumem::share
