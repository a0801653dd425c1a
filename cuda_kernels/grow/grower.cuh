// The state of one fit on the GPU, and the helpers that the kernels of a round have in common.
//
// Trees grow level by level, all of a round's trees at once. The host only launches. Each kernel leaves a list in
// device memory that tells the next one what to do:
//
//   advance -> choose_scales -> draw_rows -> open_roots
//                                                | Tasks
//         +--------------------------------------+
//         |                                      v
//         |                              build_and_search      builds histograms, and finds their best splits
//         |                                      | Candidates
//   Tasks |                               select_splits        makes tree nodes
//         |                                      | Splits
//         +--------------------------------- partition         moves rows to the children
//
// Lists grow by atomics, so their order varies between runs. No result depends on it.
//
// The first levels are *narrow*: they have too few nodes to keep the GPU busy that way. There `build_narrow` and
// `search_narrow` take the place of `build_and_search`. A fit on a cluster has no narrow levels. It runs `list_tasks`
// first, and splits `build_and_search` in two, with an all-reduce between the halves.
//
// Kernels read only three things from `level`: whether it is 0, odd and narrow. So one CUDA graph serves all deep
// levels.
//
// gpuboost/backends/cuda/structs.py parses the constants and structs below, so keep their declarations plain.
#pragma once

constexpr int ADVANCE_THREADS = 512;
constexpr int BEGIN_THREADS = 256;
constexpr int DRAW_THREADS = 1024;
constexpr int TILE_THREADS = 256;
constexpr int SELECT_THREADS = 256;
constexpr int LIST_THREADS = 512;
constexpr int LIMIT_LEAVES_THREADS = 256;
constexpr int PRUNE_THREADS = 1024;
constexpr int PARTITION_THREADS = 256;
constexpr int PARTITION_CHUNK = 2048;
constexpr int NARROW_COLUMNS = 4;  // that a block of search_narrow takes: one 32-byte sector of sums

constexpr int SLOT_ROWS = 8192;  // below this, building both children moves fewer bytes than subtracting does

// The cost model for histogram work. A unit is the time to add UNIT_ROWS rows to one tile.
constexpr int UNIT_ROWS = 64;
constexpr int SEARCH_UNITS = 32;  // to clear and search one tile
constexpr int SLOT_UNITS = 32;    // to read or write one tile of a slot
constexpr int FLUSH_UNITS = 8;    // to add one tile to global memory, in a narrow level
constexpr int MIN_BLOCK_UNITS = 32;  // the least work that a block is given
constexpr int MIN_NARROW_BLOCK_UNITS = 8;
constexpr int COST_BITS = 36;  // the low bits of Level::tasks_and_cost

// A node that may still split: the sums of its gradients and Hessians, and where its rows are.
struct OpenNode {
  i64 g, h;
  int id;          // in Grower::nodes; -1 for none
  int begin, end;  // in this level's half of Grower::rows
  int slot;        // where its histogram is kept for its children; -1 for nowhere
};

// A histogram to build from rows, and its sibling's if that comes by subtraction from the parent's.
struct Task {
  OpenNode built, derived;
  i64 cost_before;  // the units of one tile of all earlier tasks
  int cost;
  int tree;
  int parent_slot;
};

// The best split found so far. `key` packs its column, bin and default direction (formula::split_key); -1 means none.
struct Candidate {
  double score;
  i64 left_g, left_h;
  int key;
};

DEVICE Candidate no_candidate() { return {formula::no_score(), 0, 0, -1}; }

// A node whose rows must be handed to its children.
struct Split {
  OpenNode parent;
  i64 left_g, left_h;
  u64 placed;  // rows so far: left ones in the high half, right ones in the low half
  int left_id;
  int tree;
  int depth;  // of the children
  u32 rule;
  u32 chunks_before;
};

// The lengths of a level's lists. Each is packed into one word with the list's total work, so that one atomic add hands
// out an index and an offset that agree.
struct Level {
  u64 tasks_and_cost;
  u64 splits_and_chunks;
  int n_slots_taken;
};

// A tree node in the 8 bytes that a walk needs.
struct alignas(8) Step {
  int left;  // -1 in a leaf
  u32 rule;
};

// The entries of the sparse columns, as gpuboost/backends/sparse_columns.py describes them.
struct SparseColumns {
  const i64* starts;
  const int* rows;
  const u8* bins;
  const u8* common_bins;
  const int* sorted_rows;
  const u8* sorted_bins;
  const int* columns;
};

// The round in progress.
struct State {
  int first_root;
  int has_trees;  // whether it has trees that are not yet in the margins
};

// The host resets this before a batch of rounds and reads it afterwards.
struct Progress {
  int round;
  int n_nodes;
  int diverged;        // a gradient was not finite
  int has_overflowed;  // a node's value was not finite
  int first_round;
  int n_whole_rounds;  // the batch's rounds, or the first that needed more levels than were launched
};

// Everything that the kernels of a round work on. They take it by value, and gpuboost/backends/cuda/workspace.py fills
// it. Comments give the arrays' shapes: [a|b] is an axis of length two, and [round] runs over a batch of rounds.
struct Grower {
  TreeParams tree_params;

