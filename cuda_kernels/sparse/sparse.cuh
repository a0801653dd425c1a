// The search of a level's sparse columns. It follows that of the dense ones, and leaves one Candidate for each node.
//
// sparse/nodes.cu lists the level's nodes and marks each row with its node. A column with enough entries for that many
// nodes then gets histograms (sparse/histograms.cu), and the others get a pre-sorted scan (sparse/scan.cu). Both read a
// column's entries in order of their bins, 32 at a time, and never visit the rows in its common bin.
//
// gpuboost/backends/cuda/sparse_memory.py allocates the memory, and reads the constants and structs below.
#pragma once
#include "grow/grower.cuh"

constexpr int SPARSE_THREADS = 256;
constexpr int NODE_LIST_THREADS = 1024;
constexpr int MARK_CHUNK = 256;  // rows of one node that a warp marks
constexpr int FILL_CHUNK = 512;  // entries of one column that a warp adds to histograms
constexpr int SPARSE_WARPS = SPARSE_THREADS / 32;

struct SparseColumn {
  i64 start, stop;  // its entries
  i64 first_chunk;
  int index;        // among the sparse columns
  int column;       // among all columns
  int common_bin, has_missing;
  int max_nodes;   // a level with more nodes scans it
};

// A node of the level. Each tree numbers its own from 0.
struct SparseNode {
  i64 g, h;
  int id, tree;
  int begin, end;  // as in OpenNode
  int task_side;   // 2 * task, plus 1 for the derived node
  int place;       // of its histogram among those of a column
};

struct ListedNode {
  int position;  // in SparseSearch::nodes
  u32 chunks_before;
};

// A row's node, and its derivatives in fixed point but not yet weighted, in one load.
struct alignas(16) RowMark {
  i64 node;  // SparseLevel::first_mark plus the node's number. A mark from an earlier level is below first_mark.
  float g, h;
};

struct EntrySums {
  i64 g, h;
  int n_rows;
};

// What one warp of the scan knows of one node.
struct NodeTally {
  int column;                 // the place in SparseSearch::columns that all fields but `best` are about
  int lowest_bin;             // of the node's entries in the warp's piece of the column
  int previous_bin;           // of the last entry in `above`
  EntrySums listed, missing;  // all of the node's entries, and those in the missing bin
  EntrySums above;            // the entries that the second pass has met
  Candidate best;
};

// What list_nodes works out for the other kernels.
struct SparseLevel {
  u64 nodes_and_chunks;  // one atomic hands out a place in the list and a first chunk that agree
  i64 first_mark;
  int n_nodes;
  int width;         // the most nodes of any tree
  int n_binned;      // so many columns, from the front, get histograms
  int n_cell_parts;  // warps that divide the search of one node's histograms
  int n_scan_parts;  // blocks that divide the scan for one node
};

// The memory of the search. Kernels take it by value, beside the Grower.
struct SparseSearch {
  const SparseColumn* columns;  // [n_columns + 1], by falling max_nodes; the last has only first_chunk
  const i64* first_cells;       // [n_columns + 1]: where each column would begin in the histograms of one node
  const int* chunk_columns;     // [chunk]: its place in `columns`
  SparseLevel* level;
  int* widths;                  // [n_trees]: each tree's number of nodes
  SparseNode* nodes;            // [n_trees][max_width]
  ListedNode* listed;           // [n_nodes]
  RowMark* marks;               // [n_trees][n_rows]
  NodeTally* tallies;           // [n_scanners][SPARSE_WARPS][tally_nodes]
  Candidate* cell_bests;        // [n_nodes][n_cell_parts]
  Candidate* scan_bests;        // [n_trees][width][n_scan_parts]
  int n_columns, max_width, tally_nodes;
  int n_searchers;              // warps in the grid of search_cells
  int n_scanners;               // blocks in the grid of scan_columns
};

DEVICE EntrySums operator+(EntrySums a, EntrySums b) { return {a.g + b.g, a.h + b.h, a.n_rows + b.n_rows}; }
DEVICE EntrySums operator-(EntrySums a, EntrySums b) { return {a.g - b.g, a.h - b.h, a.n_rows - b.n_rows}; }

DEVICE EntrySums combine(EntrySums a, EntrySums b) { return a + b; }
DEVICE Candidate combine(Candidate a, Candidate b) { return formula::beats(a.score, a.key, b.score, b.key) ? a : b; }

template <class T>
DEVICE T from_lane(T value, int lane) { return __shfl_sync(WHOLE_WARP, value, lane); }

DEVICE EntrySums from_lane(EntrySums sums, int lane) {
  return {from_lane(sums.g, lane), from_lane(sums.h, lane), from_lane(sums.n_rows, lane)};
}

DEVICE Candidate from_lane(Candidate candidate, int lane) {
  return {from_lane(candidate.score, lane), from_lane(candidate.left_g, lane), from_lane(candidate.left_h, lane),
          from_lane(candidate.key, lane)};
}

