"""The CPU grower's search of sparse columns and pre-sorted features, which are not in tiles.

A sparse column gets a histogram if its entries far outnumber its bins (`histogram_layout`, `row_lists`, `histograms`,
`histogram_scan`). Otherwise its entries are scanned in order of their bins, by `gpuboost.formulas.sparse`. Start with
`steps`, which runs both ways. `column_choice` decides which dense columns are quicker to search like this.
"""
