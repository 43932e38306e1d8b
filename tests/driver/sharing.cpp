// Pages that travel to another process as file descriptors.
#include "harness.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

namespace gpumem::driver_tests {
namespace {

constexpr auto as_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
constexpr std::size_t words_in_shared_page = page / sizeof(unsigned);
constexpr unsigned pages_sent = 2;

CUmemGenericAllocationHandle create_shareable(Gpu &gpu) {
    CUmemAllocationProp properties = properties_for(on_device);
    properties.requestedHandleTypes = as_descriptor;
    CUmemGenericAllocationHandle handle = 0;
    STEP(cu().cuMemCreate(&handle, page, &properties, 0));
    gpu.at_end([=] { cu().cuMemRelease(handle); });
    return handle;
}

CUresult export_page(int &descriptor, CUmemGenericAllocationHandle handle) {
    return cu().cuMemExportToShareableHandle(&descriptor, handle, as_descriptor, 0);
}

CUresult import_page(CUmemGenericAllocationHandle &handle, int descriptor) {
    return cu().cuMemImportFromShareableHandle(&handle, words_at(descriptor), as_descriptor);
}

std::ptrdiff_t open_descriptor_count() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

// A message of one byte, with room for one descriptor.
class Envelope {
public:
    static void send(int socket, int descriptor) {
        Envelope envelope;
        cmsghdr *control = CMSG_FIRSTHDR(&envelope.message_);
        control->cmsg_len = CMSG_LEN(sizeof descriptor);
        control->cmsg_level = SOL_SOCKET;
        control->cmsg_type = SCM_RIGHTS;
        std::memcpy(CMSG_DATA(control), &descriptor, sizeof descriptor);
        REQUIRE(sendmsg(socket, &envelope.message_, 0) == 1);
    }

    static int receive(int socket) {
        Envelope envelope;
        REQUIRE(recvmsg(socket, &envelope.message_, MSG_DONTWAIT) == 1);
        REQUIRE(envelope.message_.msg_controllen != 0);
        int descriptor = -1;
        std::memcpy(&descriptor, &envelope.control_[CMSG_LEN(0)], sizeof descriptor);
        return descriptor;
    }

private:
    char byte_ = 0;
    iovec data_{&byte_, 1};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
    msghdr message_{nullptr, 0, &data_, 1, control_.data(), control_.size(), 0};
};

// The process runs the hidden test below.
void send_to_importer(const std::vector<CUmemGenericAllocationHandle> &handles) {
    std::array<int, 2> sockets{};
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()) == 0);
    for (const CUmemGenericAllocationHandle handle : handles) {
        int descriptor = -1;
        STEP(export_page(descriptor, handle));
        Envelope::send(sockets[0], descriptor);
        close(descriptor);
    }
    const testing::Outcome outcome =
        testing::run_program({std::filesystem::read_symlink("/proc/self/exe"), "[importer]"},
                             {"GPUMEM_TEST_SOCKET=" + std::to_string(sockets[1]),
                              "GPUMEM_SIM_BYTES=1MiB"}); // less than one page
    close(sockets[0]);
    close(sockets[1]);
    INFO(outcome.output);
    CHECK(outcome.ending == "exit 0");
    CHECK(outcome.output.find("in 1 test case") != std::string::npos);
}

} // namespace

