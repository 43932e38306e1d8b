// The keeper's side: it holds the descriptors of named states. Nothing here needs CUDA.
#pragma once

namespace gpumem::keep {

/// Answers questions until `stop` can be read, and then lets go of everything.
void serve(int listener, int stop);

} // namespace gpumem::keep