  // The training data and the objective.
  SparseColumns sparse;
  const u8* bins;                // [n_dense][stride]
  const float* labels32;         // [1 or n_trees][n_rows], or null
  const double* labels64;        // the same, or null
  const float* weights;          // [n_rows], or null
  const Column* columns;         // [n_columns]
  const i64* groups;             // [n_features][n_group_words]
  const double* settings;        // of the objective

  // What the host has drawn or scheduled for each round of the batch.
  const double* learning_rates;  // [round]
  const int* tiled;              // [round][n_tiled]
  const int* draw_orders;        // [round][n_trees][n_tiled]
  const int* sparse_draw_orders; // [round][n_trees][n_sparse]

  // The bins, in the layouts that walks and histograms read.
  const u8* walked_bins;         // `tiles` if one tile holds every column, else `bins`
  u8* tiles;                     // [n_tiles][stride][tile_width]

  // The round's gradients, its sample of rows and its fixed-point scales.
  double* margins;               // [n_trees][n_rows]
  float2* gradients;             // [n_trees][n_rows]
  int* rows;                     // [level % 2][n_trees * n_rows], grouped by node; at level 0, only if rows are drawn
  int* n_drawn;                  // [n_trees], zero between rounds
  u64* exponent_counts;          // [n_scales][g|h][256], zero between rounds
  ScaledParams* scaled_params;   // [n_scales]

  // Counters.
  State* state;
  Progress* progress;
  Level* levels;                 // [level % 2]

  // The lists that one kernel of a level leaves for the next.
  Task* tasks;
  Candidate* candidates;         // [task + block][built|derived]
  Candidate* sparse_candidates;  // [task][built|derived]: the best among the sparse columns, if there are any
  u8* limits;                    // [task][built|derived][n_tiled][missing_on_left][first|stop]
  Split* splits;
  int* contenders;               // [level % 2][n_trees][max_contenders]: the splits that compete under max_leaves
  int* n_contenders;             // [level % 2][n_trees]

  // Histograms in global memory.
  i64* slots;                    // [is counting][level % 2][n_slots][n_tiles][bin][g|h][tile_width]
  i64* spills;                   // [block][whole|cut][bin][g|h][tile_width], zero between uses
  i64* narrow_sums;              // [is counting][3][max_narrow_tasks][n_tiles][bin][g|h][tile_width]
  int* rows_done;                // [block], zero between uses

  // The trees of the batch.
  TreeNode* nodes;               // of the whole batch
  Step* steps;                   // one for each of `nodes`
  int* roots;                    // [round]

  // The round's leaves, which find_leaves writes for an objective that sets their values itself.
  int* leaves;                   // [n_trees][n_rows]
  i64* round_span;               // [start|stop]
  double* round_rate;

  // Strides and sizes, fixed for the fit.
  i64 stride, label_stride, walk_feature_stride, walk_row_stride;
  int n_rows, n_trees, n_scales, n_dense, n_sparse, n_tiled, n_tiles, tile_width;
  int draws_rows;   // whether a root has only a sample of the rows
  int skips_tiles;  // whether to look for tiles of which a tree drew no column
  int n_slots, max_contenders;
  int n_narrow_levels, max_narrow_tasks;
  int n_builders;                // the grid of build_and_search

  // For a cluster. In one process the pointers are null.
  const i64* row_ids;            // [n_rows]
  const i64* buffer_starts;      // [round][n_trees][n_tiled + 1]
  const i64* buffer_strides;     // [round]
  const i64* sparse_starts;      // [round][n_sparse + 1]
  i64* allreduce_buffer;         // [task of the window]
  int* split_places;             // [task][left|right]: 1 + the index of the node's Split; zero between uses
  int window, n_channels;
};

DEVICE const ScaledParams& scaled_params_of(const Grower& grower, int tree) {
  return grower.scaled_params[min(tree, grower.n_scales - 1)];
}

DEVICE double label_of(const Grower& grower, int tree, i64 row) {
  const i64 index = tree * grower.label_stride + row;
  return grower.labels32 ? grower.labels32[index] : grower.labels64[index];
}

// Packs a split into 32 bits. Bins `first` (0 or 1) to `last` of the column stored at `place` go left.
//
//   bits 31..9: place    bits 8..1: last - first    bit 0: first
DEVICE u32 make_rule(int place, int first, int last) { return (place << 9) | ((last - first) << 1) | first; }
DEVICE int rule_place(u32 rule) { return rule >> 9; }
DEVICE bool goes_left(u32 rule, u32 bin) { return bin - (rule & 1) <= ((rule >> 1) & 255); }

// Returns a level's row indices. Levels take turns with the two halves of Grower::rows.
DEVICE int* rows_at(const Grower& grower, int level) {
  return grower.rows + i64(level % 2) * grower.n_trees * grower.n_rows;
}

// Returns whether the level's rows are listed in Grower::rows. If not, each root has every row, in order.
DEVICE bool has_row_list(const Grower& grower, int level) { return level || grower.draws_rows; }

