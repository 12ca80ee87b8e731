"""Subtrees of a few rows, which hold most of a deep tree's nodes, grown eight nodes at a time.

Searched alone, such a node is dominated by branch mispredictions and horizontal reductions. So small nodes
are queued, and then processed in *batches* of similar size, with one node per SIMD lane. A batch's arrays
hold a vector per entry. A node with fewer entries is padded with its first entry, at weight 0.
"""
