// The benchmarks, by subject. docs/performance.md says what each one measures.
#pragma once

#include "harness.h"
#include "peer.h"

namespace bench {

void allocation(Harness &harness);
void pool_policy(Harness &harness);
void launches(Harness &harness);
void copies(Harness &harness);
void pipelines(Harness &harness);
void heaps(Harness &harness);
void replays(Harness &harness, const std::string &trace_folder);
void regions(Harness &harness);
void rescues(Harness &harness);
void shares(Harness &harness);

/// `rescues` runs this program again with this option and a name, which leads to `run_part`.
inline constexpr const char *part_option = "--part";
void run_part(const std::string &part);
/// The part that is the other process of `shares`. Its standard input is their socket.
inline constexpr const char *receiver_part = "receiver";
void receive_shares();
/// The part that runs under a keeper. Each try but the first prints its two times.
inline constexpr int recovery_rounds = 3;
void keep_or_recover();

// The same workloads on a peer, for those of the results that the harness wants.
void peer_allocation(const Harness &harness, const Peer &peer);
void peer_replays(const Harness &harness, const Peer &peer, const std::string &trace_folder);

} // namespace bench
