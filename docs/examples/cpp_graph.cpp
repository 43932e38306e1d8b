// Captures a launch and replays it. The argument is a module with the `add` of
// tests/support/test_kernels.cu, which adds x and y to the sum.
#include <gpumem.hpp>

#include <iostream>
#include <vector>

int main(int argument_count, char **arguments) try {
    if (argument_count != 2) {
        std::cerr << "usage: cpp_graph MODULE\n";
        return 2;
    }
    const char *path = arguments[1];
    const unsigned count = 1000;
    const gpumem::Context context;
    const gpumem::Stream stream(context);
    const auto x = gpumem::Buffer<float>::from_host(context, std::vector<float>(count, 1));
    const auto y = gpumem::Buffer<float>::from_host(context, std::vector<float>(count, 2));
    const auto sum = gpumem::Buffer<float>::zeroed(context, count);

    const gpumem::Kernel add = gpumem::Module::load_file(context, path).kernel("add");
    const gpumem::Graph graph = stream.capture([&] {
        add.launch({4, 256, stream}, read_only(x), read_only(y), sum, count);
    });
    graph.launch(stream);

    if (sum.to_vector() != std::vector<float>(count, 3)) {
        std::cerr << "the sums are wrong\n";
        return 1;
    }
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
