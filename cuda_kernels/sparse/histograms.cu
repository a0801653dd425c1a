// Builds and searches the histograms of sparse columns, which have no cell for the common bin. See sparse/sparse.cuh.
//
// On a cluster every column gets histograms, and workers all-reduce them between the two kernels. They go through the
// columns in windows, from `first` to `stop`, with room for `n_places` nodes. One process passes 0 for all three.
#include "sparse/sparse.cuh"

constexpr int LANE_CELLS = 8;  // one lane searches a histogram of up to so many cells, and a warp a wider one

// The histograms of some columns, laid out as gpuboost/backends/allreduce_buffer.py describes.
struct CellWindow {
  i64* row_counts;  // [place]; null in one process
  i64* cells;       // [column][place][bin][g|h|rows]
  const i64* first_cells;
  int n_places, first, stop, n_channels;

  DEVICE int count_cells(int position) const {
    return int(first_cells[position + 1] - first_cells[position]) / n_channels;
  }

  DEVICE i64* histogram(int position, int place) const {
    return cells + (first_cells[position] - first_cells[first]) * n_places +
           place * (first_cells[position + 1] - first_cells[position]);
  }
};

DEVICE CellWindow make_window(const Grower& grower, const SparseSearch& search, i64* memory, int n_places, int first,
                              int stop) {
  const int n_channels = grower.tree_params.min_rows > 1 ? 3 : 2;
  if (!n_places) {
    return {nullptr, memory, search.first_cells, search.level->n_nodes, 0, search.level->n_binned, n_channels};
  }
  const i64* first_cells = grower.sparse_starts + grower.progress->round * (grower.n_sparse + 1ll);
  return {memory, memory + n_places, first_cells, n_places, first, stop, n_channels};
}

// A warp adds one chunk of a column's entries to the histograms of one tree's nodes. Entries come in order of their
// bins and sparse splits leave most rows in one node, so lanes first add up what goes to the same cell.
//
// Launch:  any grid, block SPARSE_THREADS.
// Writes:  adds to `memory`, which must be zero.
// CPU:     histograms.fill and allreduce.fill
KERNEL __launch_bounds__(SPARSE_THREADS) fill_cells(const __grid_constant__ Grower grower, SparseSearch search,
                                                    i64* memory, int n_places, int first, int stop) {
  const int n_nodes = search.level->n_nodes;
  if (!n_nodes) return;
  const CellWindow window = make_window(grower, search, memory, n_places, first, stop);
  for (i64 index = thread_in_grid(); window.row_counts && index < n_nodes; index += threads_in_grid()) {
    const SparseNode& node = search.nodes[search.listed[index].position];
    window.row_counts[node.place] = node.end - node.begin;
  }
  const i64 first_chunk = search.columns[window.first].first_chunk;
  const i64 n_chunks = search.columns[window.stop].first_chunk - first_chunk;
  for (i64 item = thread_in_grid() / 32; item < n_chunks * grower.n_trees; item += threads_in_grid() / 32) {
    const i64 chunk = first_chunk + item % n_chunks;
    const int tree = item / n_chunks, position = search.chunk_columns[chunk];
    const SparseColumn column = search.columns[position];
    if (sparse_draw_order(grower, tree, column) < 0) continue;
    const SparseNode* nodes = search.nodes + i64(tree) * search.max_width;
    u64* histograms = reinterpret_cast<u64*>(window.histogram(position, 0));
    const i64 n_cells = window.count_cells(position), start = column.start + (chunk - column.first_chunk) * FILL_CHUNK;
    const i64 end = min(start + FILL_CHUNK, column.stop);
    visit_entries(grower, search, tree, 0, search.max_width, start, end, [&](const Entry& entry) {
      const int place = nodes[max(entry.node, 0)].place, own_cell = entry.bin - (entry.bin > column.common_bin);
      const i64 cell = entry.node < 0 ? -1 : place * n_cells + own_cell;
      const MatchGroup group = MatchGroup::with(cell);
      const EntrySums sums = group.scan(entry.sums);
      if (!group.is_last) return;
      u64* channels = histograms + cell * window.n_channels;
      atomicAdd(channels, u64(sums.g));
      atomicAdd(channels + 1, u64(sums.h));
      if (window.n_channels > 2) atomicAdd(channels + 2, u64(sums.n_rows));
    });
  }
}

