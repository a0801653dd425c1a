"""The CPU grower, which builds trees level by level from histograms.

Read `workspace` for the data, `program` for the steps of a round, and `grower` and `queues` for how threads run them.
The steps themselves, in order, are in `gradients`, `tiles`, `frontier`, `histogram`, `split`, `pruning`, `partition`
and `walk`. `allreduce` and `receiving` serve only distributed fits.
"""
