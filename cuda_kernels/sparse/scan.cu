// The pre-sorted scan, for sparse columns whose histograms would be nearly empty. Its cost follows their entries.
//
// Two passes over a column's entries, from its highest bin down, serve all nodes of a tree. The first adds up each
// node's entries, which tells what its rows in the common bin add up to. The second keeps a running sum for each node,
// and tries a split wherever a node's bin changes. A warp takes a short column. A block cuts a long one into a piece
// for each warp, and between the passes gives each warp the sums of the pieces above its own.
#include "sparse/sparse.cuh"

constexpr int NO_BIN = 256;  // above all bins

// Some nodes of one tree, and the tallies that a block has for them.
struct NodeWindow {
  int tree, first_node, n_nodes;
  const SparseNode* nodes;
  NodeTally* tallies;
  i64 stride;

  DEVICE NodeTally& tally(int warp, int node) const { return tallies[warp * stride + node]; }
  DEVICE NodeTally& own_tally(int node) const { return tally(threadIdx.x / 32, node); }
};

// The first pass: adds one entry in each lane to its node's totals. `position` is the column's, in
// SparseSearch::columns.
DEVICE void add_to_totals(const NodeWindow& window, int position, bool has_missing, const Entry& entry) {
  const MatchGroup group = MatchGroup::with(entry.node);
  const bool is_missing = has_missing && entry.bin == 0;
  const EntrySums listed = group.scan(entry.sums);
  EntrySums missing = {};
  if (__ballot_sync(WHOLE_WARP, is_missing)) missing = group.scan(is_missing ? entry.sums : missing);
  if (group.is_last) {
    NodeTally& tally = window.own_tally(entry.node);
    const bool is_new = tally.column != position;
    tally.listed = is_new ? listed : tally.listed + listed;
    tally.missing = is_new ? missing : tally.missing + missing;
    tally.lowest_bin = entry.bin;
    if (is_new) tally.column = position, tally.above = {}, tally.previous_bin = NO_BIN;
  }
  __syncwarp();
}

// Gives each warp of the block the totals of the whole column, and starts its running sums where its piece starts.
DEVICE void join_pieces(const NodeWindow& window, int position) {
  __syncthreads();
  for (int node = threadIdx.x; node < window.n_nodes; node += SPARSE_THREADS) {
    EntrySums listed = {}, missing = {};
    int previous_bin = NO_BIN;
    for (int warp = 0; warp < SPARSE_WARPS; ++warp) {
      NodeTally& tally = window.tally(warp, node);
      if (tally.column != position) continue;
      tally.above = listed, tally.previous_bin = previous_bin;
      listed = listed + tally.listed, missing = missing + tally.missing, previous_bin = tally.lowest_bin;
    }
    for (int warp = 0; listed.h && warp < SPARSE_WARPS; ++warp) {
      window.tally(warp, node).listed = listed, window.tally(warp, node).missing = missing;
    }
  }
  __syncthreads();
}

// The second pass: adds one entry in each lane to its node's running sums, and scores the splits that it completes.
DEVICE void try_splits(const Grower& grower, const NodeWindow& window, const SparseColumn& column, int draw_order,
                       const Entry& entry) {
  const MatchGroup group = MatchGroup::with(entry.node);
  const int previous_lane_bin = from_lane(entry.bin, max(group.previous, 0)), common = column.common_bin;
  EntrySums through = group.scan(entry.sums);
  NodeTally& tally = window.own_tally(max(entry.node, 0));
  Candidate best = tally.best;
  const int old_key = best.key;
  if (entry.node >= 0) {
    const SparseNode& node = window.nodes[entry.node];
    const int previous_bin = group.previous < 0 ? tally.previous_bin : previous_lane_bin;
    const EntrySums whole = {node.g, node.h, node.end - node.begin}, unlisted = whole - tally.listed;
    const EntrySums missing = column.has_missing && common == 0 ? unlisted : tally.missing;
    through = through + tally.above;
    const EntrySums rest = whole - through + entry.sums;  // all but the entries before this one
    const bool is_below = entry.bin < common;
    // The split after the common bin falls to the node's first entry below it, or else to its very last entry.
    const bool meets_common = unlisted.h && (is_below ? previous_bin > common : through.h == tally.listed.h);
#pragma unroll 1
    for (int is_common = entry.bin == previous_bin; is_common <= meets_common; ++is_common) {
      const EntrySums left = is_common ? (is_below ? rest : unlisted) : (is_below ? rest - unlisted : rest);
      consider(best, grower, node, whole.n_rows, column.column, draw_order, is_common ? common : entry.bin, left,
               missing);
    }
  }
  if (__ballot_sync(WHOLE_WARP, best.key != old_key)) best = group.scan(best);
  __syncwarp();
  if (group.is_last) {
    tally.above = through, tally.previous_bin = entry.bin;
    if (best.key != old_key) tally.best = best;
  }
  __syncwarp();
}