// Improves each lane's `best` from one histogram, and clears it. With N_LANES = 32, the whole warp has the same one.
template <int N_LANES>
DEVICE void search_histogram(Candidate& best, const Grower& grower, const CellWindow& window, const SparseNode& node,
                             int n_rows, int position, const SparseColumn& column, int draw_order) {
  constexpr bool IS_WARP = N_LANES > 1;
  const int lane = lane_id() % N_LANES, n_cells = window.count_cells(position), n_channels = window.n_channels;
  i64* cells = window.histogram(position, node.place);
  auto read = [&](int cell) {
    const i64* channels = cells + cell * n_channels;
    return EntrySums{channels[0], channels[1], n_channels > 2 ? int(channels[2]) : 0};
  };
  auto any_lane = [](bool holds) { return IS_WARP ? __ballot_sync(WHOLE_WARP, holds) != 0 : holds; };

  EntrySums listed = {};
  for (int cell = lane; cell < n_cells; cell += N_LANES) listed = listed + read(cell);
  if (!any_lane(listed.h)) return;
  if (IS_WARP) listed = combine_in_warp(listed);
  const EntrySums unlisted = EntrySums{node.g, node.h, n_rows} - listed;
  const EntrySums missing = !column.has_missing ? EntrySums{} : column.common_bin ? read(0) : unlisted;
  if (IS_WARP) __syncwarp();  // every lane has read cell 0 before one clears it

  EntrySums before = {};
  for (int bin = lane; bin - lane <= n_cells; bin += N_LANES) {
    const int cell = bin - (bin > column.common_bin);
    const EntrySums bin_sums = bin > n_cells ? EntrySums{} : bin == column.common_bin ? unlisted : read(cell);
    if (!any_lane(bin_sums.h)) continue;
    const EntrySums left = before + (IS_WARP ? MatchGroup::whole_warp().scan(bin_sums) : bin_sums);
    before = IS_WARP ? from_lane(left, 31) : left;
    if (!bin_sums.h) continue;
    for (int channel = 0; bin != column.common_bin && channel < n_channels; ++channel) {
      cells[cell * n_channels + channel] = 0;
    }
    consider(best, grower, node, n_rows, column.column, draw_order, bin, left, missing);
  }
}

// A warp searches every n_cell_parts-th column of one node, and leaves their cells zero.
//
// Launch:  any grid, block SPARSE_THREADS.
// Writes:  cell_bests, which a level's later windows improve.
// CPU:     search_node and allreduce.search
KERNEL __launch_bounds__(SPARSE_THREADS, 2) search_cells(const __grid_constant__ Grower grower, SparseSearch search,
                                                         i64* memory, int n_places, int first, int stop) {
  const int n_nodes = search.level->n_nodes, n_parts = search.level->n_cell_parts;
  const CellWindow window = make_window(grower, search, memory, n_places, first, stop);
  for (i64 item = thread_in_grid() / 32; item < i64(n_nodes) * n_parts; item += threads_in_grid() / 32) {
    const int index = item % n_nodes, part = item / n_nodes;
    const SparseNode node = search.nodes[search.listed[index].position];
    const int n_rows = window.row_counts ? window.row_counts[node.place] : node.end - node.begin;
    Candidate& result = search.cell_bests[i64(index) * n_parts + part];
    Candidate best = window.first ? result : no_candidate();
    for (int batch = window.first + part; batch < window.stop; batch += 32 * n_parts) {
      const int position = batch + lane_id() * n_parts;
      const int draw_order =
          position < window.stop ? sparse_draw_order(grower, node.tree, search.columns[position]) : -1;
      const bool is_wide = draw_order >= 0 && window.count_cells(position) > LANE_CELLS;
      if (draw_order >= 0 && !is_wide) {
        search_histogram<1>(best, grower, window, node, n_rows, position, search.columns[position], draw_order);
      }
      for (u32 wide = __ballot_sync(WHOLE_WARP, is_wide); wide; wide &= wide - 1) {
        const int lane = __ffs(wide) - 1, wide_position = batch + lane * n_parts;
        search_histogram<32>(best, grower, window, node, n_rows, wide_position, search.columns[wide_position],
                             from_lane(draw_order, lane));
      }
    }
    best = combine_in_warp(best);
    __syncwarp();  // every lane has read `result`
    if (lane_id() == 0) result = best;
  }
}
