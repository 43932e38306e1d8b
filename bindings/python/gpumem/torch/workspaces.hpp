// cuBLAS's workspaces, at the end of a region's scope.
//
// PyTorch caches one for each thread and stream. One that lies in a region would serve later work
// outside it, also during a pause. So gpumem.torch has PyTorch drop them all when a scope ends. A
// graph that was captured with one goes on using it, so its free is put off until that graph ends.
#pragma once

#include "native_pools.hpp"

#include <set>

namespace gpumem_torch {

class Workspaces {
public:
    /// A graph's pool, on the device that has it.
    using Graph = std::pair<NativePools *, MempoolId_t>;

    void note_capture(Graph graph) {
        const std::lock_guard lock(mutex_);
        recent_.insert(graph);
    }

    /// Between these two, what the thread frees are workspaces.
    void begin_dropping() {
        ++dropping_threads_;
        is_dropping_here = true;
    }
    void end_dropping() {
        is_dropping_here = false;
        --dropping_threads_;
        const std::lock_guard lock(mutex_);
        for (auto graph = recent_.begin(); graph != recent_.end();) {
            graph = graph->first->is_diverted_to(graph->second) ? std::next(graph)
                                                                : recent_.erase(graph);
        }
    }

    /// Whether it has taken over the free of that address.
    bool puts_off(void *address) {
        if (C10_LIKELY(dropping_threads_.load(std::memory_order_relaxed) == 0) ||
            !is_dropping_here) {
            return false;
        }
        const std::lock_guard lock(mutex_);
        if (!recent_.empty()) {
            put_off_.emplace(address, recent_);
        }
        return !recent_.empty();
    }

    /// For a pool that nothing holds any more. Gives the workspaces that can now be freed.
    std::vector<void *> note_end(Graph graph) {
        std::vector<void *> unused;
        const std::lock_guard lock(mutex_);
        recent_.erase(graph);
        for (auto each = put_off_.begin(); each != put_off_.end();) {
            each->second.erase(graph);
            if (each->second.empty()) {
                unused.push_back(each->first);
                each = put_off_.erase(each);
            } else {
                ++each;
            }
        }
        return unused;
    }

private:
    static inline thread_local bool is_dropping_here = false;
    std::atomic<int> dropping_threads_{0};

    std::mutex mutex_;
    std::set<Graph> recent_;                    // those that may use the cached workspaces
    std::map<void *, std::set<Graph>> put_off_; // and who may use each
};

} // namespace gpumem_torch