// Makes both passes over one column. The whole block calls this if the column `is_long`, and else one warp.
DEVICE void scan_column(const Grower& grower, const SparseSearch& search, const NodeWindow& window, int position,
                        bool is_long) {
  const SparseColumn column = search.columns[position];
  const int draw_order = sparse_draw_order(grower, window.tree, column);
  if (draw_order < 0) return;
  const i64 piece = ceil_div<i64>(column.stop - column.start, is_long ? SPARSE_WARPS : 1);
  const i64 stop = column.stop - (is_long ? threadIdx.x / 32 * piece : 0), start = max(stop - piece, column.start);
  auto pass = [&](auto visit) {
    visit_entries(grower, search, window.tree, window.first_node, window.n_nodes, start, stop, visit);
  };
  pass([&](const Entry& entry) { add_to_totals(window, position, column.has_missing, entry); });
  if (is_long) join_pieces(window, position);
  pass([&](const Entry& entry) { try_splits(grower, window, column, draw_order, entry); });
}

// Scans every n_parts-th column from `first` on, SPARSE_WARPS at a time: the long ones together, then one in each warp.
DEVICE void scan_part(const Grower& grower, const SparseSearch& search, const NodeWindow& window, int first,
                      int n_parts) {
  const int long_entries = SPARSE_WARPS * max(window.n_nodes, 32);  // enough to repay join_pieces
  for (int batch = first; batch < search.n_columns; batch += SPARSE_WARPS * n_parts) {
    auto column_of = [&](int warp) { return min(batch + warp * n_parts, search.n_columns); };
    const SparseColumn& seen = search.columns[column_of(lane_id() % SPARSE_WARPS)];
    const u32 are_long = __ballot_sync(WHOLE_WARP, lane_id() < SPARSE_WARPS && seen.stop - seen.start >= long_entries);
    const int this_warp = threadIdx.x / 32;
    const bool has_short = !((are_long >> this_warp) & 1) && column_of(this_warp) < search.n_columns;
    for (u32 turns = are_long | (has_short << SPARSE_WARPS); turns; turns &= turns - 1) {
      const int turn = __ffs(turns) - 1;
      scan_column(grower, search, window, column_of(turn < SPARSE_WARPS ? turn : this_warp), turn < SPARSE_WARPS);
    }
  }
}

// A block scans one part of the columns for one tree. A tree with more nodes than a warp has tallies is taken in
// windows of nodes, by different blocks.
//
// Launch:  grid n_scanners, block SPARSE_THREADS.
// Writes:  scan_bests.
// CPU:     scan_columns
KERNEL __launch_bounds__(SPARSE_THREADS, 2) scan_columns(const __grid_constant__ Grower grower, SparseSearch search) {
  const SparseLevel plan = *search.level;
  const int n_windows = ceil_div(plan.width, search.tally_nodes), n_parts = plan.n_scan_parts;
  for (int item = blockIdx.x; item < grower.n_trees * n_windows * n_parts; item += gridDim.x) {
    const int part = item % n_parts, tree = item / n_parts / n_windows;
    const int first_node = item / n_parts % n_windows * search.tally_nodes;
    const int n_nodes = min(search.widths[tree] - first_node, search.tally_nodes);
    if (n_nodes <= 0) continue;
    const NodeWindow window = {tree, first_node, n_nodes, search.nodes + i64(tree) * search.max_width + first_node,
                               search.tallies + i64(blockIdx.x) * SPARSE_WARPS * search.tally_nodes, n_nodes};
    for (int node = lane_id(); node < n_nodes; node += 32) {
      window.own_tally(node).column = -1, window.own_tally(node).best = no_candidate();
    }
    __syncwarp();

    scan_part(grower, search, window, plan.n_binned + part, n_parts);
    __syncthreads();

    for (int node = threadIdx.x; node < n_nodes; node += SPARSE_THREADS) {
      Candidate best = no_candidate();
      for (int warp = 0; warp < SPARSE_WARPS; ++warp) best = combine(window.tally(warp, node).best, best);
      search.scan_bests[(i64(tree) * plan.width + first_node + node) * n_parts + part] = best;
    }
    __syncthreads();
  }
}
