// Uses the memory resource through CCCL's own type-erased reference. It needs no CUDA runtime.
#include <gpumem_resource.hpp>

#include <cstdlib>
#include <iostream>

#if CCCL_VERSION >= 3001000
using Reference = cuda::mr::resource_ref<cuda::mr::device_accessible>;
#define ALLOCATE(resource, stream, size, alignment) (resource).allocate(stream, size, alignment)
#define DEALLOCATE(resource, stream, address, size)                                                \
    (resource).deallocate(stream, address, size, 256)
#else
using Reference = cuda::mr::async_resource_ref<cuda::mr::device_accessible>;
#define ALLOCATE(resource, stream, size, alignment)                                                \
    (resource).allocate_async(size, alignment, stream)
#define DEALLOCATE(resource, stream, address, size)                                                \
    (resource).deallocate_async(address, size, 256, stream)
#endif

#define REQUIRE(condition) ((condition) ? void() : throw std::logic_error("false: " #condition))

namespace {

constexpr std::size_t large = 40 << 20; // only one fits under the limit

template <typename Exception, typename Function>
bool throws(Function function) {
    try {
        function();
    } catch (const Exception &) {
        return true;
    }
    return false;
}

// gpumem's own fill plays the caller's work, through a borrow that the resource knows nothing of.
void fill(const gpumem::Context &context, void *address, int value, const gpumem::Stream &stream) {
    gpumem::Buffer<int>::borrow(context, static_cast<int *>(address), 4).fill_async(value, stream);
}

} // namespace

int main() try {
    gpumem::ContextOptions options;
    options.limit_bytes = 64 << 20;
    gpumem::Context context(options);
    const gpumem::Context other;
    const gpumem::Stream first(other), second(other);
    gpumem::MemoryResource resource(context, "resource");
    Reference reference(resource);
    REQUIRE(resource == gpumem::MemoryResource(resource) &&
            resource != gpumem::MemoryResource(context));

    void *address = ALLOCATE(reference, first.raw(), large, 1 << 16);
    REQUIRE(reinterpret_cast<std::uintptr_t>(address) % (1 << 16) == 0);
    REQUIRE(context.snapshot().at(0).label == "resource");
    REQUIRE(throws<std::bad_alloc>([&] { (void)ALLOCATE(reference, first.raw(), large, 256); }));
    REQUIRE(throws<std::bad_alloc>([&] { resource.allocate_sync(SIZE_MAX); }));
    REQUIRE(throws<std::bad_alloc>(
        [&] { gpumem::ResourceAllocator<int>(resource).allocate(SIZE_MAX); }));
    REQUIRE(throws<gpumem::Error>([&] { resource.allocate_sync(1, 3); }));
    REQUIRE(throws<gpumem::Error>([&] { gpumem::Allocator<char>(context).allocate(large); }));
    DEALLOCATE(reference, second.raw(), address, large);

    // Once a synchronous allocation returns, the work on the memory's last use has ended.
    address = resource.allocate_sync(large);
    fill(other, address, 1, second);
    const gpumem::Event filled(other);
    filled.record(second);
    resource.deallocate_sync(address, large);
    address = resource.allocate_sync(large);
    REQUIRE(filled.is_done());
    resource.deallocate_sync(address, large);
    REQUIRE(context.stats().live_blocks == 0);

    context.close();
    address = resource.allocate_sync(1);
    REQUIRE(gpumem::pointer_info(address).has_value());
    resource.deallocate_sync(address, 1);
    std::cout << "the resource works\n";
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
