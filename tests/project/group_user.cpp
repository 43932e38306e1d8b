// group_user MODULE: runs the kernels of group_kernels.cu on a GPU of compute capability 9.0.
#include <gpumem.hpp>

#include <iostream>

namespace {

using Words = gpumem::Buffer<unsigned>;

// A failure is printed in place of the words, so that one run shows all of them.
template <typename Function>
void show(const char *name, const gpumem::Context &context, Function launch) {
    std::cout << name << ':';
    try {
        const Words seen = Words::zeroed(context, 4);
        launch(seen);
        for (const unsigned word : seen.to_vector()) {
            std::cout << ' ' << word;
        }
    } catch (const gpumem::Error &error) {
        std::cout << ' ' << error.what() << " (driver code " << error.driver_code() << ')';
    }
    std::cout << std::endl;
}

} // namespace

int main(int argc, char **argv) try {
    if (gpumem::device_info().compute_major < 9) {
        std::cout << "no clusters\n";
        return 0;
    }
    const gpumem::Context context;
    const gpumem::Stream stream(context);
    const auto module = gpumem::Module::load_file(context, argc == 2 ? argv[1] : "");
    const gpumem::Kernel grid = module.kernel("pass_round_grid");
    const gpumem::Kernel cluster = module.kernel("pass_round_cluster");
    const Words written = Words::zeroed(context, 4);

    show("plain", context, [&](const Words &seen) { grid.launch({4, 1}, written, seen); });
    show("cooperative", context, [&](const Words &seen) {
        grid.launch({4, 1, stream, 0, true}, written, seen);
    });
    show("captured", context, [&](const Words &seen) {
        stream.capture([&] { grid.launch({4, 1, stream, 0, true}, written, seen); }).launch(stream);
    });
    show("no cluster", context, [&](const Words &seen) { cluster.launch({4, 1}, seen); });
    show("clusters of 2", context, [&](const Words &seen) {
        cluster.launch({4, 1, stream, 0, false, 2}, seen);
    });
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