TEST_CASE("the process that imports pages", "[.][importer]") {
    const char *socket = std::getenv("GPUMEM_TEST_SOCKET");
    REQUIRE(socket != nullptr);
    Gpu gpu;
    const int file = memfd_create("destination", MFD_CLOEXEC);
    REQUIRE(ftruncate(file, page) == 0);
    auto *words =
        static_cast<unsigned *>(mmap(nullptr, page, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    STEP(cu().cuMemHostRegister(words, page, 0));
    const CUdeviceptr address = gpu.reserve(page);
    CUstream stream = gpu.stream();

    for (unsigned index = 0; index < pages_sent; ++index) {
        const int descriptor = Envelope::receive(std::stoi(socket));
        CUmemGenericAllocationHandle handle = 0;
        STEP(import_page(handle, descriptor));
        close(descriptor);
        STEP(cu().cuMemMap(address, page, 0, handle, 0));
        STEP(set_access(address, page, on_device,
                        index == 0 ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                   : CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
        STEP(cu().cuMemcpyAsync(address_of(words), address, page, stream));
        STEP(cu().cuStreamSynchronize(stream));
        CHECK(std::count(words, words + words_in_shared_page, 100 + index) == words_in_shared_page);
        STEP(cu().cuMemUnmap(address, page));
        STEP(cu().cuMemRelease(handle));
    }
    SUCCEEDS(cu().cuMemHostUnregister(words));
}

TEST_CASE("another process reads exported pages, before a fault and after it", "[facts]") {
    isolated([] {
        Gpu gpu;
        std::vector<CUmemGenericAllocationHandle> handles;
        for (unsigned index = 0; index < pages_sent; ++index) {
            const CUdeviceptr address = gpu.reserve(page);
            handles.push_back(create_shareable(gpu));
            gpu.map(address, page, handles.back());
            STEP(set_access(address, page, on_device));
            gpu.fill(address, words_in_shared_page, 100 + index);
        }
        send_to_importer(handles);

        // The second importer also shows that the first one's release left the bytes alone.
        STEP(launch(gpu.kernel("write_to_address"), nullptr, CUdeviceptr{0}));
        REQUIRE(cu().cuCtxSynchronize() == CUDA_ERROR_ILLEGAL_ADDRESS);
        STEP(cu().cuCtxSetCurrent(nullptr));
        send_to_importer(handles);
    });
}

TEST_CASE("a descriptor or an import keeps a released page, also in its own process", "[facts]") {
    Gpu gpu;
    const CUdeviceptr address = gpu.reserve(page);
    CUmemAllocationProp properties = properties_for(on_device);
    properties.requestedHandleTypes = as_descriptor;
    CUmemGenericAllocationHandle handle = 0;
    STEP(cu().cuMemCreate(&handle, page, &properties, 0));
    const auto map_and_release = [&] {
        STEP(cu().cuMemMap(address, page, 0, handle, 0));
        STEP(set_access(address, page, on_device));
        STEP(cu().cuMemRelease(handle));
    };
    const auto free_bytes = [] {
        std::size_t free = 0;
        std::size_t total = 0;
        STEP(cu().cuMemGetInfo(&free, &total));
        return free;
    };
    int descriptor = -1;
    STEP(export_page(descriptor, handle));
    map_and_release();
    gpu.fill(address, words_in_shared_page, 7);
    STEP(cu().cuMemUnmap(address, page));

    STEP(import_page(handle, descriptor));
    close(descriptor);
    map_and_release();
    const std::size_t while_held = free_bytes();
    CHECK(gpu.read_word(address) == 7);
    STEP(cu().cuMemUnmap(address, page));
    CHECK((!on_simulator() || free_bytes() == while_held + page));
}

TEST_CASE("only a page that was made for it is exported, and only an export imported", "[facts]") {
    Gpu gpu;
    int descriptor = -1;
    CHECK(export_page(descriptor, gpu.create(page)) == CUDA_ERROR_INVALID_VALUE);

    const int other = memfd_create("not a page", MFD_CLOEXEC);
    CUmemGenericAllocationHandle handle = 0;
    CHECK(import_page(handle, other) != CUDA_SUCCESS);
    close(other);
}

TEST_CASE("an export takes one close-on-exec descriptor, and a live page takes none", "[facts]") {
    isolated([] {
        Gpu gpu;
        const CUmemGenericAllocationHandle handle = create_shareable(gpu);
        int first = -1;
        STEP(export_page(first, handle));
        const std::ptrdiff_t before = open_descriptor_count();
        for (int index = 0; index < 8; ++index) {
            create_shareable(gpu);
        }
        CHECK(open_descriptor_count() == before);

        int second = -1;
        STEP(export_page(second, handle));
        CHECK(open_descriptor_count() == before + 1);
        CHECK(fcntl(second, F_GETFD) == FD_CLOEXEC);

        // It was the lowest free descriptor, so with this limit none is left.
        close(second);
        rlimit usual{};
        REQUIRE(getrlimit(RLIMIT_NOFILE, &usual) == 0);
        const rlimit lowered{static_cast<rlim_t>(second), usual.rlim_max};
        REQUIRE(setrlimit(RLIMIT_NOFILE, &lowered) == 0);
        const CUresult at_limit = export_page(second, handle);
        REQUIRE(setrlimit(RLIMIT_NOFILE, &usual) == 0);
        CHECK(at_limit != CUDA_SUCCESS);
        SUCCEEDS(export_page(second, handle));
    });
}

TEST_CASE("a device has the same UUID in every process", "[facts]") {
    CUuuid uuid{};
    STEP(cu().cuInit(0));
    STEP(cu().cuDeviceGetUuid(&uuid, 0));
    std::string text;
    for (const char byte : uuid.bytes) {
        text += std::to_string(byte) + ".";
    }
    isolated({"GPUMEM_TEST_UUID=" + text}, [&] { CHECK(text == std::getenv("GPUMEM_TEST_UUID")); });
}

TEST_CASE("the compute mode can be read", "[facts]") {
    int mode = -1;
    STEP(cu().cuInit(0));
    STEP(cu().cuDeviceGetAttribute(&mode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, 0));
    CHECK((mode == CU_COMPUTEMODE_DEFAULT || mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS));
}

TEST_CASE("a device can play one in exclusive mode with no room for a context", "[simulator]") {
    gpumem_sim_options_t options{};
    options.device_bytes = mebibyte - 1;
    const FreshSimulator simulator(options);
    REQUIRE(CONTROL(set_attribute)(0, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE,
                                   CU_COMPUTEMODE_EXCLUSIVE_PROCESS) == 0);
    int mode = -1;
    STEP(cu().cuDeviceGetAttribute(&mode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, 0));
    CHECK(mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS);
    CUcontext context = nullptr;
    CHECK(cu().cuDevicePrimaryCtxRetain(&context, 0) == CUDA_ERROR_OUT_OF_MEMORY);
}

} // namespace gpumem::driver_tests