// The lanes of a warp that have the same key, as __match_any_sync finds them. A whole warp makes this and calls its
// methods.
struct MatchGroup {
  int previous;  // the nearest lower lane of the group, or -1
  bool is_last;

  // A lane with a negative key is in no group, and is not the last of any.
  template <class Key>
  static DEVICE MatchGroup with(Key key) {
    const u32 same = __match_any_sync(WHOLE_WARP, key);
    if (key < 0) return {-1, false};
    return {31 - __clz(same & ((1u << lane_id()) - 1)), same >> lane_id() == 1};
  }

  static DEVICE MatchGroup whole_warp() { return {lane_id() - 1, lane_id() == 31}; }

  // An inclusive scan within the group, by pointer jumping: it adds up EntrySums, and picks the best Candidate.
  template <class T>
  DEVICE T scan(T value) const {
    for (int other = previous; __ballot_sync(WHOLE_WARP, other >= 0);) {
      const T earlier = from_lane(value, max(other, 0));
      const int next = from_lane(other, max(other, 0));
      if (other >= 0) value = combine(earlier, value), other = next;
    }
    return value;
  }
};

// Reduces the values of a whole warp with `combine`. Every lane gets the result.
template <class T>
DEVICE T combine_in_warp(T value) { return from_lane(MatchGroup::whole_warp().scan(value), 31); }

struct Entry {
  int node;  // counted from the first node that the caller wants; -1 if the row is in none of those
  int bin;
  EntrySums sums;
};

// Calls `visit` on a column's entries, one in each lane of a whole warp, from `stop` down to `start`. So bins fall from
// lane to lane. Only the entries of `n_nodes` nodes of one tree count, from the number `first_node` on. Loads run ahead
// of the visits, to hide their latency.
template <class Visit>
DEVICE void visit_entries(const Grower& grower, const SparseSearch& search, int tree, int first_node, int n_nodes,
                          i64 start, i64 stop, Visit visit) {
  struct Loaded {
    RowMark mark;
    float weight;
    int bin;
  };
  if (start >= stop) return;
  const RowMark* marks = search.marks + i64(tree) * grower.n_rows;
  const i64 first_mark = search.level->first_mark + first_node;
  auto row_at = [&](i64 position) { return grower.sparse.sorted_rows[max(position, start)]; };
  auto load = [&](i64 position, int row) {
    return Loaded{marks[row], grower.weights ? grower.weights[row] : 1,
                  grower.sparse.sorted_bins[max(position, start)]};
  };
  i64 position = stop - 1 - lane_id();
  int next_row = row_at(position - 32);
  for (Loaded next = load(position, row_at(position)); position + lane_id() >= start; position -= 32) {
    const auto [mark, weight, bin] = next;
    next = load(position - 32, next_row);
    next_row = row_at(position - 64);
    Entry entry = {-1, bin, {}};
    if (position >= start && u64(mark.node - first_mark) < u64(n_nodes)) {
      entry.node = mark.node - first_mark;
      entry.sums.g = grower.weights ? i64(formula::weigh_gradient(mark.g, weight)) : i64(mark.g);
      entry.sums.h = grower.weights ? i64(formula::weigh_hessian(mark.h, weight)) : i64(mark.h);
      entry.sums.n_rows = 1;
    }
    if (__ballot_sync(WHOLE_WARP, entry.node >= 0)) visit(entry);
  }
}

// Returns the draw order of a sparse column, which is negative if the tree did not draw it.
DEVICE int sparse_draw_order(const Grower& grower, int tree, const SparseColumn& column) {
  return grower.sparse_draw_orders[(i64(grower.progress->round) * grower.n_trees + tree) * grower.n_sparse +
                                   column.index];
}

// Improves `best` by the splits after `bin`, with the missing rows on either side. `left` includes them.
DEVICE void consider(Candidate& best, const Grower& grower, const SparseNode& node, int n_rows, int column,
                     int draw_order, int bin, EntrySums left, EntrySums missing) {
  // Histograms count rows only for min_samples_leaf. Otherwise H stands in, since it is 0 just where there are no rows.
  auto count = [&](i64 rows, i64 h) { return grower.tree_params.min_rows > 1 ? rows : h; };
  Searched whole = {};
  whole.index = node.id, whole.tree = node.tree;
  whole.g = node.g, whole.h = node.h, whole.n_rows = count(n_rows, node.h);
  Tally tally = {};
  tally.g = left.g, tally.h = left.h, tally.n_rows = count(left.n_rows, left.h);
  tally.missing_g = missing.g, tally.missing_h = missing.h, tally.n_missing = count(missing.n_rows, missing.h);
  tally.score = best.score, tally.key = best.key;
  formula::consider(tally, false, bin, whole, column, draw_order, grower, scaled_params_of(grower, node.tree),
                    grower.tree_params);
  if (tally.key != best.key) best = {tally.score, i64(tally.left_g), i64(tally.left_h), int(tally.key)};
}
