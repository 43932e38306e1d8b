#include "rescue/page_transfer.h"

#include "rescue/target.h"
#include "share/pages.h"

namespace gpumem::rescue {
namespace {

struct Batch {
    struct Delivery {
        Source *source;
        bool is_last;
    };

    Request request{.kind = Request::copy};
    std::vector<Range> pages;
    std::vector<share::PrivateDescriptor> files;
    std::vector<Delivery> deliveries; // one for each piece
};

class PageTransfer {
public:
    PageTransfer(Helper &helper, std::span<Source> sources) : helper_(helper), sources_(sources) {}

    void run() {
        std::array<Batch, area_bytes / batch_bytes> batches;
        size_t sent = 0;
        for (size_t delivered = 0;; ++delivered) {
            for (; sent < delivered + batches.size() && !sources_.empty(); ++sent) {
                Batch &batch = batches[sent % batches.size()];
                plan(batch, sent % batches.size() * batch_bytes);
                helper_.send(batch.request, share::numbers_of(batch.files));
                batch.files.clear();
                if (sources_.empty()) {
                    helper_.rest();
                }
            }
            if (delivered == sent) {
                helper_.await(); // to the rest
                return;
            }
            helper_.await();
            deliver(batches[delivered % batches.size()]);
        }
    }

private:
    void plan(Batch &batch, uint64_t area_offset) {
        batch = {};
        batch.pages.reserve(most_pages);
        batch.files.reserve(most_pages);
        batch.deliveries.reserve(most_pieces);
        const uint64_t area_end = area_offset + batch_bytes;
        while (!sources_.empty() && batch.deliveries.size() < most_pieces &&
               area_offset < area_end) {
            Source &source = sources_.front();
            const Range rest{source.item->range.begin + planned_, source.item->range.end};
            const std::optional<uint32_t> page =
                source.item->has_failed() ? std::nullopt : page_for(batch, source, rest.begin);
            if (page) {
                const Range range = batch.pages[*page];
                const uint64_t size =
                    std::min(std::min(rest.end, range.end) - rest.begin, area_end - area_offset);
                batch.request.add_piece(*page, rest.begin - range.begin, size, area_offset);
                batch.deliveries.push_back({&source, size == rest.size()});
                area_offset += size;
                planned_ += size;
            } else if (!source.item->has_failed()) {
                return;
            }
            if (source.item->has_failed() || planned_ == source.item->range.size()) {
                sources_ = sources_.subspan(1);
                planned_ = 0;
            }
        }
    }

    /// Nothing if the batch can take no more pages, or the item has failed.
    static std::optional<uint32_t> page_for(Batch &batch, const Source &source, uint64_t address) {
        for (uint32_t index = 0; index < batch.pages.size(); ++index) {
            if (batch.pages[index].begin <= address && address < batch.pages[index].end) {
                return index;
            }
        }
        if (batch.pages.size() == most_pages) {
            return std::nullopt;
        }
        try {
            auto page = share::export_page_at(*source.context_memory, address);
            if (!page) {
                refuse_address(address);
            }
            batch.files.push_back(std::move(page->file));
            batch.pages.push_back(page->range);
        } catch (const Error &error) {
            // It may be for want of descriptors, which the next batch starts with again.
            if (batch.pages.empty()) {
                source.item->error = error;
            }
            return std::nullopt;
        }
        return batch.request.add_page(batch.pages.back().size());
    }

    void deliver(const Batch &batch) {
        for (size_t index = 0; index < batch.deliveries.size(); ++index) {
            const auto [source, is_last] = batch.deliveries[index];
            Item &item = *source->item;
            try {
                if (item.has_failed()) {
                    continue;
                }
                if (std::exchange(receiver_, source) != source) {
                    target_.emplace(item.destination, item.path);
                }
                const Piece &piece = batch.request.pieces[index];
                target_->append(helper_.shared_area() + piece.area_offset, piece.size);
                if (is_last) {
                    target_->finish();
                    target_.reset();
                    source->is_finished = true;
                }
            } catch (...) {
                item.error = Error::current();
                target_.reset();
            }
        }
    }

    Helper &helper_;
    std::span<Source> sources_; // those that are not wholly planned
    uint64_t planned_ = 0;      // of the first of them
    const Source *receiver_ = nullptr;
    std::optional<Target> target_;
};

} // namespace

void transfer_pages(Helper &helper, std::span<Source> sources) {
    // So that the items which share a page are in one batch.
    std::sort(sources.begin(), sources.end(), [](const Source &left, const Source &right) {
        return left.item->range.begin < right.item->range.begin;
    });
    PageTransfer(helper, sources).run();
}

void refuse_address(uint64_t address) {
    fail(GPUMEM_ERROR_NOT_FOUND, "the address ", Hex{address},
         " is not in a device pool's mapped pages: it is foreign, freed, or in a slab");
}

} // namespace gpumem::rescue