DEVICE int* contenders_of(const Grower& grower, int level, int tree) {
  return grower.contenders + (i64(level % 2) * grower.n_trees + tree) * grower.max_contenders;
}

DEVICE int& count_contenders(const Grower& grower, int level, int tree) {
  return grower.n_contenders[level % 2 * grower.n_trees + tree];
}

// Returns to each lane of a warp the sum of the values up to its own (an inclusive scan).
template <class T>
DEVICE T warp_prefix_sum(T sum) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T earlier = __shfl_up_sync(WHOLE_WARP, sum, distance);
    if (lane_id() >= distance) sum += earlier;
  }
  return sum;
}

DEVICE i64 cost_of(u64 tasks_and_cost) { return tasks_and_cost & ((1ull << COST_BITS) - 1); }

// A level's histogram work, laid end to end for load balancing: task after task, and within a task tile after tile.
// Each block takes the next `block_units` of it, wherever those begin and end.
//
//   |      task 0: tile 0      |      task 0: tile 1      | task 1: tile 0 | task 1: tile 1 |
//   |       block 0       |       block 1       |       block 2       |       block 3       |
struct WorkLine {
  int n_tasks;
  i64 length, block_units;
};

DEVICE bool is_narrow(const Grower& grower, int level) { return level < grower.n_narrow_levels; }

DEVICE WorkLine make_line(const Grower& grower, int n_tasks, i64 cost, i64 min_block_units) {
  i64 length = cost * grower.n_tiles;
  return {n_tasks, length, max(ceil_div<i64>(length, grower.n_builders), min_block_units)};
}

DEVICE WorkLine line_of(const Grower& grower, int level) {
  u64 packed = grower.levels[level % 2].tasks_and_cost;
  const int min_block_units = is_narrow(grower, level) ? MIN_NARROW_BLOCK_UNITS : MIN_BLOCK_UNITS;
  return make_line(grower, packed >> COST_BITS, cost_of(packed), min_block_units);
}

// Returns among how many blocks the tiles of an all-reduced task are divided. Each leaves candidates, at [task][part].
DEVICE int count_parts(const Grower& grower, int n_tasks) {
  return min(max(grower.n_builders / max(n_tasks, 1), 1), grower.n_tiles);
}

DEVICE int count_narrow_parts(const Grower& grower) { return ceil_div(grower.n_tiled, NARROW_COLUMNS); }

DEVICE bool left_is_derived(const Task& task) { return task.derived.id >= 0 && task.derived.id < task.built.id; }

// Returns one child of a split, given the number of rows that went left.
DEVICE OpenNode child_of(const Split& split, int n_left, bool is_right) {
  const OpenNode& parent = split.parent;
  const int middle = parent.begin + n_left;
  if (!is_right) return {split.left_g, split.left_h, split.left_id, parent.begin, middle, -1};
  return {parent.g - split.left_g, parent.h - split.left_h, split.left_id + 1, middle, parent.end, -1};
}

// Estimates the work for one tile of a task, in units.
DEVICE int task_cost(const OpenNode& built, const OpenNode& derived) {
  const int build_cost = ceil_div(built.end - built.begin, UNIT_ROWS) + SEARCH_UNITS;
  const int n_kept = (built.slot >= 0) + (derived.slot >= 0);
  return build_cost + (derived.id >= 0) * (SEARCH_UNITS + SLOT_UNITS) + n_kept * SLOT_UNITS;
}

// Reserves a slot to keep a node's histogram in. Returns -1 if the node is too small to repay that, or none is left.
DEVICE int take_slot(const Grower& grower, int level, const OpenNode& node) {
  if (node.end - node.begin < SLOT_ROWS) return -1;
  int slot = atomicAdd(&grower.levels[level % 2].n_slots_taken, 1);
  return slot < grower.n_slots ? slot : -1;
}

// Appends a task to a level's list, and gives its nodes slots if their children will subtract from them. Every node
// above a narrow level keeps its histogram, so that level has at most one task for each of them.
DEVICE void add_task(const Grower& grower, int level, int depth, int tree, OpenNode built, OpenNode derived,
                     int parent_slot) {
  const bool has_children = depth + 1 < grower.tree_params.max_depth, keeps_all = is_narrow(grower, level + 1);
  if (has_children && !keeps_all) {
    built.slot = take_slot(grower, level, built);
    derived.slot = take_slot(grower, level, derived);
  }
  const int narrow_cost = ceil_div(built.end - built.begin, UNIT_ROWS) + FLUSH_UNITS;
  const int cost = is_narrow(grower, level) ? narrow_cost : task_cost(built, derived);
  const u64 before = atomicAdd(&grower.levels[level % 2].tasks_and_cost, (1ull << COST_BITS) | cost);
  const int index = before >> COST_BITS;
  if (has_children && keeps_all) built.slot = 2 * index, derived.slot = 2 * index + 1;
  grower.tasks[index] = {built, derived, cost_of(before), cost, tree, parent_slot};
}

DEVICE OpenNode no_node() { return {0, 0, -1, 0, 0, -1}; }
