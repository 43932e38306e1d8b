// The kernels of the heap's tests. A block's bytes follow from a tag, which is its place in a list.
#include "gpumem_heap.cuh"

namespace {

using Word = unsigned long long;
using Block = unsigned char *;

__device__ unsigned thread_index() {
    return blockIdx.x * blockDim.x + threadIdx.x;
}

// tests/api/heap_rig.h has the same formula.
__device__ unsigned char byte_of(unsigned tag, Word offset) {
    return ((tag + 1) * 0x9E3779B1U + unsigned(offset) * 0x85EBCA6BU) >> 24;
}

__device__ Block marked(void *memory, Word size, unsigned tag) {
    const auto block = static_cast<Block>(memory);
    for (Word offset = 0; block != nullptr && offset < size; ++offset) {
        block[offset] = byte_of(tag, offset);
    }
    return block;
}

} // namespace

/// The list of sizes repeats.
extern "C" __global__ void allocate(gpumem_device_heap *heap, Block *blocks, unsigned count,
                                    const Word *sizes, unsigned size_count, bool marks) {
    const unsigned index = thread_index();
    if (index < count) {
        const Word size = sizes[index % size_count];
        blocks[index] = marked(gpumem_malloc(heap, size), marks ? size : 0, index);
    }
}

/// Goes through the list backwards, so that a block is not freed by the thread that made it. Spares
/// every nth block, unless `spared` is 0.
extern "C" __global__ void release(gpumem_device_heap *heap, const Block *blocks, unsigned count,
                                   unsigned spared, unsigned *refusals) {
    const unsigned index = count - 1 - thread_index();
    if (thread_index() < count && (spared == 0 || index % spared != 0) &&
        !gpumem_free(heap, blocks[index])) {
        atomicAdd(refusals, 1U);
    }
}

extern "C" __global__ void measure(gpumem_device_heap *heap, const Block *blocks, unsigned count,
                                   Word *sizes) {
    const unsigned index = thread_index();
    if (index < count) {
        sizes[index] = gpumem_size_of(heap, blocks[index]);
    }
}

// The build for another version needs no more, and each call of the allocator is slow to compile.
#ifndef BASIC_KERNELS_ONLY

struct Parameters {
    unsigned count;
    gpumem_device_heap *heap;
    Block *blocks;
    Word size;
};

extern "C" __global__ void allocate_by_parameters(Parameters parameters) {
    const unsigned index = thread_index();
    if (index < parameters.count) {
        parameters.blocks[index] =
            marked(gpumem_malloc(parameters.heap, parameters.size), parameters.size, index);
    }
}

/// Each thread has four entries, and stops at the first size of 0. Two threads in five use the
/// second heap and its list. One in three calls from a place of its own, and frees as it goes.
extern "C" __global__ void diverge(gpumem_device_heap *first_heap, Block *first_blocks,
                                   gpumem_device_heap *second_heap, Block *second_blocks,
                                   const Word *sizes, unsigned threads) {
    const unsigned thread = thread_index();
    if (thread >= threads) {
        return;
    }
    gpumem_device_heap *heap = thread % 5 < 2 ? second_heap : first_heap;
    Block *blocks = thread % 5 < 2 ? second_blocks : first_blocks;
    for (unsigned entry = 4 * thread; entry < 4 * thread + 4 && sizes[entry] != 0; ++entry) {
        if (thread % 3 == 0) {
            gpumem_free(heap, marked(gpumem_malloc(heap, entry % 300 + 1), entry % 300 + 1, 0));
        }
        if (thread % 7 < 3) {
            blocks[entry] = marked(gpumem_malloc(heap, sizes[entry]), sizes[entry], entry);
        } else {
            // The fence keeps the compiler from merging the two calls.
            __threadfence_block();
            blocks[entry] = marked(gpumem_malloc(heap, sizes[entry]), sizes[entry], entry);
        }
    }
}

namespace {

__device__ unsigned scramble(unsigned value) {
    value = (value ^ value >> 16) * 0x2C1B3C6DU + 1;
    return (value ^ value >> 13) * 0x297A2D39U;
}

/// A block in a mailbox is one word: its tag, then its distance from the heap in units of 16 bytes.
struct Letter {
    Word word;

    /// Up to 16 KiB, and small ones are the most common.
    __device__ static Word size_for(unsigned tag) {
        return (scramble(tag) >> 8) % (8U << tag % 12) + 1;
    }
    __device__ unsigned tag() const { return unsigned(word >> 32); }
    __device__ Block block(gpumem_device_heap *heap) const {
        return reinterpret_cast<Block>(heap) + Word{unsigned(word)} * 16;
    }
};

struct Tally {
    Word sent;
    Word received;
    Word refused;
    Word damaged;
};

__device__ void receive(gpumem_device_heap *heap, Letter letter, Tally *tally) {
    if (letter.word == 0) {
        return;
    }
    const Block block = letter.block(heap);
    const Word size = Letter::size_for(letter.tag());
    bool is_intact = gpumem_size_of(heap, block) == size;
    for (Word offset = 0; offset < size; ++offset) {
        is_intact &= block[offset] == byte_of(letter.tag(), offset);
    }
    is_intact &= gpumem_free(heap, block);
    atomicAdd(is_intact ? &tally->received : &tally->damaged, Word{1});
}

} // namespace

/// In each round a thread swaps a new block for whatever a mailbox holds, and checks and frees
/// that. With no rounds, it empties a mailbox of its own.
extern "C" __global__ void trade(gpumem_device_heap *heap, Word *mailboxes, unsigned threads,
                                 unsigned rounds, unsigned seed, Tally *tally) {
    const unsigned thread = thread_index();
    for (unsigned round = 0; thread < threads && (round < rounds || round == 0); ++round) {
        const unsigned tag = scramble(scramble(thread + seed * threads) + round);
        const Word size = rounds != 0 ? Letter::size_for(tag) : 0;
        const Block block = marked(gpumem_malloc(heap, size), size, tag);
        if (size != 0) {
            atomicAdd(block != nullptr ? &tally->sent : &tally->refused, Word{1});
        }
        const Word distance = reinterpret_cast<Word>(block) - reinterpret_cast<Word>(heap);
        __threadfence();
        const Letter letter{atomicExch(&mailboxes[rounds != 0 ? (tag >> 8) % threads : thread],
                                       block != nullptr ? Word{tag} << 32 | distance / 16 : 0)};
        __threadfence();
        receive(heap, letter, tally);
    }
}

#endif
